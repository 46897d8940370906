"""One version of a Delta table, as plans read it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import DataFrame

from streamer.checkpoints.delta.direct.entries import ROW_BYTES, DataFile, live_rows, weight
from streamer.checkpoints.delta.direct.log import DeltaLog, Head
from streamer.checkpoints.delta.direct.scans import read_files, with_places
from streamer.checkpoints.delta.feed import Changes
from streamer.checkpoints.delta.seeking import Seeker
from streamer.operators.lookups import Sought
from streamer.operators.plan import FILE, ROW
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.queries.environment import as_plans_read, is_padded
from streamer.refresh.engine import Table

# The driver keeps a source's files to choose among them. Only a shorter list is gone through for lesser ends.
_MOST_LISTED, _MOST_WALKED = 200_000, 10_000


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

    def files(self, most: int = _MOST_WALKED) -> list[DataFile] | None:
        """Its files, if they are few enough and can be read with the head's columns."""
        is_listed = self.head.is_read_directly and (self.is_target or self.head.file_count <= most)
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
        return Table(lambda: self._for_plans(self.rows()), self.size, part=self._part)

    def seeker(self, sought: Sought, rows_per_key: float | None = None) -> Seeker | None:
        """None if its files are left to Delta to choose."""
        if (files := self.files(_MOST_LISTED)) is None:
            return None
        # A CHAR column's statistics may lack its padding.
        stored_as = {own.name: self.head.stored_name(own) for own in self.head.schema.fields if not is_padded(own)}
        return Seeker(files, stored_as, self.head.partition_columns, self._read, sought, rows_per_key=rows_per_key)

    def _part(self, sought: Sought) -> Table:
        seeker = self.seeker(sought)
        return seeker.table() if seeker else replace(self.table, part=None).within(sought)

    def _read(self, files: Sequence[DataFile]) -> DataFrame:
        return self._for_plans(read_files(self.log, self.head, files))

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
