"""Bringing every table to its sources' latest versions, once. A table that fails does not stop the others."""

from __future__ import annotations

from datetime import datetime, timezone
from functools import partial

from streamer import progress
from streamer.errors import RefreshError, SourceError, StreamerError
from streamer.models import RefreshResult
from streamer.refresh.pool import Pool
from streamer.refresh.refresher import Outcomes, Refresher, latest_versions, step
from streamer.refresh.rounds import Occasion
from streamer.scheduling import agenda, planning
from streamer.scheduling.holds import Holds, Manner
from streamer.service.pipeline import Pipeline, pipelines_of, report_failure
from streamer.service.publishing import Publisher
from streamer.sources.keeper import Keeper
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


class CatchUp:
    """`workspace` is one that no refresh holds up."""

    def __init__(self, refresher: Refresher, workspace: Workspace, keeper: Keeper, publisher: Publisher) -> None:
        self._refresher = refresher
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._keeper = keeper
        self._publisher = publisher
        self._results: list[tuple[str, RefreshResult]] = []

    def run(self) -> list[RefreshResult]:
        # Beside a running service, which owns the checkpoints, the tables read their own ranges.
        owns_streams, pool = self._catalog.services.lead(), Pool(self._refresher)
        try:
            stopped = self._keeper.catch_up(owns_streams=owns_streams)
            for pipeline in pipelines_of(self._workspace).values() if owns_streams else ():
                self._drain(pipeline, pool)
        finally:
            pool.stop()
            if owns_streams:
                self._catalog.services.resign()
        # Spark calls no handler when nothing is new, and a table may be behind all the same.
        done, tables = dict(self._results), self._catalog.world().graph.tables
        uids = [uid for uid, table in tables.items() if not (table.binding.moves_alone and uid in done)]
        last = self._refresher.refresh(uids, Occasion("CATCH_UP"))
        self._raise_errors(stopped | self._publisher.send_all(is_patient=False), last)
        results = [*(result for _, result in self._results), *last.values()]
        return [result for result in results if isinstance(result, RefreshResult) and result.action != "NO_DATA"]

    def _drain(self, pipeline: Pipeline, pool: Pool) -> None:
        for afresh in (False, True):
            progress.report(f"Catching up pipeline {pipeline.name}")
            try:
                pipeline.start(partial(self._take, pool), once=True, afresh=afresh)
                pipeline.wait()
                return
            except failures.SPARK_FAILURES as error:
                report_failure(pipeline, failures.describe(error))
            except BaseException:
                # The handler returns only when the pool has no more to do.
                pool.stop()
                raise
            finally:
                pipeline.stop()

    def _take(self, pool: Pool, occasion: Occasion) -> None:
        with self._workspace.working():
            graph, now = self._catalog.world().graph, datetime.now(timezone.utc)
            latest = latest_versions(graph, graph.sources, Heads(self._workspace))
            world = self._catalog.world()
            work = agenda.work(world, {**latest, **occasion.cut}, Holds(world, now, Manner()), now)
            due = [uid for uid in work if work[uid] and world.graph.base_sources(uid) & occasion.cut.keys()]
            # A backlog's steps are left to the end.
            due = [uid for uid in due if not planning.step_bytes(world, world.graph.tables[uid])]
            known = planning.Circumstances(latest, occasion.cut, step=partial(step, self._workspace, world.graph))
            plan = planning.plan(world, due, known, Manner(), now)
        if round := pool.submit(world, plan, occasion):
            round.has_ended.wait()
            self._results += [(uid, own) for uid, own in round.outcomes.items() if isinstance(own, RefreshResult)]

    def _raise_errors(self, stopped: dict[str, StreamerError], last: Outcomes) -> None:
        """A table that the service has suspended for its errors, or whose fuse has blown, is behind too."""
        tables = self._catalog.world().graph.tables
        errors = {uid: f"[{own.code}] {own.message}" for uid, own in last.items() if isinstance(own, StreamerError)}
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
