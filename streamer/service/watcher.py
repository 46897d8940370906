"""Watching the base sources' latest versions, with no Spark job. It is what lets a quiet table count as fresh."""

from __future__ import annotations

import time
from datetime import datetime, timezone

from streamer.catalog.records import Heartbeat
from streamer.catalog.world import World
from streamer.refresh.driver import latest_versions
from streamer.scheduling.agenda import is_current
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

_LOOK_SECONDS = 1
# A look at every log finds a table that was made anew, which a look for the next commit does not.
_THOROUGH_SECONDS = 10


class SourceWatcher:
    """Keeps the sources' latest versions, and when they were seen, in one row of the catalog."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._beat = Heartbeat(time=datetime.now(timezone.utc), latest={})
        self._known: set[str] = set()
        self._looked = self._inspected = float("-inf")

    @property
    def latest(self) -> dict[str, int]:
        return self._beat.latest

    @property
    def time(self) -> datetime:
        return self._beat.time

    def knows(self, world: World) -> bool:
        return world.graph.sources.keys() <= self._known

    def look(self, world: World, *, now: bool = False) -> None:
        """Once a second, unless it is wanted `now`."""
        graph, clock, start = world.graph, time.monotonic(), datetime.now(timezone.utc)
        if not now and self.knows(world) and clock - self._looked < _LOOK_SECONDS:
            return
        old, is_thorough = self.latest, clock - self._inspected >= _THOROUGH_SECONDS
        doubtful = {
            id
            for id, source in graph.sources.items()
            if is_thorough or id not in old or self._has_moved(source.location, old[id])
        }
        latest = {id: old[id] for id in graph.sources.keys() - doubtful}
        if doubtful:
            with self._workspace.working():
                latest |= latest_versions(graph, doubtful, Heads(self._workspace))
        if latest != old:
            overtaken = [
                uid
                for uid, table in graph.tables.items()
                if is_current(graph, table, old) and not is_current(graph, table, latest)
            ]
            self._catalog.note_fresh(overtaken, self._beat.time)
        self._beat, self._known = Heartbeat(time=start, latest=latest), set(graph.sources)
        self._inspected = clock if is_thorough else self._inspected
        if latest != old or clock - self._looked >= _LOOK_SECONDS:
            self._catalog.activity.put_beat(self._beat)
            self._looked = clock

    def _has_moved(self, location: str, version: int) -> bool:
        try:
            return self._workspace.delta(location).has_commit(version + 1)
        except failures.SPARK_FAILURES:
            return True
