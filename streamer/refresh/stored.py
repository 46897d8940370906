"""The Delta tables that hold a stream table: its own, and one for each earlier stage of its query."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame

from checkpoints.commits import Position, recover
from checkpoints.delta_log import COLUMN_MAPPING, PHYSICAL_NAME, DeltaLog, Head
from checkpoints.entries import MOST_FILES, ROW_BYTES, DataFile, live_rows, weight
from checkpoints.frontier import Frontier
from checkpoints.scans import MOST_PLAIN_FILES, read_files, with_places
from operators.plan import FILE, ROW
from operators.planner import SMALL_TABLE_BYTES
from operators.stages import Stage
from streamer.catalog.records import StreamTable
from streamer.queries.compilation import CompiledQuery
from streamer.queries.environment import as_plans_read, is_padded
from streamer.refresh import skipping
from streamer.refresh.engine import Table
from streamer.refresh.skipping import Keys
from streamer.workspace import Heads, Workspace


@dataclass(frozen=True)
class Version:
    """One version of a Delta table."""

    title: str
    log: DeltaLog
    head: Head
    number: int
    is_target: bool = False
    """Whether it is the one about to be written, whose rows are read with their places."""

    def files(self) -> list[DataFile] | None:
        """Its files, if they are few enough to keep on the driver and can be read with the head's columns."""
        if (self.is_target or self.head.file_count <= MOST_FILES) and self.log.keeps_shape(self.head, self.number):
            return self.log.data_files(self.head, self.number)
        return None

    @cached_property
    def size(self) -> int:
        """Its bytes, as plans weigh them."""
        files = self.files() if ROW_BYTES << 10 < self.head.size < SMALL_TABLE_BYTES else None
        return max(self.head.size, weight(files or ()))

    def rows(self) -> DataFrame:
        # Delta skips a large table's files by the query's own conditions, which is worth its jobs.
        if self.head.size < SMALL_TABLE_BYTES and (files := self.files()) is not None:
            return read_files(self.log, self.head, files)
        return self.log.read(self.head, self.number)

    def count(self) -> int:
        files = self.files()
        known = None if files is None else live_rows(files)
        return self.rows().count() if known is None else known

    @property
    def table(self) -> Table:
        return Table(lambda: self._for_plans(self.rows()), self.size, skip_files=self._skip_files)

    def _skip_files(self, keys: Keys) -> tuple[Table, Keys]:
        if (files := self.files()) is None:
            return self.table, keys
        # A CHAR column's statistics may lack its padding.
        fields = [field for field in self.head.schema.fields if not is_padded(field)]
        is_mapped = self.head.properties.get(COLUMN_MAPPING, "none") != "none"
        stored_as = {f.name: f.metadata[PHYSICAL_NAME] if is_mapped else f.name for f in fields}
        chosen, left = skipping.choose(files, keys, stored_as)
        if len(chosen) > MOST_PLAIN_FILES:
            return self.table, keys
        return Table(lambda: self._for_plans(read_files(self.log, self.head, chosen)), weight(chosen)), left

    def _for_plans(self, rows: DataFrame) -> DataFrame:
        return with_places(self.log, self.head, rows, FILE.name, ROW.name) if self.is_target else as_plans_read(rows)


@dataclass(frozen=True)
class Standing:
    """Where a stored table stands. `frontier` is that of its last commit, or a later one at which it also holds."""

    head: Head | None
    position: Position
    frontier: Frontier | None


class Storage:
    def __init__(self) -> None:
        self._positions: dict[str, tuple[str, Position]] = {}

    @staticmethod
    def app_id(table: StreamTable) -> str:
        return f"streamer-{table.uid}"

    @staticmethod
    def state_folder(table: StreamTable) -> str:
        return f"./state/{table.uid}"

    def locations(self, table: StreamTable, query: CompiledQuery) -> dict[Stage, str]:
        *internal, last = query.stages
        folder = self.state_folder(table)
        # A folder whose name starts with an underscore is hidden from Spark.
        return {**{stage: f"{folder}/{stage.name.lstrip('_')}" for stage in internal}, last: table.location}

    def standing(self, table: StreamTable, location: str, heads: Heads) -> Standing:
        head = heads.find(location)
        if head is None:
            return Standing(None, Position(-1, 0, None), None)
        known_id, position = self._positions.get(location, ("", None))
        if position is None or (known_id, position.version) != (head.id, head.version):
            position = recover(heads.workspace.log(location), head, self.app_id(table))
            self._positions[location] = head.id, position
        committed, noted = position.frontier, heads.workspace.catalog.note(head.id)
        holds = (
            committed
            and noted
            and (noted.sequence, noted.definition) == (committed.sequence, committed.definition)
            # A table that came back from a backup uses its sequence numbers again.
            and noted.evaluated_at >= committed.evaluated_at
        )
        return Standing(head, position, noted if holds else committed)

    def drop_unused_state(self, workspace: Workspace, table: StreamTable, query: CompiledQuery) -> None:
        folder = workspace.home.resolved(self.state_folder(table))
        used = {location.rpartition("/")[2] for location in self.locations(table, query).values()}
        for name in set(workspace.files.children(folder)) - used:
            workspace.delete(f"{folder}/{name}")
