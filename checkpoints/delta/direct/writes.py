"""The merge by place, and the other commits of a refresh that are put together by hand."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from streamer.checkpoints.delta.columns import CHANGE_TYPE
from streamer.checkpoints.delta.common import writes, zones
from streamer.checkpoints.delta.common.entries import DataFile, live_rows, weight
from streamer.checkpoints.delta.common.heads import DELETION_VECTORS, Head
from streamer.checkpoints.delta.common.layout import DEAD_SHARE
from streamer.checkpoints.delta.common.writes import Write, new_values, with_feed, without_kept
from streamer.checkpoints.delta.direct.scans import read_files, with_places
from streamer.checkpoints.delta.direct.transaction import Transaction
from streamer.checkpoints.java import query_over, select
from streamer.operators.errors import StateMismatch
from streamer.operators.interpreter import Effect
from streamer.operators.plan import DELETE, FILE, OPERATION, ROW, Apply
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.sql_text import quote

SPENT_BYTES = 32 << 20
_STAYS = f"{OPERATION.name} <> '{DELETE}'"
_PLACES = f"SELECT {FILE.name}, {ROW.name} FROM changes"

_Touched = tuple[list[DataFile], list[DataFile]]
"""The files to copy without their changed rows, and those to give deletion vectors."""


class DirectWrite(Write):
    """It leaves a table with a feature that it is not tested on to Delta's own commands."""

    _known: tuple[Effect, _Touched] | None = None

    def copied_bytes(self, effect: Effect) -> int:
        return weight(self._touched(effect)[0])

    def _apply(
        self, head: Head, step: Apply, effect: Effect, changes: DataFrame, *, broadcasts: bool, is_one_task: bool
    ) -> None:
        if head.left_to_delta:
            super()._apply(head, step, effect, changes, broadcasts=broadcasts, is_one_task=is_one_task)
            return
        with zones.in_utc(self._log.spark, is_needed=zones.are_instants(head, self._touched(effect)[0])):
            self._merge_by_place(head, step, effect, changes, broadcasts=broadcasts, is_one_task=is_one_task)

    def _merge_by_place(
        self, head: Head, step: Apply, effect: Effect, changes: DataFrame, *, broadcasts: bool, is_one_task: bool
    ) -> None:
        transaction, values, (copied, struck) = Transaction(self._log, head), new_values(step), self._touched(effect)
        has_all_rows = _has_all_rows(head, effect, copied, struck)
        changes = without_kept(changes) if effect.kept and not has_all_rows else changes
        if not effect.files:
            transaction.write(self._fit_for_partitions(select(changes, *values)))
            transaction.save(self._commit, "Append")
            return
        if struck and not head.has(DELETION_VECTORS):
            transaction.set_property(DELETION_VECTORS, "true")
        # The one reader of an internal table is handed its changes. After a crash, they are inferred from the files.
        # A large one may have an index, which reads them later.
        is_handed = self._storing.is_internal and is_one_task and head.size < SMALL_TABLE_BYTES
        has_feed = head.has_change_feed and not is_handed
        inputs = {"changes": changes}
        text = with_feed(step) if has_feed else f"SELECT {', '.join(values)} FROM changes WHERE {_STAYS}"
        if copied and not has_all_rows:
            stored = with_places(self._log, head, read_files(self._log, head, copied), FILE.name, ROW.name)
            inputs["stored"] = stored.coalesce(1) if is_one_task else stored
            listed = [*(quote(field) for _, field in step.fields), *([f"NULL AS {CHANGE_TYPE}"] if has_feed else [])]
            text = f"{_untouched(listed, broadcasts=broadcasts)} UNION ALL {text}"
        rows = self._fit_for_partitions(query_over(self._log.spark, text, inputs))
        transaction.write(rows.coalesce(1) if is_one_task and "stored" in inputs else rows)
        transaction.remove(copied)
        if struck:
            among = f"IN ({', '.join(str(file.number) for file in struck)})" if copied else "IS NOT NULL"
            marked = query_over(self._log.spark, f"{_PLACES} WHERE {FILE.name} {among}", {"changes": changes})
            transaction.strike(struck, marked, effect.replaced)
        updated = effect.updates + effect.restates
        transaction.merge(self._commit, inserted=effect.inserts, updated=updated, deleted=effect.deletes)

    def repeat_frontier(self) -> None:
        assert self._head is not None
        Transaction(self._log, self._head).save(self._commit, "Append")

    def _append(self, parts: Sequence[DataFrame]) -> None:
        assert self._head is not None
        transaction = Transaction(self._log, self._head)
        for rows in parts:
            transaction.write(rows)
        transaction.save(self._commit, "Append")

    def _replace(self, head: Head, rows: DataFrame) -> None:
        if head.left_to_delta:
            super()._replace(head, rows)
            return
        transaction = Transaction(self._log, head)
        transaction.write(rows)
        transaction.remove(self._log.data_files(head, head.version))
        transaction.save(self._commit, "Overwrite")

    def _touched(self, effect: Effect) -> _Touched:
        if self._known is None or self._known[0] is not effect:
            self._known = effect, self._choose(effect)
        return self._known[1]

    def _choose(self, effect: Effect) -> _Touched:
        head = self._head
        if head is None or head.left_to_delta or not effect.files:
            return [], []
        files = self._log.data_files(head, head.version)
        touched = [file for file in files if file.number in effect.files]
        if sorted(file.number for file in touched) != sorted(effect.files):
            raise StateMismatch("its files cannot be told apart by their names and sizes")
        if head.size <= writes.REWRITTEN_BYTES:
            return files, []
        size = sum(file.size for file in touched)
        dead = effect.replaced + sum(file.dead_rows for file in touched)
        # Compaction would at once make one file of them. Larger ones are left to it, since it also sorts them.
        is_spent = size <= SPENT_BYTES and dead >= DEAD_SHARE * sum(file.written_rows or 0 for file in touched)
        if not self._storing.takes_vectors(head) or size <= writes.REWRITTEN_BYTES or is_spent:
            return touched, []
        return [f for f in touched if f.written_rows is None], [f for f in touched if f.written_rows is not None]


def _has_all_rows(head: Head, effect: Effect, copied: Sequence[DataFile], struck: Sequence[DataFile]) -> bool:
    """Whether the changes name every row of the files to copy, which then need not be read."""
    if not copied or struck or (effect.kept and len(copied) < head.file_count):
        return False
    return live_rows(copied) == effect.replaced + effect.kept


def _untouched(listed: Sequence[str], *, broadcasts: bool) -> str:
    """The stored rows that no change names. Spark would push an anti join below a coalesce, and then shuffle for it."""
    hint, file, row = "BROADCAST" if broadcasts else "SHUFFLE_HASH", "_st_gone_file", "_st_gone_row"
    return (
        f"SELECT /*+ {hint}(places) */ {', '.join(listed)} FROM stored "
        f"LEFT JOIN ({_PLACES} WHERE {FILE.name} IS NOT NULL) AS places ({file}, {row}) "
        f"ON {FILE.name} = {file} AND {ROW.name} = {row} WHERE {row} IS NULL"
    )
