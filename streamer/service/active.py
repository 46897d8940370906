"""What the active service does, from when it gets the lease until it stops or loses that."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from streamer.catalog.world import World
from streamer.refresh.job import RefreshContext
from streamer.scheduling.agenda import Stream
from streamer.scheduling.request import RefreshRequest
from streamer.scheduling.timing import timing_of
from streamer.service.pipeline import Pipeline, pipelines_of, report_failure
from streamer.service.scheduler import Scheduler
from streamer.sources.runner import SourceRunner
from streamer.spark import failures
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

TICK_SECONDS, _IMMEDIATE_TICK_SECONDS = 0.5, 0.1
# How often the sources are looked at for what a stream does not report, such as a table that was made anew.
_REVIEW_SECONDS = 10


class ActiveService:
    """Runs the streams, the scheduler and the `chores`, each on a thread. No refresh may hold up its `workspace`."""

    def __init__(
        self,
        context: RefreshContext,
        workspace: Workspace,
        runner: SourceRunner,
        chores: Sequence[Callable[[], object]],
    ) -> None:
        self._runner = runner
        self._chores = chores
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._scheduler = Scheduler(context, workspace)
        self._running: dict[str, Pipeline] = {}
        self._stopping = threading.Event()
        self._reviewed: tuple[World | None, object, float] = None, None, 0

    def begin(self) -> None:
        try:
            self._keep_streams()
        except BaseException:
            self._shut_down()
            raise

    def end(self) -> None:
        """`run` returns after the refreshes that are under way."""
        self._stopping.set()

    def run(self) -> None:
        def tick() -> None:
            has_immediate = 0 in timing_of(self._catalog.world()).intervals.values()
            self._scheduler.changed.wait(_IMMEDIATE_TICK_SECONDS if has_immediate else TICK_SECONDS)
            self._scheduler.tick(is_pressing=has_immediate)

        # A broker that does not answer, or a query that is slow to stop, must not hold up the timer.
        jobs = (self._runner.tick, self._keep_streams, *self._chores)
        others = [threading.Thread(target=self._repeat, args=[job], name="streamer-chore", daemon=True) for job in jobs]
        try:
            for thread in others:
                thread.start()
            self._repeat(tick, pause=0)
        finally:
            self.end()
            try:
                self._scheduler.pool.stop()
            finally:
                for thread in others:
                    thread.join()
                self._shut_down()

    def _repeat(self, job: Callable[[], object], pause: float = TICK_SECONDS) -> None:
        """Until the service stops or loses its lease, or Spark stops."""
        looked = 0.0
        while not self._stopping.wait(pause):
            if time.monotonic() - looked >= _REVIEW_SECONDS / 2:
                if not failures.is_alive(self._workspace.spark):
                    return
                looked = time.monotonic()
            try:
                if not self._catalog.services.is_leading():
                    return
                job()
            except Exception as error:
                if not failures.is_alive(self._workspace.spark):
                    return
                # Whatever went wrong, the next tick may find it gone, and the other tables need it.
                logger.warning("The scheduler will try again: %s", failures.describe(error))
                logger.debug("It failed here:", exc_info=error)
                self._stopping.wait(_REVIEW_SECONDS)

    def _keep_streams(self) -> None:
        (seen, shape, reviewed), world = self._reviewed, self._catalog.world()
        now = shape if world is seen else (world.graph.units, world.graph.sources, timing_of(world).intervals)
        if now != shape or time.monotonic() - reviewed >= _REVIEW_SECONDS:
            self._review()
            reviewed = time.monotonic()
        self._reviewed = world, now, reviewed
        for pipeline in self._running.values():
            with self._scheduler.pool.lock:
                if not pipeline.has_begun and pipeline.is_waiting:
                    pipeline.has_begun = True
                    self._scheduler.note_streams({id: Stream(pipeline.trigger, n) for id, n in pipeline.cut.items()})

    def _review(self) -> None:
        """Start, stop and restart queries until they are the ones that the catalog calls for."""
        found, failed = pipelines_of(self._workspace, spare=self._running), set()
        # Tables that go by cron, or at every commit, need no stream.
        wanted = {name: pipeline for name, pipeline in found.items() if pipeline.trigger}
        for name, pipeline in list(self._running.items()):
            if name not in wanted or wanted[name].trigger != pipeline.trigger or not pipeline.is_running:
                if failure := pipeline.failure:
                    report_failure(pipeline, failure)
                    failed.add(name)
                self._running.pop(name).stop()
                self._scheduler.note_streams(dict.fromkeys(pipeline.cut))
        for name in wanted.keys() - self._running.keys():
            pipeline = wanted[name]
            try:
                # After a failure, the tables do not wait for a stream that may fail again.
                self._scheduler.note_streams(
                    dict.fromkeys(pipeline.cut, None if name in failed else Stream(pipeline.trigger))
                )
                pipeline.start(partial(self._take, pipeline), once=False, afresh=name in failed)
                self._running[name] = pipeline
            except failures.SPARK_FAILURES as error:
                self._scheduler.note_streams(dict.fromkeys(pipeline.cut))
                report_failure(pipeline, failures.describe(error))

    def _take(self, pipeline: Pipeline, request: RefreshRequest) -> None:
        """The handler of a micro-batch. It waits no longer than the trigger, so that a slow table holds up no other."""
        deadline = time.monotonic() + pipeline.trigger
        for round in self._scheduler.take_batch(request, pipeline.trigger):
            while not (round.has_ended.wait(0.05) or time.monotonic() >= deadline or pipeline.is_stopping):
                pass

    def _shut_down(self) -> None:
        try:
            self._scheduler.pool.stop()
            if failures.is_alive(self._workspace.spark):
                self._runner.stop()
            while self._running and failures.is_alive(self._workspace.spark):
                self._running.popitem()[1].stop()
        finally:
            self._running.clear()
            self._catalog.services.resign()
