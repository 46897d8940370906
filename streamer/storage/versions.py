"""One version of a Delta table, as plans read it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame

from cdc.feed import Changes
from checkpoints.delta_log import DeltaLog, Head
from checkpoints.entries import MOST_FILES, ROW_BYTES, DataFile, live_rows, weight
from checkpoints.scans import MOST_PLAIN_FILES, read_files, with_places
from operators.plan import FILE, ROW
from operators.planner import SMALL_TABLE_BYTES
from streamer.queries.environment import as_plans_read, is_padded
from streamer.storage import skipping
from streamer.storage.engine import Table
from streamer.storage.skipping import Keys


@dataclass(frozen=True)
class Version:
    """One version of a Delta table."""

    title: str
    log: DeltaLog
    head: Head
    number: int
    is_target: bool = False
    """Whether it is the one about to be written, whose rows are read with their places."""
    is_state: bool = False
    """Whether it is an earlier stage of the query that reads it."""

    def files(self) -> list[DataFile] | None:
        """Its files, if they are few enough to keep on the driver and can be read with the head's columns."""
        is_listed = self.head.is_read_directly and (self.is_target or self.head.file_count <= MOST_FILES)
        if is_listed and self.log.keeps_shape(self.head, self.number):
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
        stored_as = {own.name: self.head.stored_name(own) for own in self.head.schema.fields if not is_padded(own)}
        chosen, left = skipping.choose(files, keys, stored_as)
        if len(chosen) > MOST_PLAIN_FILES:
            return self.table, keys
        return Table(lambda: self._for_plans(read_files(self.log, self.head, chosen)), weight(chosen)), left

    def _for_plans(self, rows: DataFrame) -> DataFrame:
        return with_places(self.log, self.head, rows, FILE.name, ROW.name) if self.is_target else as_plans_read(rows)


_USUAL_ROW_BYTES = 50


def row_bytes(version: Version) -> float:
    rows = live_rows(version.files() or ())
    return version.head.size / rows if rows else _USUAL_ROW_BYTES


def changed_bytes(version: Version, changes: Changes) -> float:
    """The part of a table's bytes that the changed rows stand for. A small file is mostly its footer, so rows count."""
    per_row = row_bytes(version)
    return changes.rows(per_row) * per_row
