"""Where a stage gets an input's changes: from the table above, from a scan that it shares, or from the feed."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache

from pyspark.sql import DataFrame, SparkSession

from streamer.catalog.records import Scans
from streamer.checkpoints.delta import Changes, Head, Table, Version
from streamer.checkpoints.delta.columns import as_delta
from streamer.refresh.engine import BROADCAST_BYTES, Written
from streamer.spark import jvm

# What waits in memory for the tables below. Past it, they read the feed.
_HANDED_BYTES = 4 * BROADCAST_BYTES
# A range past this is read by each table itself, which then reads only its own columns.
_SHARED_BYTES = 4 * BROADCAST_BYTES


@dataclass
class _Scan:
    """Rows that the first to ask for them reads, while any others wait."""

    rows: DataFrame | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def get(self, read: Callable[[], DataFrame]) -> DataFrame:
        with self.lock:
            if self.rows is None:
                self.rows = read()
            return self.rows


class ChangeReader:
    """Gives the workers of one round their inputs' changes, and must be closed after it.

    `readers` counts the tables that stand at each version of each input, and so could share a scan.
    """

    def __init__(self, readers: Counter[tuple[str, int]] | None = None) -> None:
        self._readers = readers or Counter()
        self._lock = threading.Lock()
        self._handed: dict[tuple[str, int], Written] = {}
        self._scans: dict[object, _Scan] = defaultdict(_Scan)
        self._counted: set[object] = set()
        self.counts: dict[str, Scans] = defaultdict(Scans)

    def table(self, session: SparkSession, version: Version, changes: Changes, kept: DataFrame | None = None) -> Table:
        """`kept` are the signed rows, if they are in memory."""
        if kept is not None:
            self._count(version.head.id, changes, (version.head.id, changes.after, changes.through))
            return Table(lambda: kept, changes.size, is_changes=True)
        if written := self.handed(version, changes):
            return written.as_input(session)
        schema = version.head.schema if version.knows_files_of(changes) else None
        rows = cache(lambda: as_delta(self._feed(session, version, changes), schema))
        return Table(rows, changes.size, is_changes=True, scanned=changes.scanned)

    def handed(self, version: Version, changes: Changes) -> Written | None:
        """What made the one commit of a range that changes rows, if that is in memory."""
        made = list(changes.commits or ())
        return self._handed.get((version.head.id, made[0])) if len(made) == 1 else None

    def hand_down(self, head: Head, version: int, written: Written) -> None:
        """Keep the changes that made a version, for the tables that read it, and release them afterwards."""
        with self._lock:
            self._handed[head.id, version] = written
            if sum(each.changes.size for each in self._handed.values()) > _HANDED_BYTES:
                del self._handed[head.id, version]
                jvm.release(written.changes.checkpoint)

    def forget(self, ids: Collection[str]) -> None:
        """No table is left to read what these Delta tables handed down."""
        with self._lock:
            for key in [key for key in self._handed if key[0] in ids]:
                jvm.release(self._handed.pop(key).changes.checkpoint)

    def close(self) -> None:
        self.forget({id for id, _ in self._handed})
        while self._scans:
            if (rows := self._scans.popitem()[1].rows) is not None:
                jvm.release(rows)

    def _feed(self, session: SparkSession, version: Version, changes: Changes) -> DataFrame:
        head, is_small = version.head, changes.size is not None and changes.size <= _SHARED_BYTES
        # Each reader takes a partition's timestamp to be in its own session's time zone.
        if head.timed_partitions or not is_small or self._readers[head.id, changes.after] <= 1:
            self._count(head.id, changes, object())
            return version.read_changes(changes)
        key = head.id, head.schema_json, changes.after, changes.through
        rows = self._scan(key).get(lambda: version.read_changes(changes).localCheckpoint())
        self._count(head.id, changes, key)
        return jvm.adopt(session, rows)

    def _scan(self, key: object) -> _Scan:
        with self._lock:
            return self._scans[key]

    def _count(self, id: str, changes: Changes, scan: object) -> None:
        with self._lock:
            counts, is_new = self.counts[id], scan not in self._counted
            self._counted.add(scan)
            counts.requests += 1
            counts.scans += is_new
            counts.bytes_requested += changes.size or 0
            counts.bytes_scanned += is_new * (changes.size or 0)
