"""What each table has yet to read, from its sources' logs. No rows are read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache, partial

from streamer.catalog.records import Dependency, StreamTable, Survey
from streamer.checkpoints.delta import Version
from streamer.models import PendingChanges
from streamer.scheduling.timing import timing_of
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


def survey(workspace: Workspace) -> Survey:
    """A source that cannot be read is left out. The refreshes of its tables say why."""
    world, found = workspace.catalog.world(), Survey(time=datetime.now(timezone.utc), pending=[], overtaken=[])
    with workspace.working():
        log_of = cache(partial(_SourceLog.find, Heads(workspace)))
        for table in sorted(world.graph.tables.values(), key=lambda table: table.name):
            interval = timedelta(seconds=timing_of(world).stretched(table) or 0)
            for dependency in table.binding.dependencies:
                with suppress(*failures.SPARK_FAILURES):
                    if (source := log_of(dependency)) and table.frontier and source.head.id in table.frontier.inputs:
                        read = table.frontier.inputs[source.head.id]
                        found.pending.append(source.pending(table, read))
                        found.overtaken += source.warnings(table, read, interval)
    return found


class _SourceLog:
    """What a source's Delta log says of the changes after `read`, the version that a table has got to."""

    def __init__(self, latest: Version) -> None:
        self._latest, self._title, self.head = latest, latest.title, latest.head
        self._kept = min(self.head.retention, self.head.log_retention)

    @classmethod
    def find(cls, heads: Heads, source: Dependency) -> _SourceLog | None:
        return cls(heads.version(source.location, title=source.title)) if heads.find(source.location) else None

    def pending(self, table: StreamTable, read: int) -> PendingChanges:
        changes = self._latest.changes(min(read, self.head.version))
        versions = range(read + 1, self.head.version + 1) if changes.commits is None else list(changes.commits)
        made = self._latest.commit_time(versions[0]) if versions else None
        per_row = self._latest.row_bytes if versions else 1
        return PendingChanges(
            stream_table=table.name,
            source_table=self._title,
            pending_commits=len(versions),
            pending_rows=round(changes.rows(per_row)),
            pending_bytes=changes.size,
            lag_seconds=round((datetime.now(timezone.utc) - made).total_seconds(), 1) if made else None,
        )

    def warnings(self, table: StreamTable, read: int, interval: timedelta) -> Iterator[str]:
        """Warn once half of the time for which the source keeps its changes has passed, or would by the schedule."""
        if table.binding.mode == "FULL":
            return
        made = self._latest.commit_time(read + 1) if read < self.head.version else None
        if read < self.head.version and not self._latest.has_commit(read + 1):
            yield f"{self._title} has lost changes that {table.name} has not read, so that will be recomputed."
        elif made and datetime.now(timezone.utc) > made + self._kept / 2:
            until = f"{made + self._kept:%Y-%m-%d %H:%M} UTC"
            yield f"{self._title} keeps the changes that {table.name} has not read until {until}."
        elif interval > self._kept / 2:
            yield f"{table.name} is refreshed every {interval}, and {self._title} keeps changes for only {self._kept}."
