"""A Delta table's log, read with no Spark job, through Delta's private API."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructField, StructType, TimestampType

from streamer.checkpoints.delta.columns import PHYSICAL_NAME
from streamer.checkpoints.delta.direct.entries import MOST_FILES, DataFile, Entry
from streamer.checkpoints.files import Files
from streamer.checkpoints.java import java_class, scala_object, static

DELTA = "org.apache.spark.sql.delta"
CHANGE_FEED = "delta.enableChangeDataFeed"
DELETION_VECTORS = "delta.enableDeletionVectors"
COLUMN_MAPPING = "delta.columnMapping.mode"

MOST_COMMITS = 100
"""Past this many commits, Delta's own jobs read the log faster than the driver does."""

READ_FEATURES = frozenset(
    {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
)
WRITE_FEATURES = READ_FEATURES | {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "domainMetadata",
    "inCommitTimestamp",
    "invariants",
}
"""The table features with which `tests/fidelity` compares Streamer's reads and writes with Delta's own.

A table with any other is read, or written, by Delta.
"""

_COLUMN_FEATURES = {"generatedColumns": "delta.generationExpression", "identityColumns": "delta.identity."}
_ENTRIES_KEPT, _FILES_IN_A_KEPT_ENTRY = 32, 1000

Tune = Callable[[Mapping[str, str]], None]
"""Gives the session some settings that affect only speed, and the user's own for the rest."""


@dataclass(frozen=True)
class Head:
    """A table at its latest version. The fields with an underscore are Delta's own objects, for this package alone."""

    id: str
    version: int
    schema_json: str
    properties: dict[str, str]
    partition_columns: tuple[str, ...]
    comment: str | None
    _base: Any = field(repr=False, compare=False)
    """Delta's snapshot of this version, or of an earlier one with the same columns, properties and protocol."""
    _followed: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """If `_base` is earlier, the bytes and the number of the table's files, as the commits since have told."""

    @cached_property
    def _snapshot(self) -> Any:
        """Delta lists the whole log to load one. Reading chosen files needs only the `_base`."""
        if self._followed is None:
            return self._base
        log, none = self._base.deltaLog(), scala_object("scala.None")
        latest = log.update(False, none, none)
        return latest if latest.version() == self.version else log.getSnapshotAt(self.version, none, none, False)

    @cached_property
    def schema(self) -> StructType:
        return StructType.fromJson(json.loads(self.schema_json))

    @cached_property
    def protocol(self) -> dict[str, Any]:
        return dict(json.loads(self._base.protocol().json())["protocol"])

    def has(self, flag: str) -> bool:
        return self.properties.get(flag, "").lower() == "true"

    @property
    def has_change_feed(self) -> bool:
        return self.has(CHANGE_FEED)

    @property
    def is_mapped(self) -> bool:
        """Whether its files know its columns by other names."""
        return self.properties.get(COLUMN_MAPPING, "none").lower() != "none"

    def stored_name(self, field: StructField) -> str:
        """The name that files, statistics and partitions know a field by."""
        return str(field.metadata[PHYSICAL_NAME]) if self.is_mapped else field.name

    @property
    def partitioning(self) -> set[str]:
        """The stored names of its partition columns."""
        return {self.stored_name(self.schema[name]) for name in self.partition_columns}

    @property
    def timed_partitions(self) -> set[str]:
        """Its partition columns that are timestamps. Each reader takes those to be in its own session's time zone."""
        return {name for name in self.partition_columns if self.schema[name].dataType == TimestampType()}

    @property
    def is_read_directly(self) -> bool:
        return READ_FEATURES.issuperset(self.protocol.get("readerFeatures", ()))

    @property
    def left_to_delta(self) -> list[str]:
        """The features for which its rows are written by Delta's own commands."""
        features = set(self.protocol.get("writerFeatures", ())) - WRITE_FEATURES
        # An older protocol brings these along, whether or not a column uses them.
        idle = (name for name, mark in _COLUMN_FEATURES.items() if f'"{mark}' not in self.schema_json)
        return sorted(features.difference(idle))

    @cached_property
    def totals(self) -> tuple[int, int]:
        """The bytes and the number of its data files. Only a table with no checksum file needs a job to sum them."""
        if self._followed:
            return self._followed
        if (checksum := self._base.checksumOpt()).isDefined():
            return int((totals := checksum.get()).tableSizeBytes()), int(totals.numFiles())
        return int(self._base.sizeInBytes()), int(self._base.numOfFiles())

    @cached_property
    def size(self) -> int:
        return self.totals[0]

    @property
    def file_count(self) -> int:
        return self.totals[1]

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        if "clustering" not in self.protocol.get("writerFeatures", ()):
            return ()
        found = java_class(f"{DELTA}.skipping.clustering.ClusteringColumnInfo").extractLogicalNames(self._snapshot)
        names = (found.apply(position) for position in range(found.size()))
        return tuple(name[1:-1].replace("``", "`") if name[0] == name[-1] == "`" else name for name in names)

    @property
    def retention(self) -> timedelta:
        """How long VACUUM keeps a file that the table no longer has."""
        milliseconds = java_class(f"{DELTA}.DeltaLog").tombstoneRetentionMillis(self._base.metadata())
        return timedelta(milliseconds=milliseconds)

    @property
    def log_retention(self) -> timedelta:
        """How long the log keeps a commit."""
        return timedelta(milliseconds=self._base.deltaLog().deltaRetentionMillis(self._base.metadata()))

    @property
    def is_catalog_managed(self) -> bool:
        """Whether a commit can be made before its file is in the log."""
        features = self.protocol.get("writerFeatures", ())
        return any(name.startswith(("catalog", "coordinatedCommits")) for name in features)

    def transaction_version(self, app_id: str) -> int:
        return (
            int(self._snapshot.transactions().get(app_id).get())
            if self._snapshot.transactions().contains(app_id)
            else 0
        )


class DeltaLog:
    """Reads one table's commits on the driver, and remembers them while its last commit is still the same file."""

    def __init__(self, spark: SparkSession, location: str, files: Files, tune: Tune) -> None:
        self.tune = tune
        self.location = location
        self.spark = spark
        self.files = files
        self._none = scala_object("scala.None")
        self._seen: tuple[Head, object] | None = None
        self._entries: dict[int, Entry] = {}
        self._fingerprints: dict[int, str] = {}
        self._listed: tuple[int, dict[str, DataFile]] | None = None

    def head(self) -> Head | None:
        """The table as it is now, or None if there is none here."""
        known, mark = self._seen or (None, None)
        if known is None or mark is None or self.files.mark(self.commit_file(known.version)) != mark:
            if known is not None:
                # Delta builds on the snapshot that it has, and that may be of a history which is gone.
                self.forget_snapshot(known)
            known = None
            self._forget_commits()
        elif not self.has_commit(known.version + 1) and not known.is_catalog_managed:
            # Delta would list the whole log to find that out.
            return known
        cached = self._cached(known) if known else None
        head = (self._followed(known) if known and not cached else None) or self._describe(cached or self._updated())
        if known and (head is None or head.id != known.id):
            self._forget_commits()
        self._seen = (head, self.files.mark(self.commit_file(head.version))) if head else None
        return head

    def read(self, head: Head, version: int) -> DataFrame:
        """The rows of one version, whatever is committed later."""
        if version != head.version:
            return self.spark.read.format("delta").option("versionAsOf", version).load(self.location)
        # The snapshot is at hand, and time travel would list the log to find it again.
        pinned = java_class("scala.Some")(head._snapshot)
        relation = head._snapshot.deltaLog().createRelation(self._none.toList(), pinned, self._none, True)
        return DataFrame(self.spark._jsparkSession.baseRelationToDataFrame(relation), self.spark)

    def shape_at(self, head: Head, version: int) -> Head:
        """The head, with the columns, partitioning and properties of a version."""
        stated = self.entry(version).metadata if self.has_commit(version) else None
        about = stated or json.loads(self._snapshot_at(head, version).metadata().json())["metaData"]
        return replace(_described(about, head.version, head._base), _followed=head._followed)

    def recache(self) -> None:
        """Have Spark compute again whatever it has cached of the table, as it does after a write of its own."""
        if not self._cache.isEmpty():
            self._cache.recacheByPath(self.spark._jsparkSession, self.location)

    def forget_snapshot(self, head: Head) -> None:
        java_class(f"{DELTA}.DeltaLog").invalidateCache(self.spark._jsparkSession, head._base.deltaLog().dataPath())

    def has_commit(self, version: int) -> bool:
        return self.files.exists(self.commit_file(version))

    def entry(self, version: int) -> Entry:
        found = self._entries.get(version) or Entry.parse(self.files.lines(self.commit_file(version)))
        if found.file_count <= _FILES_IN_A_KEPT_ENTRY:
            _keep(self._entries, version, found)
        return found

    def commit_time(self, version: int) -> datetime | None:
        """None if the commit has been cleaned away, or does not say."""
        is_there = version in self._entries or self.has_commit(version)
        millis = self.entry(version).info.get("timestamp") if is_there else None
        return datetime.fromtimestamp(millis / 1000, timezone.utc) if millis else None

    def whole_entry(self, version: int) -> Entry:
        """With all its files, however many."""
        found = self.entry(version)
        return found if found.is_whole else Entry.parse(self.files.lines(self.commit_file(version)), math.inf)

    def fingerprint(self, version: int) -> str | None:
        """That of a commit, unless it has been cleaned away."""
        if version not in self._fingerprints and (version in self._entries or self.has_commit(version)):
            _keep(self._fingerprints, version, self.entry(version).fingerprint)
        return self._fingerprints.get(version)

    def entries(self, after: int, through: int) -> list[Entry] | None:
        """The commits after one version through another, unless they are too many, too large, or cleaned away."""
        versions = range(after + 1, through + 1)
        if len(versions) > MOST_COMMITS or not all(n in self._entries or self.has_commit(n) for n in versions[:1]):
            return None
        found, files = [], 0
        for version in versions:
            found.append(entry := self.entry(version))
            files += entry.file_count
            if files >= MOST_FILES:
                return None
        return found

    def keeps_shape(self, head: Head, after: int) -> bool:
        """Whether a version is known to have the head's columns and properties, as all since do."""
        since = self.entries(after, head.version)
        return since is not None and not any(entry.changes_metadata for entry in since)

    def data_files(self, head: Head, version: int) -> list[DataFile]:
        """The files of a version. They are listed once, and from then on follow from each commit."""
        at, files = self._listed or (version + 1, {})
        since = self.entries(at, version) if at <= version else None
        self._listed = None
        if since is None or not all(_follow(files, entry) for entry in since):
            files = {file.path: file for file in self._list(head, version)}
        self._listed = version, files
        return list(files.values())

    @cached_property
    def _cache(self) -> Any:
        return self.spark._jsparkSession.sharedState().cacheManager()

    def _forget_commits(self) -> None:
        self._entries, self._fingerprints, self._listed = {}, {}, None

    def _snapshot_at(self, head: Head, version: int) -> Any:
        if version == head.version:
            return head._snapshot
        return head._base.deltaLog().getSnapshotAt(version, self._none, self._none, False)

    def _list(self, head: Head, version: int) -> list[DataFile]:
        snapshot = self._snapshot_at(head, version)
        checksum = snapshot.checksumOpt()
        listed = checksum.get().allFiles() if checksum.isDefined() else checksum
        files = listed.get() if listed.isDefined() else snapshot.allFiles().collect()
        text = static(f"{DELTA}.util.JsonUtils", "mapper")().writeValueAsString(files)
        return [DataFile(action) for action in json.loads(text)]

    def _cached(self, known: Head) -> Any:
        """The snapshot that a commit in this JVM left with Delta, if it is the latest. It saves listing the log."""
        snapshot = known._base.deltaLog().unsafeVolatileSnapshot()
        version = snapshot.version()
        if version <= known.version or known.is_catalog_managed or self.has_commit(version + 1):
            return None
        mark = self.files.mark(self.commit_file(version))
        return snapshot if mark and mark[0] == snapshot.logSegment().lastCommitFileModificationTimestamp() else None

    def _followed(self, known: Head) -> Head | None:
        """The head after some commits of another process, from those alone. None unless they change only files."""
        if known.is_catalog_managed:
            return None
        version, (size, count) = known.version, known.totals
        while self.has_commit(version + 1):
            entry = self.entry(version := version + 1)
            if entry.changes_metadata or not (growth := entry.growth) or version - known.version > MOST_COMMITS:
                return None
            size, count = size + growth[0], count + growth[1]
        return replace(known, version=version, _followed=(size, count))

    def _updated(self) -> Any:
        # Delta keeps one log object for a path, and replaces it if the table is made anew.
        log = java_class(f"{DELTA}.DeltaLog").forTable(self.spark._jsparkSession, self.location)
        return log.update(False, self._none, self._none)

    def _describe(self, snapshot: Any) -> Head | None:
        version = snapshot.version()
        if version < 0:
            return None
        return _described(json.loads(snapshot.metadata().json())["metaData"], version, snapshot)

    def commit_file(self, version: int) -> str:
        return f"{self.location}/_delta_log/{version:020}.json"


def _described(about: dict[str, Any], version: int, snapshot: Any) -> Head:
    properties, partitions = about.get("configuration") or {}, tuple(about["partitionColumns"])
    return Head(about["id"], version, about["schemaString"], properties, partitions, about.get("description"), snapshot)


def _keep(known: dict[int, Any], version: int, value: object) -> None:
    known[version] = value
    if len(known) > _ENTRIES_KEPT:
        del known[next(iter(known))]


def _follow(files: dict[str, DataFile], entry: Entry) -> bool:
    """Apply a commit to a list of files. False if it removes one that is not there, as under another spelling."""
    if not all(files.pop(file.path, None) for file in entry.removed):
        return False
    files.update((file.path, file) for file in entry.added)
    return True
