"""Bringing every table to its sources' latest versions, once. A table that fails does not stop the others."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from functools import partial

from streamer import progress
from streamer.errors import RefreshError, SourceError, StreamerError
from streamer.models import RefreshResult
from streamer.refresh.driver import Driver, latest_versions
from streamer.refresh.refresher import Refresher
from streamer.scheduling import agenda, planning
from streamer.scheduling.holds import Holds
from streamer.scheduling.request import CATCH_UP, RefreshRequest
from streamer.service.pipeline import Pipeline, pipelines_of, report_failure
from streamer.service.publishing import Publisher
from streamer.sources.runner import SourceRunner
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


class CatchUp:
    """One `run(once=True)`. No refresh may hold up its `workspace`."""

    def __init__(self, refresher: Refresher, workspace: Workspace, runner: SourceRunner, publisher: Publisher) -> None:
        self._refresher = refresher
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._runner = runner
        self._publisher = publisher
        self._results: list[tuple[str, RefreshResult]] = []

    def run(self) -> list[RefreshResult]:
        # Beside a running service, which owns the checkpoints, the tables read their own ranges.
        owns_streams, driver = self._catalog.services.lead(), Driver(self._refresher, self._workspace)
        try:
            stopped = self._runner.catch_up(owns_streams=owns_streams)
            for pipeline in pipelines_of(self._workspace).values() if owns_streams else ():
                self._drain(pipeline, driver)
        finally:
            driver.pool.stop()
            if owns_streams:
                self._catalog.services.resign()
        # Spark calls no handler when nothing is new, and a table may be behind all the same.
        done, tables = dict(self._results), self._catalog.world().graph.tables
        uids = [uid for uid, table in tables.items() if not (table.binding.moves_alone and uid in done)]
        last = self._refresher.refresh(uids, CATCH_UP).outcomes
        self._raise_errors(stopped | self._publisher.send_all(is_patient=False), last)
        results = [*(result for _, result in self._results), *last.values()]
        return [result for result in results if isinstance(result, RefreshResult) and result.action != "NO_DATA"]

    def _drain(self, pipeline: Pipeline, driver: Driver) -> None:
        for afresh in (False, True):
            progress.report(f"Catching up pipeline {pipeline.name}")
            try:
                pipeline.start(partial(self._take, driver), once=True, afresh=afresh)
                pipeline.wait()
                return
            except failures.SPARK_FAILURES as error:
                report_failure(pipeline, failures.describe(error))
            except BaseException:
                # The handler returns only when the pool has no more to do.
                driver.pool.stop()
                raise
            finally:
                pipeline.stop()

    def _take(self, driver: Driver, request: RefreshRequest) -> None:
        with self._workspace.working():
            graph, now = self._catalog.world().graph, datetime.now(timezone.utc)
            latest = latest_versions(graph, graph.sources, Heads(self._workspace))
            world = self._catalog.world()
            work = agenda.work(world, {**latest, **request.cut}, Holds(world, now), now)
            due = [uid for uid in work if work[uid] and world.graph.base_sources(uid) & request.cut.keys()]
            # A backlog's steps are left to the end.
            due = [uid for uid in due if not planning.step_bytes(world, world.graph.tables[uid])]
            rounds = driver.submit(world, due, request, latest, now)
        for round in rounds:
            round.has_ended.wait()
            self._results += [(uid, each) for uid, each in round.outcomes.items() if isinstance(each, RefreshResult)]

    def _raise_errors(
        self, stopped: dict[str, StreamerError], last: Mapping[str, RefreshResult | StreamerError]
    ) -> None:
        """A table that the service has suspended for its errors, or whose fuse has blown, is behind too."""
        tables = self._catalog.world().graph.tables
        errors = {uid: f"[{each.code}] {each.message}" for uid, each in last.items() if isinstance(each, StreamerError)}
        for uid, table in tables.items():
            if table.blown_at or (table.suspension and table.consecutive_errors):
                errors[uid] = f"it is suspended: {table.blow_reason or table.last_error}"
        if stopped:
            first = next(iter(stopped.values()))
            lines = "; ".join(f"{name}: {error.message}" for name, error in stopped.items())
            more = f" {len(errors)} tables could not be refreshed either." if errors else ""
            raise SourceError(first.code, lines + more, first.hint) from first.__cause__
        if errors:
            lines = "".join(f"\n  {tables[uid].name}: {why}" for uid, why in errors.items() if uid in tables)
            message = f"{len(errors)} of {len(tables)} tables could not be refreshed:{lines}"
            raise RefreshError("REFRESH_FAILED", message, "The others are up to date. See `streamer status`.")
