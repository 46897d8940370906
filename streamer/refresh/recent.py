"""The last few ranges of changes, kept in memory.

A commit to a partitioned table can have a change file for each row. So a range is read once: for its check, for each
table that follows it, and for each lookup in an index that has not caught up with it.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame

from streamer.checkpoints.delta import audit, feed
from streamer.checkpoints.delta.direct import zones
from streamer.checkpoints.delta.feed import Changes
from streamer.checkpoints.delta.versions import Version
from streamer.operators.plan import WEIGHT
from streamer.queries.environment import as_plans_read
from streamer.spark import jvm, settings
from streamer.spark.workspace import Workspace
from streamer.sql_text import quote

MOST_BYTES = 16 << 20
_MOST_RANGES = 256


def signed(rows: DataFrame) -> DataFrame:
    """A feed's rows as plans read them."""
    return feed.signed(as_plans_read(rows), WEIGHT.name)


def why_untrusted(workspace: Workspace, version: Version, changes: Changes) -> str | None:
    tune = partial(workspace.tune, settings.for_small(1))
    return audit.why_untrusted(version.log, version.head, changes, tune)


@dataclass(frozen=True)
class _Kept:
    through: int
    rows: DataFrame
    size: int


class Recent:
    """All workers share it. What it lets go of is freed by Spark, once no plan holds it."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, int, str | None], _Kept] = {}
        self._lock = threading.Lock()
        self._reading: dict[str, threading.Lock] = {}

    @staticmethod
    def takes(version: Version, changes: Changes) -> bool:
        return feed.has_plain_files(version.log, version.head, changes) and (changes.size or 0) <= MOST_BYTES

    def rows(self, workspace: Workspace, version: Version, after: int, through: int) -> list[DataFrame] | None:
        """The signed changes of a range, if it has any. None if it does not take some, or they cannot be trusted."""
        found = []
        for changes in (Changes.between(version.log, *own) for own in self._ranges(version, after, through)):
            if changes.is_empty and not why_untrusted(workspace, version, changes):
                continue
            if not self.takes(version, changes) or (rows := self._read(workspace, version, changes)) is None:
                return None
            found.append(rows)
        return [signed(jvm.stacked(workspace.session, found))] if found else []

    def _read(self, workspace: Workspace, version: Version, changes: Changes) -> DataFrame | None:
        key = _identity(version), changes.after, version.log.fingerprint(changes.through)
        with self._reading.setdefault(version.head.id, threading.Lock()):
            if kept := self._kept.get(key):
                return kept.rows
            workspace.tune(settings.for_small(1))
            with workspace.steps.running("changes") as step:
                rows = feed.read_changes(version.log, version.head, changes)
                rows = rows.select(*map(quote, version.head.schema.names), feed.CHANGE_TYPE)
                rows, (count, *counts) = jvm.checkpoint(rows, ["count(1)", *audit.COUNTS])
                step.rows = count or 0
            audit.take_counts(version.log, changes, step.rows, [own or 0 for own in counts])
            if why_untrusted(workspace, version, changes):
                return None
            self._keep(key, _Kept(changes.through, rows, changes.size or 0))
            return rows

    def _ranges(self, version: Version, after: int, through: int) -> list[tuple[int, int]]:
        """A range cut into those that it has, and the gaps between them."""
        identity, found = _identity(version), []
        with self._lock:
            own = sorted((key[1], kept.through) for key, kept in self._kept.items() if key[0] == identity)
        for start, end in own:
            if after <= start and end <= through:
                found += [(after, start)] * (after < start) + [(start, end)]
                after = end
        return found + [(after, through)] * (after < through)

    def forget(self, *, releases: bool = False) -> None:
        """If it `releases` them, the rows go now, and a refresh that is reading them must start again."""
        with self._lock:
            for kept in self._kept.values() if releases else ():
                jvm.release(kept.rows)
            self._kept.clear()

    def _keep(self, key: tuple[object, int, str | None], kept: _Kept) -> None:
        with self._lock:
            self._kept[key] = kept
            while len(self._kept) > _MOST_RANGES or sum(own.size for own in self._kept.values()) > 4 * MOST_BYTES:
                del self._kept[next(iter(self._kept))]


def _identity(version: Version) -> object:
    """Each reader takes a partition's timestamp to be in its own session's time zone."""
    head = version.head
    is_timed = zones.has_timed_partitions(head.schema, head.partition_columns)
    return head.id, head.schema_json, is_timed and version.log.spark.conf.get("spark.sql.session.timeZone")
