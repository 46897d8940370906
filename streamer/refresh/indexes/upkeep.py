"""Building the indexes that refreshes have asked for, catching them up, and dropping them. No refresh waits for it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta, timezone

from pyspark.sql import DataFrame

from streamer.catalog.indexes import FOLDER, Index
from streamer.checkpoints.delta import Changes, Head, Version, tuning
from streamer.checkpoints.delta.columns import as_delta, as_plans_read
from streamer.operators.key_names import ComputedKey, path_of, shown
from streamer.operators.plan import WEIGHT
from streamer.refresh import recent
from streamer.refresh.indexes import reading, stored
from streamer.refresh.indexes.stored import StoredIndex
from streamer.refresh.recent import Recent
from streamer.spark import failures, jvm
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote

logger = logging.getLogger("streamer")

LOCK = "indexes"
UNUSED_FOR = timedelta(days=7)
BEHIND_COMMITS, _BEHIND_FILES, _BEHIND_BYTES = 12, 2000, 8 << 20
"""An index catches up when any of these is reached."""

# One that is larger than this must be asked for a few times, so that no single odd change sets off hours of work.
_AT_ONCE_BYTES, _MISSES = 4 << 30, 3
# Past this share of changed rows, a new snapshot is cheaper than going on.
STALE_SHARE = 0.3
_SAMPLED = 200_000
_JOBS, _TOO_LARGE = "streamer-indexes", "the indexes would pass max_index_bytes"


def drop_unused(workspace: Workspace) -> None:
    """Those whose tables are gone or read their source no more, and those that none has read for a long time."""
    catalog, now = workspace.catalog, datetime.now(timezone.utc)
    tables = {table.uid: table for table in catalog.tables("READY", "CREATING")}
    for index in catalog.indexes.all():
        is_read = any(
            index.source in {source.delta_id for source in tables[uid].binding.dependencies}
            or (
                f"/{uid}/" in index.source_location
                and workspace.files.exists(workspace.home.resolved(index.source_location))
            )
            for uid in tables.keys() & index.users
        )
        if not is_read or now - index.used_at > UNUSED_FOR:
            drop(workspace, index)


def drop_strays(workspace: Workspace) -> None:
    """The folders of no built index. Only the holder of the lock may."""
    built = {index.id for index in workspace.catalog.indexes.all() if index.version is not None}
    for name in set(workspace.files.children(workspace.home.resolved(FOLDER))) - built:
        workspace.delete(f"{FOLDER}/{name}")


def drop(workspace: Workspace, index: Index) -> None:
    workspace.catalog.indexes.remove(index.id)
    workspace.delete(index.location)


class Indexer:
    """Does the upkeep on a thread and in a workspace of its own. The process waits for it before it ends."""

    def __init__(self, workspace: Workspace, recent: Recent) -> None:
        self._workspace, self._recent = workspace, recent
        self._catalog = workspace.catalog
        self._thread = ThreadPoolExecutor(1, "streamer-indexer")
        self._last: Future[None] | None = None
        self._lock = threading.Lock()
        self._round = 0

    def wake(self) -> None:
        with self._lock:
            if self._last is None or self._last.running() or self._last.done():
                self._last = self._thread.submit(self._work)

    def wait(self, timeout: float | None = None) -> None:
        """Until it has done what was due. Past `timeout` seconds, that is given up."""
        if self._last and wait([self._last], timeout).not_done:
            self._last.cancel()
            jvm.cancel_group(self._workspace.spark, f"{_JOBS}-{id(self)}-{self._round}")
            self._thread.submit(lambda: None).result()

    def _work(self) -> None:
        lock, self._round = self._catalog.locks.named(LOCK), self._round + 1
        try:
            if failures.is_alive(self._workspace.spark) and lock.take(wait=False):
                try:
                    group = jvm.job_group(
                        self._workspace.spark, f"{_JOBS}-{id(self)}-{self._round}", "Upkeep of indexes"
                    )
                    with self._workspace.working(), group:
                        _Upkeep(self._workspace, self._recent).run()
                finally:
                    lock.give()
        except Exception as error:
            if failures.is_alive(self._workspace.spark):
                logger.warning("The indexes will be seen to later: %s", failures.describe(error))
                logger.debug("It failed here:", exc_info=error)


class _Upkeep:
    def __init__(self, workspace: Workspace, recent: Recent) -> None:
        self._workspace, self._recent, self._indexes = workspace, recent, workspace.catalog.indexes
        self._fence = workspace.catalog.locks.fence

    def run(self) -> None:
        drop_unused(self._workspace)
        for id in [index.id for index in self._indexes.all()]:
            every = self._indexes.all()
            for index in (other for other in every if other.id == id):
                try:
                    self._see_to(index, [other for other in every if other is not index])
                except failures.SPARK_FAILURES as error:
                    if failures.is_cancellation(error):
                        return
                    self._discard(index, f"its upkeep failed: {failures.describe(error)}")
        most = self._most_bytes
        built = sorted(
            (other for other in self._indexes.all() if other.version is not None), key=lambda other: other.used_at
        )
        while most and sum(other.size for other in built) > most:
            self._discard(built.pop(0), _TOO_LARGE)
        drop_strays(self._workspace)

    @property
    def _most_bytes(self) -> int:
        return self._workspace.catalog.world().settings().max_index_bytes

    def _see_to(self, index: Index, others: Sequence[Index]) -> None:
        head = (delta := self._workspace.delta(index.source_location)).head()
        if zone := next((key.zone for key in map(ComputedKey.named, index.key) if key and key.zone), None):
            self._workspace.configure({"spark.sql.session.timeZone": zone})
        if head is None or head.id != index.source or not stored.can_hold(head, index.columns):
            drop(self._workspace, index)
        elif index.version is not None:
            self._catch_up(StoredIndex.open(self._workspace, index), delta.at(head, title=index.title))
        elif index.misses >= (1 if _estimate(head, index) <= _AT_ONCE_BYTES else _MISSES):
            self._build_for(index, delta.at(head, title=index.title), others)

    def _build_for(self, asked: Index, source: Version, others: Sequence[Index]) -> None:
        """One index serves all who seek by its key, so it takes in the columns of those that it replaces."""
        alike = [other for other in others if (other.source, other.key) == (asked.source, asked.key)]
        alike = [
            other for other in alike if stored.can_hold(source.head, other.columns) and (other.size or other.misses > 0)
        ]
        held = {name for other in [asked, *alike] for name in other.columns}
        columns = (*(name for name in source.head.schema.names if name in held), *filter(ComputedKey.named, asked.key))
        users = tuple(sorted({uid for other in [asked, *alike] for uid in other.users}))
        id = Index.id_of(asked.source, asked.key, columns)
        index = next(
            (other for other in [asked, *alike] if other.id == id),
            asked.model_copy(update={"id": id, "columns": columns}),
        )
        if index.version is None:
            taken = sum(other.size for other in others if other not in alike)
            if why := self._why_not(asked, source, taken + _estimate(source.head, index)):
                self._indexes.update(asked.id, misses=0, note=why)
                return
            self._indexes.add(index)
            self._workspace.delete(index.location)
            self._load(StoredIndex.open(self._workspace, index), source)
            logger.info("%s has an index by %s.", index.title, ", ".join(map(shown, index.key)))
        self._indexes.update(id, users=users, used_at=asked.used_at)
        for other in (other for other in [asked, *alike] if other.id != id):
            drop(self._workspace, other)

    def _why_not(self, asked: Index, source: Version, total: int) -> str | None:
        if 0 < self._most_bytes < total:
            return _TOO_LARGE
        self._workspace.tune({})
        every = stored.with_computed(as_plans_read(source.rows()), asked.key)
        if _counts(every.limit(_SAMPLED), asked.key)[1] >= reading.GAIN * asked.sought:
            return None
        rows, keys = _counts(every, asked.key)
        self._indexes.update(asked.id, rows_per_key=(per_key := rows / max(1, keys)))
        is_vain = keys < reading.GAIN * asked.sought
        return f"each key has {per_key:,.0f} rows, so a lookup would read much of it" if is_vain else None

    def _load(self, index: StoredIndex, source: Version) -> None:
        self._workspace.tune({})
        write, keys = index.write(source, self._fence), index.storing.keys
        write.overwrite(index.as_stored(as_plans_read(source.rows()).selectExpr("*", f"1 AS {WEIGHT.name}")), keys)
        write.confirm((made := index.latest()).head)
        index.delta.upkeep.note_order(made.head, keys)
        # A key's rows are now side by side, so a sample has them all.
        count, distinct = _counts(made.first_file().limit(_SAMPLED), keys)
        self._indexes.update(index.index.id, rows_per_key=count / max(1, distinct))
        self._note(index, source)

    def _catch_up(self, index: StoredIndex, source: Version) -> None:
        if index.head is None or (held := index.version_of(source)) is None:
            self._discard(index.index, "it was lost, or its table has other columns or another history")
            return
        if not _is_due(changes := source.changes(held)):
            return
        if source.changed_bytes(changes) > STALE_SHARE * source.head.size:
            self._discard(index.index, "much of its table changed at once")
        elif index.delta.at(index.head).count() > (1 + 2 * STALE_SHARE) * source.count():
            self._load(index, source)
        elif (parts := self._changes(source, changes)) is None:
            self._discard(index.index, "its table's change feed cannot be trusted")
        else:
            self._append(index, source, parts, is_small=changes.size is not None and changes.size <= recent.MOST_BYTES)

    def _changes(self, source: Version, changes: Changes) -> list[DataFrame] | None:
        if (kept := self._recent.rows(self._workspace, source, changes.after, changes.through)) is not None:
            return kept
        return None if source.why_untrusted(changes) else [as_delta(source.read_changes(changes))]

    def _append(self, index: StoredIndex, source: Version, parts: Sequence[DataFrame], *, is_small: bool) -> None:
        self._workspace.tune(tuning.for_small(1) if is_small else {})
        write, upkeep = index.write(source, self._fence), index.delta.upkeep
        write.append_runs([stored.net(index.as_stored(part)) for part in parts], 1 if is_small else None)
        write.confirm(head := index.latest().head)
        if upkeep.compact(head, index.storing, is_sought=True) or index.position.sequence % 100 == 0:
            upkeep.vacuum()
        self._note(index, source)

    def _note(self, index: StoredIndex, source: Version) -> None:
        size = index.latest().head.totals[0]
        self._indexes.update(index.index.id, version=source.number, size=size, misses=0, note=None)

    def _discard(self, index: Index, why: str) -> None:
        """It must be asked for a few times more before it is built again."""
        self._indexes.update(index.id, version=None, size=0, misses=1 - _MISSES, note=why)
        self._workspace.delete(index.location)


def _is_due(changes: Changes) -> bool:
    if changes.commits is None or changes.through - changes.after >= 2 * BEHIND_COMMITS:
        return True
    is_large = changes.file_count >= _BEHIND_FILES or (changes.size or 0) >= _BEHIND_BYTES
    return is_large or len(changes.commits) >= BEHIND_COMMITS


def _counts(rows: DataFrame, key: Sequence[str]) -> tuple[int, int]:
    """Of the rows, and roughly of their keys."""
    listed = ", ".join(quote(*path_of(name)) for name in key)
    ((count, keys),) = rows.selectExpr("count(1)", f"approx_count_distinct(xxhash64({listed}))").collect()
    return count, keys


def _estimate(source: Head, index: Index) -> int:
    return source.totals[0] * len(index.columns) // len(source.schema)
