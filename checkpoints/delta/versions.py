"""One version of a Delta table: its rows, those of some keys, and the changes that led to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from streamer.checkpoints.delta.columns import as_plans_read, is_padded, types_of
from streamer.checkpoints.delta.common import audit, commits, feed, skipping, upkeep
from streamer.checkpoints.delta.common.entries import ROW_BYTES, DataFile, live_rows, weight
from streamer.checkpoints.delta.common.feed import Changes
from streamer.checkpoints.delta.common.heads import Head
from streamer.checkpoints.delta.common.log import DeltaLog
from streamer.checkpoints.delta.common.seeking import Seeker
from streamer.checkpoints.delta.inputs import Table
from streamer.operators.key_names import nested, path_of
from streamer.operators.lookups import Sought
from streamer.operators.plan import FILE, ROW, WEIGHT
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.sql_text import quote

# The driver keeps a source's files to choose among them. Only a shorter list is gone through to count rows or bytes.
_MOST_LISTED, _MOST_WALKED = 200_000, 10_000
_USUAL_ROW_BYTES = 50


@dataclass(frozen=True)
class Version:
    """Reads one version of a table, with the columns of its `head`, which may be later."""

    title: str
    _log: DeltaLog
    head: Head
    number: int
    is_target: bool = False
    """Whether it is the one about to be written, whose rows are read with their places."""
    is_state: bool = False
    """Whether it is an earlier stage of the query that reads it."""

    @property
    def location(self) -> str:
        return self._log.location

    @cached_property
    def size(self) -> int:
        """Its bytes, as plans weigh them."""
        files = self._files() if ROW_BYTES << 10 < self.head.size < SMALL_TABLE_BYTES else None
        return max(self.head.size, weight(files or ()))

    @property
    def row_bytes(self) -> float:
        rows = live_rows(self._files() or ())
        return self.head.size / rows if rows else _USUAL_ROW_BYTES

    @property
    def sort_order(self) -> tuple[str, ...]:
        """The fields by which it is laid out for lookups, if it is."""
        return upkeep.sort_order(self.head, self._log.data_files(self.head, self.number))

    @property
    def is_reshaped(self) -> bool:
        """Whether the head has other columns than this version had."""
        if self._log.keeps_shape(self.head, self.number):
            return False
        then, now = self.rows_by_delta().schema, self.head.schema
        return (then.names, types_of(then)) != (now.names, types_of(now))

    def head_now(self) -> Head | None:
        return self._log.head()

    def fingerprint(self, number: int | None = None) -> str | None:
        """What tells its commit, or another version's, from one that took its place. None if the log has lost it."""
        return self._log.fingerprint(self.number if number is None else number)

    def has_commit(self, number: int) -> bool:
        return self._log.has_commit(number)

    def commit_time(self, number: int) -> datetime | None:
        return self._log.commit_time(number)

    def travel_millis(self, number: int) -> int:
        """The time from which Delta's time travel gives a version. Its commit must be in the log."""
        stated, mark = self._log.entry(number).info.get("inCommitTimestamp"), self._log.files.mark
        return int(stated or (mark(self._log.commit_file(number)) or (0,))[0])

    def progress(self, number: int) -> dict[str, Any] | None:
        """What a mirror's commit says of how far it has read. None for any other commit."""
        return commits.progress_in(self._log.entry(number))

    def rows(self) -> DataFrame:
        # Delta skips a large table's files by the query's own conditions, which is worth its jobs.
        if self.head.size < SMALL_TABLE_BYTES and (files := self._files()) is not None:
            return self._read_files(files)
        return self.rows_by_delta()

    def rows_by_delta(self) -> DataFrame:
        """Through Delta's own reader, so that Spark plans a query over them as it would for the user."""
        return self._log.read(self.head, self.number)

    def first_file(self) -> DataFrame:
        return self._read_files(self._log.data_files(self.head, self.number)[:1])

    def count(self) -> int:
        files = self._files()
        known = None if files is None else live_rows(files)
        return self.rows().count() if known is None else known

    @property
    def as_input(self) -> Table:
        return Table(lambda: self._for_plans(self.rows()), self.size, part=self._part)

    def seeker(self, sought: Sought, rows_per_key: float | None = None) -> Seeker | None:
        """None if its files are left to Delta to choose."""
        if (files := self._files(_MOST_LISTED)) is None:
            return None
        # A CHAR column's statistics may lack its padding.
        stored_as = {name: stored for name, (stored, field) in self.head.sought_fields.items() if not is_padded(field)}
        # Where Delta chooses the files, it needs all the conditions that it can be trusted with.
        sought = sought if self._log.is_direct else skipping.for_delta(sought)
        partitions, is_strict = self.head.partition_columns, not self._log.is_direct
        return Seeker(files, stored_as, partitions, self._read, sought, is_strict, rows_per_key)

    def index_seeker(self, sought: Sought, stored_as: Mapping[str, str], rows_per_key: float | None) -> Seeker:
        """For a table of weighted rows, which has the sought fields under other names."""

        def read(files: Sequence[DataFile]) -> DataFrame:
            named = (f"{column} AS {quote(field)}" for field, column in stored_as.items())
            return self._read_files(files).selectExpr(*named, WEIGHT.name)

        files = self._log.data_files(self.head, self.number)
        sought = sought if self._log.is_direct else skipping.for_delta(sought)
        within = {name: nested(stored_as[path[0]], *path[1:]) for name, _ in sought.ranges if (path := path_of(name))}
        return Seeker(files, {**stored_as, **within}, (), read, sought, is_strict=True, rows_per_key=rows_per_key)

    def changes(self, after: int, through: int | None = None) -> Changes:
        """What the log says of the versions after one, up to this or another. No rows are read."""
        return Changes.between(self._log, after, self.number if through is None else through)

    def read_changes(self, changes: Changes) -> DataFrame:
        """Their rows, with each one's type of change. They count only once `why_untrusted` has found nothing."""
        return feed.read_changes(self._log, self.head, changes)

    def why_untrusted(self, changes: Changes) -> str | None:
        """Why the feed of a range does not agree with the table's own files, if it does not."""
        return audit.why_untrusted(self._log, self.head, changes)

    def is_costly_to_check(self, changes: Changes) -> bool:
        """Whether `why_untrusted` would take about as long as a read of the changes."""
        return audit.opens_many_files(changes)

    def take_counts(self, changes: Changes, rows: int, counts: Sequence[int]) -> None:
        """Spare `why_untrusted` its job, with the `AUDIT_COUNTS` that a reader has taken on its way."""
        audit.take_counts(self._log, changes, rows, counts)

    def knows_files_of(self, changes: Changes) -> bool:
        """Whether the log names all the files of a range, and they can be read with the head's columns."""
        return feed.has_plain_files(self._log, self.head, changes)

    def has_removals(self, changes: Changes) -> bool:
        return feed.has_removals(self._log, self.head, changes)

    def changed_bytes(self, changes: Changes) -> float:
        """The part of its bytes that the changed rows stand for. A small file is mostly its footer, so rows count."""
        return changes.rows(per_row := self.row_bytes) * per_row

    def _files(self, most: int = _MOST_WALKED) -> list[DataFile] | None:
        """Its files, if they are few enough and can be read with the head's columns."""
        is_readable = self.head.is_read_directly or not self._log.is_direct
        is_listed = is_readable and (self.is_target or self.head.file_count <= most)
        if is_listed and self._log.keeps_shape(self.head, self.number):
            return self._log.data_files(self.head, self.number)
        return None

    def _part(self, sought: Sought) -> Table:
        seeker = self.seeker(sought)
        return seeker.table() if seeker else replace(self.as_input, part=None).within(skipping.for_delta(sought))

    def _read(self, files: Sequence[DataFile]) -> DataFrame:
        return self._for_plans(self._read_files(files))

    def _read_files(self, files: Sequence[DataFile]) -> DataFrame:
        return self._log.read_files(self.head, self.number, files)

    def _for_plans(self, rows: DataFrame) -> DataFrame:
        if self.is_target:
            return self._log.with_places(self.head, rows, FILE.name, ROW.name)
        return as_plans_read(rows, self.head.schema if self.number == self.head.version else None)
