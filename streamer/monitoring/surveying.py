"""What each table has yet to read, from its sources' logs. No rows are read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import cache

from streamer.catalog.records import StreamTable, Survey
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
        heads = Heads(workspace)
        latest_of = cache(heads.version)
        for table in world.graph.by_name():
            interval = timedelta(seconds=timing_of(world).stretched(table) or 0)
            read = table.frontier.inputs if table.frontier else {}
            for dependency in table.binding.dependencies:
                with suppress(*failures.SPARK_FAILURES):
                    if (head := heads.find(dependency.location)) and head.id in read:
                        source = latest_of(dependency.location, title=dependency.title)
                        found.pending.append(_pending(table, source, read[head.id]))
                        found.overtaken += _warnings(table, source, read[head.id], interval)
    return found


def _pending(table: StreamTable, source: Version, read: int) -> PendingChanges:
    """What a source's Delta log says of the changes after `read`, the version that a table has got to."""
    changes = source.changes(min(read, source.head.version))
    versions = range(read + 1, source.head.version + 1) if changes.commits is None else list(changes.commits)
    made = source.commit_time(versions[0]) if versions else None
    return PendingChanges(
        stream_table=table.name,
        source_table=source.title,
        pending_commits=len(versions),
        pending_rows=round(changes.rows(source.row_bytes if versions else 1)),
        pending_bytes=changes.size,
        lag_seconds=round((datetime.now(timezone.utc) - made).total_seconds(), 1) if made else None,
    )


def _warnings(table: StreamTable, source: Version, read: int, interval: timedelta) -> Iterator[str]:
    """Warn once half of the time for which the source keeps its changes has passed, or would by the schedule."""
    if table.binding.mode == "FULL":
        return
    kept = min(source.head.retention, source.head.log_retention)
    made = source.commit_time(read + 1) if read < source.head.version else None
    if read < source.head.version and not source.has_commit(read + 1):
        yield f"{source.title} has lost changes that {table.name} has not read, so that will be recomputed."
    elif made and datetime.now(timezone.utc) > made + kept / 2:
        yield f"{source.title} keeps the changes that {table.name} has not read until {made + kept:%Y-%m-%d %H:%M} UTC."
    elif interval > kept / 2:
        yield f"{table.name} is refreshed every {interval}, and {source.title} keeps changes for only {kept}."
