"""The direct way, put together."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import StringType, StructField

from streamer.checkpoints.delta.columns import CHANGE_TYPE
from streamer.checkpoints.delta.common.entries import DataFile, Entry
from streamer.checkpoints.delta.common.heads import Head
from streamer.checkpoints.delta.common.log import DeltaLog
from streamer.checkpoints.delta.direct import inferred, scans, upkeep
from streamer.checkpoints.delta.direct.snapshots import (
    DELTA,
    DirectSnapshot,
    base_of,
    direct_base,
    snapshot_of,
    updated,
)
from streamer.checkpoints.delta.storing import Storing
from streamer.checkpoints.java import java_class, scala_object, select, static, with_defaults


class DirectLog(DeltaLog):
    is_direct = True
    _last_read: tuple[object, DataFrame] | None = None

    def read(self, head: Head, version: int) -> DataFrame:
        if version != head.version:
            return super().read(head, version)
        # The snapshot is at hand, and time travel would list the log to find it again.
        none, snapshot = scala_object("scala.None"), snapshot_of(head)
        relation = snapshot.deltaLog().createRelation(none.toList(), java_class("scala.Some")(snapshot), none, True)
        return DataFrame(self.spark._jsparkSession.baseRelationToDataFrame(relation), self.spark)

    def read_files(self, head: Head, version: int, files: Sequence[DataFile]) -> DataFrame:
        # A small table that stands still is read by one refresh after another.
        key = head.id, head.schema_json, [file.path for file in files]
        if self._last_read and self._last_read[0] == key and scans.are_plain(head, files):
            return self._last_read[1]
        rows = scans.read_files(self, head, files)
        self._last_read = (key, rows) if rows in scans.plain_scans else None
        return rows

    def with_places(self, head: Head, rows: DataFrame, file: str, row: str) -> DataFrame:
        return scans.with_places(self, head, rows, file, row)

    def knows_changes(self, head: Head, entries: Collection[Entry]) -> bool:
        return head.is_read_directly

    def changes_in_files(self, head: Head, entries: Collection[Entry]) -> DataFrame | None:
        """Delta's reader loads two more snapshots, and passes every column through an RDD."""
        if (sides := inferred.read(self, head, [entry for entry in entries if not entry.recorded])) is None:
            return None
        parts = [select(rows, "*", f"'{kind}' AS {CHANGE_TYPE}") for kind, rows in sides.items()]
        if (recorded := [file for entry in entries for file in entry.recorded]) or not parts:
            parts.append(scans.read_files(self, head, recorded, StructField(CHANGE_TYPE, StringType())))
        return reduce(lambda left, right: left.union(right), parts)

    def changes_by_delta(self, head: Head, first: int, last: int) -> DataFrame:
        if head.has_change_feed:
            return super().changes_by_delta(head, first, last)
        # The same reader can go by the data files alone.
        rows = with_defaults(
            scala_object(f"{DELTA}.commands.cdc.CDCReader"),
            "changesToBatchDF",
            *(base_of(head).deltaLog(), first, last, self.spark._jsparkSession),
            readSchemaSnapshot=java_class("scala.Some")(snapshot_of(head)),
            useCoarseGrainedCDC=True,
        )
        return DataFrame(rows, self.spark)

    def compact(self, head: Head, storing: Storing, *, is_sought: bool) -> bool:
        return upkeep.compact(self, head, storing, is_sought=is_sought)

    def note_order(self, head: Head, order: Sequence[str]) -> None:
        upkeep.note_order(self, head, order)

    def drop_dead_rows(self, head: Head) -> None:
        upkeep.drop_dead_rows(self, head)

    def mend_statistics(self, head: Head, mended: Sequence[DataFile]) -> None:
        upkeep.mend_statistics(self, head, mended)

    def checkpoint(self, head: Head, version: int) -> None:
        base_of(head).deltaLog().checkpoint(snapshot_of(head, version), scala_object("scala.None"))

    def recache(self) -> None:
        if not self._cache.isEmpty():
            self._cache.recacheByPath(self.spark._jsparkSession, self.location)

    def forget_snapshot(self, head: Head) -> None:
        java_class(f"{DELTA}.DeltaLog").invalidateCache(self.spark._jsparkSession, base_of(head).deltaLog().dataPath())

    @cached_property
    def _cache(self) -> Any:
        return self.spark._jsparkSession.sharedState().cacheManager()

    def _latest(self, known: Head | None) -> Head | None:
        if known and (cached := self._cached(known)):
            followed = self._followed(known)
            if followed is None or followed.version != cached.version:
                return _head_of(cached.java)
            return replace(followed, _base=cached)
        if known and (followed := self._followed(known)):
            return followed
        # Delta keeps one log object for a path, and replaces it if the table is made anew.
        return _head_of(updated(java_class(f"{DELTA}.DeltaLog").forTable(self.spark._jsparkSession, self.location)))

    def _cached(self, known: Head) -> DirectSnapshot | None:
        """The snapshot that a commit in this JVM left with Delta, if it is the latest. It saves listing the log."""
        snapshot = (base := direct_base(known)).log.unsafeVolatileSnapshot()
        version = snapshot.version()
        if version <= known.version or known.is_catalog_managed or self.has_commit(version + 1):
            return None
        mark = self.files.mark(self.commit_file(version))
        is_same = mark and mark[0] == snapshot.logSegment().lastCommitFileModificationTimestamp()
        return base.succeeded_by(snapshot, version) if is_same else None

    def _metadata_at(self, head: Head, version: int) -> dict[str, Any]:
        return _metadata(snapshot_of(head, version))

    def _list(self, head: Head, version: int) -> list[DataFile]:
        snapshot = snapshot_of(head, version)
        checksum = snapshot.checksumOpt()
        listed = checksum.get().allFiles() if checksum.isDefined() else checksum
        files = listed.get() if listed.isDefined() else snapshot.allFiles().collect()
        text = static(f"{DELTA}.util.JsonUtils", "mapper")().writeValueAsString(files)
        return [DataFile(action) for action in json.loads(text)]


def _head_of(snapshot: Any) -> Head | None:
    version = snapshot.version()
    return None if version < 0 else Head.of(_metadata(snapshot), version, DirectSnapshot(snapshot, version))


def _metadata(snapshot: Any) -> dict[str, Any]:
    return dict(json.loads(snapshot.metadata().json())["metaData"])
