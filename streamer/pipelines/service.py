"""Running a home's pipelines: once to catch up, or in the background until stopped."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial

from streamer import progress
from streamer.catalog.graph import Graph
from streamer.errors import RefreshError, SetupError, SourceError, StreamerError
from streamer.models import RefreshResult
from streamer.outputs.publishing import Publisher
from streamer.pipelines import policy
from streamer.pipelines.pipeline import Pipeline
from streamer.refresh.refresher import Occasion, Outcomes, Refresher
from streamer.sources.keeper import Keeper
from streamer.spark import failures
from streamer.status import waiting_for
from streamer.workspace import Heads

logger = logging.getLogger("streamer")

_TICK_SECONDS = 0.5
# How often the sources are looked at for what a stream does not report, such as a table that was made anew.
_REVIEW_SECONDS = 10


class Service:
    def __init__(self, refresher: Refresher, keeper: Keeper, publisher: Publisher) -> None:
        self._keeper = keeper
        self._publisher = publisher
        self._refresher = refresher
        self._workspace = refresher.workspace
        self._catalog = refresher.workspace.catalog
        self._running: dict[str, Pipeline] = {}
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def catch_up(self) -> list[RefreshResult]:
        """Bring every table to its sources' latest versions. A table that fails does not stop the others."""
        seen: list[Outcomes] = []
        # Beside a running service, which owns the checkpoints, the tables read their own ranges.
        owns_streams = self._catalog.locks.claim_streams()
        try:
            stopped = self._keeper.catch_up(owns_streams=owns_streams)
            if owns_streams:
                for pipeline in self._pipelines().values():
                    self._drain(pipeline, seen)
        finally:
            if owns_streams:
                self._catalog.locks.release_streams()
        # Spark calls no handler when nothing is new, and a table may be behind all the same.
        done = {uid for outcomes in seen for uid, outcome in outcomes.items() if isinstance(outcome, RefreshResult)}
        uids = [table.uid for table in self._catalog.tables() if not (table.binding.moves_alone and table.uid in done)]
        seen.append(last := self._refresher.refresh(uids, Occasion("CATCH_UP")))
        errors = {uid: outcome for uid, outcome in last.items() if isinstance(outcome, StreamerError)}
        stopped |= self._publisher.send_all(is_patient=False)
        if stopped:
            first = next(iter(stopped.values()))
            lines = "; ".join(f"{name}: {error.message}" for name, error in stopped.items())
            more = f" {len(errors)} tables could not be refreshed either." if errors else ""
            raise SourceError(first.code, lines + more, first.hint) from first.__cause__
        if errors:
            names = {table.uid: table.name for table in self._catalog.tables()}
            lines = "".join(f"\n  {names.get(uid)}: [{error.code}] {error.message}" for uid, error in errors.items())
            message = f"{len(errors)} of {len(last)} tables could not be refreshed:{lines}"
            raise RefreshError("REFRESH_FAILED", message, "The others are up to date. See `streamer status`.")
        results = (outcome for outcomes in seen for outcome in outcomes.values())
        return [result for result in results if isinstance(result, RefreshResult) and result.action != "NO_DATA"]

    def start(self) -> None:
        if self._thread is not None:
            return
        if not self._catalog.locks.claim_streams():
            message = f"Another process is already running the pipelines of {self._workspace.home.root}."
            raise SetupError("ALREADY_RUNNING", message, "Stop that one first. It sees new tables by itself.")
        self._stopping.clear()
        try:
            self._review()
        except BaseException:
            self._shut_down()
            raise
        self._thread = threading.Thread(target=self._supervise, name="streamer-service", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._stopping.set()
            self._thread.join()
            self._thread = None

    def wait(self) -> None:
        """Block until the service is stopped."""
        while (thread := self._thread) is not None and thread.is_alive():
            thread.join(_TICK_SECONDS)
        self.check()

    def check(self) -> None:
        if (thread := self._thread) is not None and not thread.is_alive() and not self._stopping.is_set():
            raise SetupError("SPARK_STOPPED", "Spark has stopped.", f"See {self._workspace.home.log}.")

    def _drain(self, pipeline: Pipeline, seen: list[Outcomes]) -> None:
        for afresh in (False, True):
            progress.report(f"Catching up pipeline {pipeline.name}")
            try:
                pipeline.start(seen.append, once=True, afresh=afresh)
                pipeline.wait()
                return
            except failures.SPARK_FAILURES as error:
                _report_failure(pipeline, failures.describe(error))
            finally:
                pipeline.stop()

    def _pipelines(self) -> dict[str, Pipeline]:
        """The pipelines that the catalog calls for. The checkpoints of any others are removed."""
        with self._workspace.working():
            graph, heads = Graph(self._catalog.tables()), Heads(self._workspace)
            intervals = graph.intervals()
            found = (
                Pipeline(self._refresher, component, heads, min(intervals[table.uid] for table in component.tables))
                for component in graph.components()
            )
            wanted = {pipeline.name: pipeline for pipeline in found if pipeline.is_streamed}
            folder, files = self._workspace.home.location("checkpoints"), self._workspace.files
            for name in set(files.children(folder)) - wanted.keys() - self._running.keys():
                files.delete(f"{folder}/{name}")
            return wanted

    def _supervise(self) -> None:
        revision, reviewed = -1, 0.0

        def keep_tables() -> None:
            nonlocal revision, reviewed
            current = self._catalog.revision()
            if current != revision or time.monotonic() - reviewed >= _REVIEW_SECONDS:
                revision, reviewed = current, time.monotonic()
                self._review()
            self._tick()

        # A broker that does not answer must not hold up the timer, so these have threads of their own.
        jobs = self._keeper.tick, partial(self._publisher.send_all, is_patient=True)
        others = [threading.Thread(target=self._repeat, args=[job], name="streamer-kafka", daemon=True) for job in jobs]
        try:
            for thread in others:
                thread.start()
            self._repeat(keep_tables)
        finally:
            for thread in others:
                thread.join()
            self._shut_down()

    def _repeat(self, job: Callable[[], object]) -> None:
        """Until the service or Spark is stopped."""
        while not self._stopping.wait(_TICK_SECONDS) and failures.is_alive(self._workspace.spark):
            try:
                job()
            except Exception as error:
                if failures.is_alive(self._workspace.spark):
                    # Whatever went wrong, the next tick may find it gone, and the other tables need it.
                    logger.warning("The scheduler will try again: %s", failures.describe(error))
                    logger.debug("It failed here:", exc_info=error)
                    self._stopping.wait(_REVIEW_SECONDS)

    def _review(self) -> None:
        """Start, stop and restart queries until they are the ones that the catalog calls for."""
        wanted, failed = self._pipelines(), set()
        for name, pipeline in list(self._running.items()):
            if name not in wanted or wanted[name].interval != pipeline.interval or not pipeline.is_running:
                if failure := pipeline.failure:
                    _report_failure(pipeline, failure)
                    failed.add(name)
                self._running.pop(name).stop()
        for name in wanted.keys() - self._running.keys():
            try:
                wanted[name].start(_report_errors, once=False, afresh=name in failed)
                self._running[name] = wanted[name]
            except failures.SPARK_FAILURES as error:
                _report_failure(wanted[name], failures.describe(error))

    def _tick(self) -> None:
        """Refresh the tables that fall due while no batch comes. They go to the last cut."""
        graph, now = Graph(self._catalog.tables()), datetime.now(timezone.utc)
        intervals = graph.intervals()
        due = [table for uid, table in graph.tables.items() if policy.is_due(table, intervals[uid], now)]
        pipelines = [pipeline for pipeline in self._running.values() if due and pipeline.is_running]
        cut = {source: version for pipeline in pipelines for source, version in pipeline.cut.items()}
        busy = {source for pipeline in pipelines if pipeline.is_busy for source in pipeline.cut}
        working: list[str] = []
        idle: list[str] = []
        for table in due:
            sources = graph.base_sources(table.uid)
            if not sources & busy:
                own = {source: cut[source] for source in sources & cut.keys()}
                has_work = own.keys() != sources or policy.has_work(table, graph.ancestors(table.uid), own, now)
                (working if has_work else idle).append(table.uid)
        mirrors = self._catalog.sources() if idle else []
        if idle := [uid for uid in idle if not waiting_for(mirrors, graph.base_sources(uid))]:
            self._catalog.update(idle, fresh_at=now)
        if working:
            _report_errors(self._refresher.refresh(working, Occasion("SCHEDULER", cut=cut)))

    def _shut_down(self) -> None:
        try:
            if failures.is_alive(self._workspace.spark):
                self._keeper.stop()
            while self._running and failures.is_alive(self._workspace.spark):
                self._running.popitem()[1].stop()
        finally:
            self._running.clear()
            self._catalog.locks.release_streams()


def _report_errors(outcomes: Outcomes) -> None:
    for outcome in outcomes.values():
        if isinstance(outcome, StreamerError):
            logger.debug("A refresh failed, and its history says why", exc_info=outcome)


def _report_failure(pipeline: Pipeline, why: str) -> None:
    logger.warning("The stream of pipeline %s stopped, and starts again on a new checkpoint: %s", pipeline.name, why)
