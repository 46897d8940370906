"""One streaming query over the change feeds of a pipeline's base sources.

Its checkpointed offsets are the cut, except that a mirror is read at its released version. Its handler starts the
tables that are due there. They read the batch's change files themselves, since each needs only some of the columns and
may stand at another version. A table's change goes on to those below it: in memory, or else by its change feed.

Spark looks for a commit only at each trigger, and lists every log to do so. So under a short schedule the query has no
trigger of its own while its sources are active: the handler returns as soon as the interval is over and there is a next
commit, which it can see for a fraction of the cost.
"""

from __future__ import annotations

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from streamer.catalog.graph import Component
from streamer.cdc.stream import open_stream
from streamer.checkpoints.delta import tuning
from streamer.checkpoints.files import is_local
from streamer.checkpoints.generations import Generation, Start
from streamer.scheduling.request import RefreshRequest
from streamer.scheduling.timing import timing_of
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.session import WorkSession
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

Take = Callable[[RefreshRequest], None]
"""Starts the refreshes that a micro-batch calls for."""

_STARTING = threading.Lock()
_SHORT_SECONDS, _ACTIVE_SECONDS = 5, 60
# The pause between two looks for a commit: the least, and else this share of the time for which none has come.
_ON_LOCAL_DISK, _ELSEWHERE = (0.02, 0.01), (0.25, 0.1)


class Pipeline:
    """The stream of one connected part of the graph. A source with no change feed is left to the scheduler's timer."""

    def __init__(self, work: WorkSession, component: Component, heads: Heads, trigger: float) -> None:
        self._work = work
        self._component = component
        self._heads = {
            source.delta_id: head
            for source in component.sources
            if (head := heads.find(source.location)) and head.id == source.delta_id and head.has_change_feed
        }
        self.name = hashlib.sha256(" ".join(sorted(self._heads)).encode()).hexdigest()[:16]
        self.trigger = trigger
        """The tightest interval of its tables, in seconds. Zero if none has one."""
        self.cut: dict[str, int] = {source: head.version for source, head in self._heads.items()}
        """How far the sources had got when it was made."""
        self.has_begun = False
        """Whether the scheduler knows how far it has read."""
        self._query: StreamingQuery | None = None
        self._stopping = threading.Event()
        self._handling = threading.Lock()

    @property
    def is_streamed(self) -> bool:
        return bool(self._heads)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    @property
    def is_running(self) -> bool:
        return self._query is not None and self._query.isActive

    @property
    def is_waiting(self) -> bool:
        """Whether it has looked for a batch, and has none under way."""
        status = self._query.status if self._query and self.is_running else {}
        return str(status.get("message", "")).startswith("Waiting") and not status.get("isTriggerActive")

    @property
    def failure(self) -> str | None:
        error = self._query.exception() if self._query else None
        return failures.describe(error) if error else None

    def start(self, take: Take, *, once: bool, afresh: bool) -> None:
        """Resume from the checkpoint, or `afresh` from the sources' latest versions on a new one."""
        self._stopping.clear()
        files, home = self._work.files, self._work.home
        folder = home.location("checkpoints", self.name)
        generation = None if afresh else Generation.resume(files, folder)
        generation = generation or Generation.begin(
            files, folder, [self._start(s, afresh) for s in sorted(self._heads)]
        )
        locations = {source.delta_id: home.resolved(source.location) for source in self._component.sources}

        is_eager = not once and self.trigger <= _SHORT_SECONDS

        def handle(_: DataFrame, batch_id: int) -> None:
            with self._handling:
                if not self.is_stopping:
                    self.has_begun = True
                    cause, start = f"batch {batch_id} of pipeline {self.name}", time.monotonic()
                    cut = generation.read_through(batch_id)
                    take(RefreshRequest("STREAM", cause, cut, is_scheduled=not once))
                    if is_eager:
                        self._await_commit({locations[source]: version for source, version in cut.items()}, start)

        writer = open_stream(self._work.spark, generation, locations).writeStream.foreachBatch(handle)
        writer = writer.queryName(f"streamer-{self.name}-{generation.name}").option(
            "checkpointLocation", generation.location
        )
        interval = f"{0 if is_eager else round(1000 * self.trigger)} milliseconds"
        writer = writer.trigger(availableNow=True) if once else writer.trigger(processingTime=interval)
        # A query takes this from its session as it starts. It is how often it looks while the sources are quiet.
        pause = {"spark.sql.streaming.pollingDelay": f"{round(1000 * max(1, self.trigger))}ms"} if is_eager else {}
        with _STARTING, tuning.temporarily(self._work.spark, pause):
            self._query = writer.start()

    def _await_commit(self, read: Mapping[str, int], since: float) -> None:
        """Until the interval is over and a source has moved, or they have all been quiet for long."""
        least, share = _ON_LOCAL_DISK if all(map(is_local, read)) else _ELSEWHERE
        pause, tables = since + self.trigger - time.monotonic(), [(self._work.delta(at), n) for at, n in read.items()]
        # The query itself reports a source that cannot be read.
        with suppress(*failures.SPARK_FAILURES):
            while not self._stopping.wait(pause) and (quiet := time.monotonic() - since) < _ACTIVE_SECONDS:
                if any(table.has_commit(version + 1) for table, version in tables):
                    return
                pause = min(max(least, share * quiet), max(least, self.trigger))

    def wait(self) -> None:
        # A bounded wait lets the main thread see Ctrl-C.
        while self._query is not None and not self._query.awaitTermination(1):
            pass

    def stop(self) -> None:
        """Let the handler return, then end the query."""
        self._stopping.set()
        with self._handling:
            query = self._query
        if query is not None:
            query.stop()

    def _start(self, source: str, afresh: bool) -> Start:
        latest = self._heads[source].version
        reached = [t.frontier.cut[source] for t in self._component.tables if t.frontier and source in t.frontier.cut]
        first = latest + 1 if afresh else min(reached, default=latest) + 1
        return Start(source=source, version=min(first, latest))


def pipelines_of(workspace: Workspace, spare: Collection[str] = ()) -> dict[str, Pipeline]:
    """The pipelines that the catalog calls for. The checkpoints of any others are removed, but for those to `spare`."""
    with workspace.working():
        world, heads = workspace.catalog.world(), Heads(workspace)
        intervals = timing_of(world).intervals
        found = (
            Pipeline(
                workspace, component, heads, min(filter(None, (intervals[t.uid] for t in component.tables)), default=0)
            )
            for component in world.graph.components()
        )
        wanted = {pipeline.name: pipeline for pipeline in found if pipeline.is_streamed}
        folder = workspace.home.location("checkpoints")
        for name in set(workspace.files.children(folder)) - wanted.keys() - set(spare):
            workspace.files.delete(f"{folder}/{name}")
        return wanted


def report_failure(pipeline: Pipeline, why: str) -> None:
    logger.warning("The stream of pipeline %s stopped, and starts again on a new checkpoint: %s", pipeline.name, why)
