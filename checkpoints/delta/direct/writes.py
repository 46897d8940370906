"""The one commit of a refresh, in each of its forms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType
from sqlglot import exp

from streamer.checkpoints.delta.columns import CHANGE_TYPE, types_of
from streamer.checkpoints.delta.direct import by_delta, layout, zones
from streamer.checkpoints.delta.direct.commits import Commit
from streamer.checkpoints.delta.direct.entries import DataFile, live_rows, weight
from streamer.checkpoints.delta.direct.log import DELETION_VECTORS, DeltaLog, Head
from streamer.checkpoints.delta.direct.properties import set_properties
from streamer.checkpoints.delta.direct.scans import read_files, with_places
from streamer.checkpoints.delta.direct.transaction import Transaction
from streamer.checkpoints.delta.direct.upkeep import DEAD_SHARE
from streamer.checkpoints.delta.storing import Storing
from streamer.checkpoints.java import query_over
from streamer.operators.dialect import render
from streamer.operators.errors import StateMismatch
from streamer.operators.expressions import Column
from streamer.operators.interpreter import Effect
from streamer.operators.plan import DELETE, FILE, INSERT, KEEP, OPERATION, ROW, Apply
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.operators.storage import encoded
from streamer.sql_text import quote

REWRITTEN_BYTES = 512 << 10
"""Copying a file up to this size costs less than the job that makes a deletion vector."""

SPENT_BYTES = 32 << 20
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_STAYS = f"{OPERATION.name} <> '{DELETE}'"
_PLACES = f"SELECT {FILE.name}, {ROW.name} FROM changes"


class Write:
    """One commit of rows and their frontier. `head` is the version that it was planned on, if the table exists."""

    def __init__(self, log: DeltaLog, head: Head | None, commit: Commit, storing: Storing) -> None:
        self._log = log
        self._head = head
        self._commit = commit
        self._storing = storing

    def copied_bytes(self, effect: Effect) -> int:
        """The weight of the files that `apply` will write again."""
        return weight(self._touched(effect)[0])

    def apply(self, step: Apply, effect: Effect, changes: DataFrame, *, broadcasts: bool, is_one_task: bool) -> None:
        """Write a relation of changes, which is small enough to send to every task if it `broadcasts`."""
        head = self._head
        assert head is not None
        copied, struck = self._touched(effect)
        if effect.kept and not _has_all_rows(head, effect, copied, struck):
            changes = changes.where(f"{OPERATION.name} <> '{KEEP}'")
        with zones.in_utc(self._log.spark, is_needed=zones.are_instants(head, copied)):
            if head.left_to_delta:
                self._merge(head, step, effect, changes)
            else:
                self._merge_by_place(head, step, effect, changes, broadcasts=broadcasts, is_one_task=is_one_task)

    def _merge(self, head: Head, step: Apply, effect: Effect, changes: DataFrame) -> None:
        if not effect.files:
            by_delta.append(self._log, self._commit, self._fit_for_partitions(changes.selectExpr(*_new_values(step))))
            return
        if self._storing.takes_vectors(head) and not head.has(DELETION_VECTORS):
            set_properties(self._log, {DELETION_VECTORS: "true"})
        old = {field: column for (_, field), column in zip(step.fields, step.before, strict=True)}
        sought = {field: f"_st_sought_{n}" for n, field in enumerate(self._storing.identity)}
        keys = (f"{_stored(old[field])} AS {name}" for field, name in sought.items())
        rows = self._fit_for_partitions(changes.selectExpr(*_new_values(step), *keys, OPERATION.name))
        by_delta.merge(self._log, self._commit, rows, [field for _, field in step.fields], sought)

    def _merge_by_place(
        self, head: Head, step: Apply, effect: Effect, changes: DataFrame, *, broadcasts: bool, is_one_task: bool
    ) -> None:
        transaction, new_values = Transaction(self._log, head), _new_values(step)
        if not effect.files:
            transaction.write(self._fit_for_partitions(changes.selectExpr(*new_values)))
            transaction.save(self._commit, "Append")
            return
        copied, struck = self._touched(effect)
        if struck and not head.has(DELETION_VECTORS):
            transaction.set_property(DELETION_VECTORS, "true")
        # The one reader of an internal table is handed its changes. After a crash, they are inferred from the files.
        # A large one may have an index, which reads them later.
        is_handed = self._storing.is_internal and is_one_task and head.size < SMALL_TABLE_BYTES
        has_feed = head.has_change_feed and not is_handed
        inputs = {"changes": changes}
        text = _with_feed(step) if has_feed else f"SELECT {', '.join(new_values)} FROM changes WHERE {_STAYS}"
        if copied and not _has_all_rows(head, effect, copied, struck):
            stored = with_places(self._log, head, read_files(self._log, head, copied), FILE.name, ROW.name)
            inputs["stored"] = stored.coalesce(1) if is_one_task else stored
            listed = [*(quote(field) for _, field in step.fields), *([f"NULL AS {CHANGE_TYPE}"] if has_feed else [])]
            text = f"{_untouched(listed, broadcasts=broadcasts)} UNION ALL {text}"
        rows = self._fit_for_partitions(query_over(self._log.spark, text, inputs))
        transaction.write(rows.coalesce(1) if is_one_task else rows)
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

    def confirm(self, head: Head) -> int:
        """The version that it made, given a later head. Raises `LostRace` if another writer came first."""
        return self._commit.confirm(head)

    def append_runs(self, parts: Iterable[DataFrame], files: int | None) -> None:
        """Add each part as one run that is laid out for lookups, in so many files or as many as Spark chooses."""
        assert self._head is not None
        transaction = Transaction(self._log, self._head)
        with layout.in_small_pages(self._log.spark):
            for rows in parts:
                transaction.write(layout.arranged(rows, self._storing.keys, files))
        transaction.save(self._commit, "Append")

    def overwrite(self, rows: DataFrame, order: Sequence[str] = ()) -> None:
        """Replace the table's rows, and its columns if they differ. With an `order`, they are laid out for lookups."""
        with layout.in_small_pages(self._log.spark, is_needed=bool(order)):
            self._overwrite(layout.arranged(rows, order))

    def _overwrite(self, rows: DataFrame) -> None:
        head, partitioning = self._head, self._storing.partition_by
        # A column can carry its source's metadata, such as a default, a generated value or a maximum length.
        rows = rows.select(*(F.col(quote(name)).alias(name, metadata={}) for name in rows.columns))
        rows = self._fit_for_partitions(rows)
        is_timed = zones.has_timed_partitions(rows.schema, partitioning)
        rows = zones.computed(rows) if is_timed else rows
        shape = rows.columns, types_of(rows.schema), partitioning
        with zones.in_utc(self._log.spark, is_needed=is_timed):
            if head is None or (head.schema.names, types_of(head.schema), head.partition_columns) != shape:
                by_delta.reshape(self._log, head, self._commit, rows, self._storing)
            elif head.left_to_delta:
                by_delta.overwrite(self._log, self._commit, rows)
            else:
                transaction = Transaction(self._log, head)
                transaction.write(rows)
                transaction.remove(self._log.data_files(head, head.version))
                transaction.save(self._commit, "Overwrite")

    def _fit_for_partitions(self, rows: DataFrame) -> DataFrame:
        """Delta would store these two texts in a partition column as NULL. So they fail the write."""
        for name in self._storing.partition_by:
            if isinstance(rows.schema[name].dataType, StringType):
                value = F.col(quote(name))
                error = F.raise_error(
                    f"A partition cannot hold empty text, and {name} has some. Use NULLIF, or cluster_by."
                )
                rows = rows.withColumn(name, F.when(value.isin("", _NULL_PARTITION), error).otherwise(value))
        return rows

    def _touched(self, effect: Effect) -> tuple[list[DataFile], list[DataFile]]:
        """The files to copy without their changed rows, and those to give deletion vectors."""
        head = self._head
        if head is None or head.left_to_delta or not effect.files:
            return [], []
        files = self._log.data_files(head, head.version)
        touched = [file for file in files if file.number in effect.files]
        if sorted(file.number for file in touched) != sorted(effect.files):
            raise StateMismatch("its files cannot be told apart by their names and sizes")
        if head.size <= REWRITTEN_BYTES:
            return files, []
        size = sum(file.size for file in touched)
        dead = effect.replaced + sum(file.dead_rows for file in touched)
        # Compaction would at once make one file of them. Larger ones are left to it, since it also sorts them.
        is_spent = size <= SPENT_BYTES and dead >= DEAD_SHARE * sum(file.written_rows or 0 for file in touched)
        if not self._storing.takes_vectors(head) or size <= REWRITTEN_BYTES or is_spent:
            return touched, []
        return [f for f in touched if f.written_rows is None], [f for f in touched if f.written_rows is not None]


