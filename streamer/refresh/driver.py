"""Taking tables to a cut. A manual refresh, a first load, a catch-up and the service all do it here.

A round is planned from the catalog, and each of its jobs then checks that plan against the tables themselves. One that
finds otherwise is postponed, and says what it found. The driver remembers that for the next plan. The callers differ
only in who waits: `run` does the jobs on the caller's thread and plans again until they are done, and `submit` gives
one round's jobs to the pool.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import partial

from streamer.catalog.graph import Graph, Unit
from streamer.catalog.locks import Claims
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.refresh import history, job_records
from streamer.refresh.job import RefreshContext, run_job
from streamer.refresh.pool import Pool
from streamer.refresh.rounds import Pin, Postponed, Round
from streamer.scheduling import planning
from streamer.scheduling.planning import Observations, RoundPlan
from streamer.scheduling.request import RefreshRequest
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

_ATTEMPTS = 4


@dataclass
class Report:
    """How the tables of one `run` have fared, by uid."""

    outcomes: dict[str, RefreshResult | StreamerError] = field(default_factory=dict)
    """In the order in which they ran."""
    waiting: dict[str, str] = field(default_factory=dict)
    """Why some targets could not move at all."""
    pins: dict[str, Pin] = field(default_factory=dict)
    """The version of each table that holds the last cut."""

    def add(self, uid: str, outcome: RefreshResult | StreamerError) -> None:
        """The result of a table that moved in several rounds is that of them all."""
        earlier = self.outcomes.get(uid)
        if isinstance(earlier, RefreshResult) and isinstance(outcome, RefreshResult):
            counts = ("rows_inserted", "rows_deleted", "duration_ms")
            sums = {name: getattr(earlier, name) + getattr(outcome, name) for name in counts}
            outcome = history.combined([earlier, outcome]).model_copy(update=sums)
        self.outcomes[uid] = outcome

    def has_stopped(self, uid: str) -> bool:
        outcome = self.outcomes.get(uid)
        is_held = isinstance(outcome, RefreshResult) and outcome.action == "NO_DATA" and outcome.reason is not None
        return is_held or isinstance(outcome, StreamerError)


def latest_versions(graph: Graph, sources: Collection[str], heads: Heads) -> dict[str, int]:
    """Those of the base sources that are still there, and can be read. The jobs below any other report why."""
    found = {}
    for source in sources:
        with suppress(*failures.SPARK_FAILURES):
            if (head := heads.find(graph.sources[source].location)) and head.id == source:
                found[source] = head.version
    return found


class Driver:
    """Plans rounds in a workspace, and has their jobs run. `on_end` hears of each job that the pool has run."""

    def __init__(
        self, context: RefreshContext, workspace: Workspace, on_end: Callable[[Round, Unit], None] = lambda *_: None
    ) -> None:
        self._context, self._workspace, self._catalog, self._on_end = context, workspace, workspace.catalog, on_end
        self.pool = Pool(workspace.catalog, workspace.another, partial(run_job, context), self._ended)
        self._unfit: dict[str, object] = {}
        """The tables that could not be read, each as it stood then."""
        self._floors: dict[str, Cut] = {}
        self._goal: Cut = {}
        """The versions that were the latest when `run` was first called."""

    def submit(
        self, world: World, targets: Collection[str], request: RefreshRequest, latest: Cut, now: datetime
    ) -> list[Round]:
        """Start those of the targets that are not on their way already. `latest` has the sources' versions."""
        rounds = []
        with self.pool.lock:
            for group in planning.in_batches(world, targets):
                idle = set(group).difference(self.pool.queued)
                known = self._observed(world, request, latest)
                plan = planning.plan(world, [uid for uid in group if uid in idle], known, request, now)
                if self.pool.submit(world, round := Round(world.graph, plan, request)):
                    rounds.append(round)
        return rounds

    def run(self, targets: Collection[str], request: RefreshRequest, report: Report) -> None:
        """Until the targets have reached the versions that were the latest at the start. The caller is working."""
        attempts, rebindings, last_cut = 0, 0, None
        while True:
            round = self._run_round(targets, replace(request, cut={**self._goal, **request.cut}))
            postponed = {uid: outcome for uid, outcome in round.outcomes.items() if isinstance(outcome, Postponed)}
            is_rebound = any(outcome.is_rebound for outcome in postponed.values())
            rebindings, attempts = rebindings + is_rebound, attempts + bool(postponed and not is_rebound)
            is_given_up = attempts >= _ATTEMPTS or rebindings > 2 * len(round.graph.tables)
            for uid, outcome in round.outcomes.items():
                if not isinstance(outcome, Postponed):
                    report.add(uid, outcome)
                elif is_given_up:
                    message = (
                        f"{round.graph.tables[uid].name} was planned again and again, and each time {outcome.why}."
                    )
                    report.add(uid, RefreshError("CONCURRENT_WRITE", message, "Try again when the tables are quieter."))
            for uid, why in round.plan.waiting.items():
                report.waiting |= {} if uid in report.outcomes else {uid: why}
                report.add(uid, history.held(round.graph.tables[uid], why))
            report.pins = round.pins
            # After a postponement, a source may have changed shape since the goal was set.
            self._goal = {} if postponed else round.request.cut
            has_stepped, last_cut = round.plan.cut != last_cut, round.plan.cut
            targets = [uid for uid in targets if not report.has_stopped(uid)]
            if is_given_up or not (postponed or (round.plan.is_partial and has_stepped and targets)):
                return

    def plan(self, targets: Collection[str], request: RefreshRequest, now: datetime) -> tuple[World, Round]:
        """A round for the sources' versions of now, which its request has as its cut."""
        world = self._world(request)
        # A refresh group can bring in tables that lie above no target.
        involved = {*targets, *world.refresh_groups} & world.graph.tables.keys()
        sources = set().union(*map(world.graph.base_sources, involved))
        latest = latest_versions(world.graph, sources, Heads(self._workspace))
        # A gate is set before its load. So the catalog is read after the sources.
        world, request = self._world(request), replace(request, cut={**latest, **request.cut})
        if request.populate:
            plan = planning.plan(world, targets, self._observed(world, request, latest), request, now)
        else:
            plan = RoundPlan({}, tuple(map(world.graph.unit, targets)), {}, {}, {}, whole={})
        return world, Round(world.graph, plan, request)

    def _run_round(self, targets: Collection[str], request: RefreshRequest) -> Round:
        now, world = datetime.now(timezone.utc), self._world(request)
        with Claims(self._catalog.locks, defers=True) as claims:
            # While it holds them, the service cannot take a table past the cut.
            moving = planning.may_move(world, targets, self._observed(world, request, {}), request, now)
            claims.take(moving if request.populate else targets, wait=True)
            world, round = self.plan(targets, request, now)
            try:
                for unit in round.plan.units:
                    claims.take(unit, wait=True)
                    (job_id,) = job_records.queue(self._catalog, world, [unit])
                    run_job(self._context, self._workspace, round, unit, job_id)
                    claims.give(unit)
                    round.finish(unit)
                    self._ended(round, unit)
            finally:
                round.close(self._catalog)
            return round

    def _world(self, request: RefreshRequest) -> World:
        return self._catalog.world().with_tables(request.draft) if request.draft else self._catalog.world()

    def _observed(self, world: World, request: RefreshRequest, latest: Cut) -> Observations:
        def step(source: str, after: int, through: int, most_bytes: int) -> int:
            with self._workspace.lock():
                return self._workspace.delta(world.graph.sources[source].location).step(after, through, most_bytes)

        self._unfit = {uid: seen for uid, seen in self._unfit.items() if seen == _state(world.graph.tables.get(uid))}
        floors = self._floors | self.pool.queued
        return Observations(latest, request.cut, floors, self._unfit, step if request.takes_steps else None)

    def _ended(self, round: Round, unit: Unit) -> None:
        for uid in unit:
            if isinstance(outcome := round.outcomes[uid], Postponed):
                self._context.ahead.drop(uid)
                self._unfit |= {other: _state(round.graph.tables.get(other)) for other in outcome.unfit}
                self._floors |= {uid: outcome.floor} if outcome.floor else {}
            elif uid in round.pins:
                self._unfit.pop(uid, None)
                self._floors.pop(uid, None)
        self._on_end(round, unit)


def _state(table: StreamTable | None) -> object:
    return table and (table.delta_id, table.version)
