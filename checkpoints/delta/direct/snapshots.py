"""Delta's own snapshot of a table."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any

from streamer.checkpoints.delta.common.heads import Head, Snapshot
from streamer.checkpoints.java import java_class, scala_object, with_defaults

DELTA = "org.apache.spark.sql.delta"


class DirectSnapshot(Snapshot):
    def __init__(self, java: Any, version: int) -> None:
        self.java, self.version = java, version
        self._later = version, java

    @cached_property
    def protocol(self) -> dict[str, Any]:
        return dict(json.loads(self.java.protocol().json())["protocol"])

    @cached_property
    def log(self) -> Any:
        return self.java.deltaLog()

    def succeeded_by(self, java: Any, version: int) -> DirectSnapshot:
        """A later one from the same log. It serves only if no commit between them has changed the protocol."""
        later = DirectSnapshot(java, version)
        later.log, later.protocol = self.log, self.protocol
        return later

    def totals(self) -> tuple[int, int]:
        """Only a table with no checksum file needs a job to sum them."""
        if (checksum := self.java.checksumOpt()).isDefined():
            return int((totals := checksum.get()).tableSizeBytes()), int(totals.numFiles())
        return int(self.java.sizeInBytes()), int(self.java.numOfFiles())

    def cluster_columns(self, version: int) -> list[str]:
        found = java_class(f"{DELTA}.skipping.clustering.ClusteringColumnInfo").extractLogicalNames(self.at(version))
        return [found.apply(position) for position in range(found.size())]

    def transaction_version(self, version: int, app_id: str) -> int:
        found = self.at(version).transactions().get(app_id)
        return int(found.get()) if found.isDefined() else 0

    def at(self, version: int) -> Any:
        """That of a head which has followed it. Delta lists the whole log to load one."""
        if version == self.version:
            return self.java
        if (later := self._later)[0] != version:
            found = updated(self.log)
            self._later = later = version, found if found.version() == version else earlier(self.log, version)
        return later[1]


def direct_base(head: Head) -> DirectSnapshot:
    assert isinstance(head._base, DirectSnapshot)
    return head._base


def base_of(head: Head) -> Any:
    """A snapshot with the head's columns, properties and protocol. Reading chosen files needs no more."""
    return direct_base(head).java


def snapshot_of(head: Head, version: int | None = None) -> Any:
    """That of the head's version, or of an earlier one."""
    base = direct_base(head)
    return base.at(head.version) if version in (None, head.version) else earlier(base.log, version or 0)


def updated(log: Any) -> Any:
    none = scala_object("scala.None")
    return log.update(False, none, none)


def earlier(log: Any, version: int) -> Any:
    return with_defaults(log, "getSnapshotAt", version)