def feed_of(step: Apply, changes: DataFrame) -> DataFrame:
    """The change feed of the commit that applies some changes."""
    text = f"SELECT * FROM ({_with_feed(step)}) WHERE {CHANGE_TYPE} IS NOT NULL"
    return query_over(changes.sparkSession, text, {"changes": changes})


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


def _with_feed(step: Apply) -> str:
    """The new rows, whose type of change is NULL, and the rows of the change feed."""
    kinds = (
        f"explode(CASE {OPERATION.name} WHEN '{INSERT}' THEN array(NULL, 'insert') WHEN '{KEEP}' THEN array(NULL) "
        f"WHEN '{DELETE}' THEN array('delete') ELSE array(NULL, 'update_preimage', 'update_postimage') END)"
    )

    def value(new: Column, old: Column) -> str:
        either = f"IF({CHANGE_TYPE} IN ('delete', 'update_preimage'), {_stored(old)}, {_stored(new)})"
        return _stored(new) if old == new else either

    pairs = zip(step.fields, step.before, strict=True)
    listed = [f"{value(new, old)} AS {quote(field)}" for (new, field), old in pairs]
    return f"SELECT {', '.join(listed)}, {CHANGE_TYPE} FROM (SELECT *, {kinds} AS {CHANGE_TYPE} FROM changes)"


def _stored(column: Column) -> str:
    return column.name if column.type.is_storable else render(encoded(exp.column(column.name), column.type))


def _new_values(step: Apply) -> list[str]:
    return [f"{_stored(column)} AS {quote(field)}" for column, field in step.fields]
