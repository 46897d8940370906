"""Building the indexes that refreshes have asked for, catching them up, and dropping them. No refresh waits for it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta, timezone
from functools import cached_property

from pyspark.sql import DataFrame

from streamer.catalog.indexes import FOLDER, Index
from streamer.checkpoints.delta import feed, upkeep
from streamer.checkpoints.delta.direct import layout
from streamer.checkpoints.delta.direct.log import Head
from streamer.checkpoints.delta.direct.scans import read_files
from streamer.checkpoints.delta.direct.transaction import Transaction
from streamer.checkpoints.delta.feed import Changes
from streamer.checkpoints.delta.properties import Storing
from streamer.checkpoints.delta.versions import Version, changed_bytes
from streamer.checkpoints.delta.writes import Write
from streamer.models.definitions.options import TableOptions
from streamer.operators.plan import WEIGHT
from streamer.queries.environment import as_plans_read
from streamer.refresh import recent
from streamer.refresh.indexes import reading, stored
from streamer.refresh.indexes.stored import StoredIndex
from streamer.refresh.recent import Recent
from streamer.spark import failures, jvm, settings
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
_JOBS = "streamer-indexes"


def drop_unused(workspace: Workspace) -> None:
    """Those whose tables are gone or read their source no more, and those that none has read for a long time."""
    catalog, now = workspace.catalog, datetime.now(timezone.utc)
    tables = {table.uid: table for table in catalog.tables("READY", "CREATING")}
    for index in catalog.indexes.all():
        is_read = any(
            index.source in {own.delta_id for own in tables[uid].binding.dependencies}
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
    built = {own.id for own in workspace.catalog.indexes.all() if own.version is not None}
    for name in set(workspace.files.children(workspace.home.resolved(FOLDER))) - built:
        workspace.delete(f"{FOLDER}/{name}")


def drop(workspace: Workspace, index: Index) -> None:
    workspace.catalog.indexes.remove(index.id)
    workspace.delete(index.location)


class Indexer:
    """It works on a thread of its own, which the process waits for before it ends."""

    def __init__(self, workspace: Workspace, recent: Recent) -> None:
        self._home, self._recent = workspace, recent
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
            jvm.cancel_group(self._home.spark, f"{_JOBS}-{id(self)}-{self._round}")
            self._thread.submit(lambda: None).result()

    @cached_property
    def _workspace(self) -> Workspace:
        return self._home.twin()

    def _work(self) -> None:
        lock, self._round = self._catalog.locks.named(LOCK), self._round + 1
        try:
            if failures.is_alive(self._home.spark) and lock.take(wait=False):
                try:
                    group = jvm.job_group(self._home.spark, f"{_JOBS}-{id(self)}-{self._round}", "Upkeep of indexes")
                    with self._workspace.working(), group:
                        _Upkeep(self._workspace, self._recent).run()
                finally:
                    lock.give()
        except Exception as error:
            if failures.is_alive(self._home.spark):
                logger.warning("The indexes will be seen to later: %s", failures.describe(error))
                logger.debug("It failed here:", exc_info=error)


class _Upkeep:
    def __init__(self, workspace: Workspace, recent: Recent) -> None:
        self._workspace, self._recent, self._indexes = workspace, recent, workspace.catalog.indexes

    def run(self) -> None:
        drop_unused(self._workspace)
        for id in [index.id for index in self._indexes.all()]:
            every = self._indexes.all()
            for index in (own for own in every if own.id == id):
                try:
                    self._see_to(index, [own for own in every if own is not index])
                except failures.SPARK_FAILURES as error:
                    if failures.is_cancellation(error):
                        return
                    self._discard(index, f"its upkeep failed: {failures.describe(error)}")
        most = self._most_bytes
        built = sorted((own for own in self._indexes.all() if own.version is not None), key=lambda own: own.used_at)
        while most and sum(own.size for own in built) > most:
            self._discard(built.pop(0), "the indexes would pass max_index_bytes")
        drop_strays(self._workspace)

    @property
    def _most_bytes(self) -> int:
        return self._workspace.catalog.world().settings().max_index_bytes

    def _see_to(self, index: Index, others: Sequence[Index]) -> None:
        head = (log := self._workspace.log(index.source_location)).head()
        if head is None or head.id != index.source or not stored.can_hold(head, index.columns):
            drop(self._workspace, index)
        elif index.version is not None:
            self._catch_up(StoredIndex.open(self._workspace, index), Version(index.title, log, head, head.version))
        elif index.misses >= (1 if _estimate(head, index) <= _AT_ONCE_BYTES else _MISSES):
            self._build_for(index, Version(index.title, log, head, head.version), others)

    def _build_for(self, asked: Index, source: Version, others: Sequence[Index]) -> None:
        """One index serves all who seek by its key, so it takes in the columns of those that it replaces."""
        alike = [own for own in others if (own.source, own.key) == (asked.source, asked.key)]
        alike = [own for own in alike if stored.can_hold(source.head, own.columns) and (own.size or own.misses > 0)]
        columns = tuple(
            name for name in source.head.schema.names if any(name in own.columns for own in [asked, *alike])
        )
        users = tuple(sorted({uid for own in [asked, *alike] for uid in own.users}))
        id = Index.id_of(asked.source, asked.key, columns)
        index = next(
            (own for own in [asked, *alike] if own.id == id), asked.model_copy(update={"id": id, "columns": columns})
        )
        if index.version is None:
            taken = sum(own.size for own in others if own not in alike)
            if why := self._why_not(asked, source, taken + _estimate(source.head, index)):
                self._indexes.update(asked.id, misses=0, note=why)
                return
            self._indexes.add(index)
            self._workspace.delete(index.location)
            self._load(StoredIndex.open(self._workspace, index), source)
            logger.info("%s has an index by %s.", index.title, ", ".join(index.key))
        self._indexes.update(id, users=users, used_at=asked.used_at)
        for own in (own for own in [asked, *alike] if own.id != id):
            drop(self._workspace, own)

    def _why_not(self, asked: Index, source: Version, total: int) -> str | None:
        if 0 < self._most_bytes < total:
            return "the indexes would pass max_index_bytes"
        self._workspace.tune({})
        sample = as_plans_read(source.rows()).limit(_SAMPLED)
        if _counts(sample, asked.key)[1] >= reading.GAIN * asked.sought:
            return None
        rows, keys = _counts(as_plans_read(source.rows()), asked.key)
        self._indexes.update(asked.id, rows_per_key=(per_key := rows / max(1, keys)))
        is_vain = keys < reading.GAIN * asked.sought
        return f"each key has {per_key:,.0f} rows, so a lookup would read much of it" if is_vain else None

    def _load(self, own: StoredIndex, source: Version) -> None:
        self._workspace.tune({})
        storing, commit = _storing(own), own.commit_of(self._workspace, source)
        rows = own.as_stored(as_plans_read(source.rows()).selectExpr("*", f"1 AS {WEIGHT.name}"))
        with layout.in_small_pages(self._workspace.session):
            Write(own.log, own.head, commit, storing).overwrite(layout.arranged(rows, storing.keys))
        commit.confirm(head := _head(own))
        upkeep.note_order(own.log, head, storing.keys)
        # A key's rows are now side by side, so a sample has them all.
        count, keys = _counts(
            read_files(own.log, head, own.log.data_files(head, head.version)[:1]).limit(_SAMPLED), storing.keys
        )
        self._indexes.update(own.index.id, rows_per_key=count / max(1, keys))
        self._note(own, source)

    def _catch_up(self, own: StoredIndex, source: Version) -> None:
        if own.head is None or (held := own.version_of(source)) is None:
            self._discard(own.index, "it was lost, or its table has other columns or another history")
            return
        if not _is_due(changes := Changes.between(source.log, held, source.number)):
            return
        if changed_bytes(source, changes) > STALE_SHARE * source.head.size:
            self._discard(own.index, "much of its table changed at once")
        elif Version("", own.log, own.head, own.head.version).count() > (1 + 2 * STALE_SHARE) * source.count():
            self._load(own, source)
        elif (parts := self._changes(source, changes)) is None:
            self._discard(own.index, "its table's change feed cannot be trusted")
        else:
            self._append(
                own, own.head, source, parts, is_small=changes.size is not None and changes.size <= recent.MOST_BYTES
            )

    def _changes(self, source: Version, changes: Changes) -> list[DataFrame] | None:
        if (kept := self._recent.rows(self._workspace, source, changes.after, changes.through)) is not None:
            return kept
        if recent.why_untrusted(self._workspace, source, changes):
            return None
        return [recent.signed(feed.read_changes(source.log, source.head, changes))]

    def _append(
        self, own: StoredIndex, head: Head, source: Version, parts: Sequence[DataFrame], *, is_small: bool
    ) -> None:
        self._workspace.tune(settings.for_small(1) if is_small else {})
        transaction, storing, commit = Transaction(own.log, head), _storing(own), own.commit_of(self._workspace, source)
        for part in parts:
            rows = stored.net(own.as_stored(part))
            with layout.in_small_pages(self._workspace.session):
                transaction.write(layout.arranged(rows, storing.keys, 1 if is_small else None))
        transaction.save(commit, "Append")
        commit.confirm(head := _head(own))
        if upkeep.compact(self._workspace, own.log, head, storing, is_sought=True) or own.position.sequence % 100 == 0:
            upkeep.vacuum(self._workspace, own.log)
        self._note(own, source)

    def _note(self, own: StoredIndex, source: Version) -> None:
        self._indexes.update(own.index.id, version=source.number, size=_head(own).totals[0], misses=0, note=None)

    def _discard(self, index: Index, why: str) -> None:
        """It must be asked for a few times more before it is built again."""
        self._indexes.update(index.id, version=None, size=0, misses=1 - _MISSES, note=why)
        self._workspace.delete(index.location)


def _is_due(changes: Changes) -> bool:
    if changes.commits is None or changes.through - changes.after >= 2 * BEHIND_COMMITS:
        return True
    files = sum(len(entry.recorded) or entry.file_count for entry in changes.commits.values())
    return len(changes.commits) >= BEHIND_COMMITS or files >= _BEHIND_FILES or (changes.size or 0) >= _BEHIND_BYTES


def _counts(rows: DataFrame, key: Sequence[str]) -> tuple[int, int]:
    """Of the rows, and roughly of their keys."""
    ((count, keys),) = rows.selectExpr(
        "count(1)", f"approx_count_distinct(xxhash64({', '.join(map(quote, key))}))"
    ).collect()
    return count, keys


def _estimate(source: Head, index: Index) -> int:
    return source.totals[0] * len(index.columns) // len(source.schema)


def _storing(own: StoredIndex) -> Storing:
    return Storing(TableOptions(), tuple(own.names[name] for name in own.index.key), is_internal=True)


def _head(own: StoredIndex) -> Head:
    head = own.log.head()
    assert head is not None
    return head
