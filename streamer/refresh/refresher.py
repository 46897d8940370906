"""Refreshing tables on the caller's thread: plan a round, run its jobs upstream first, and plan again if need be."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial

from streamer.catalog.graph import Graph
from streamer.catalog.locks import Claims
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.delta import feed
from streamer.checkpoints.frontier import Cut
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.queries.compiler import Compiler
from streamer.refresh import history, job_records
from streamer.refresh.indexes.upkeep import Indexer
from streamer.refresh.job import Context, run_job
from streamer.refresh.recent import Recent
from streamer.refresh.rounds import Occasion, Outcome, Pin, Postponed, Round
from streamer.refresh.stored import Storage
from streamer.scheduling import planning
from streamer.scheduling.holds import Manner, forced
from streamer.scheduling.planning import Circumstances, RoundPlan
from streamer.spark import failures, jvm
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

_ATTEMPTS = 4

Outcomes = dict[str, RefreshResult | StreamerError]
"""By table uid, in the order in which they ran."""


class Refresher:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.storage = Storage()
        self.compiler = Compiler()
        self.recent = Recent()
        self.indexer = Indexer(workspace, self.recent)
        self.clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc)

    def context(self, workspace: Workspace) -> Context:
        return Context(workspace, self.storage, self.compiler, self.clock, self.recent, self.indexer)

    def refresh(self, uids: Collection[str], occasion: Occasion, draft: StreamTable | None = None) -> Outcomes:
        """Refresh some tables and those that they pull. `draft` is a table as the catalog does not have it so far."""
        return self.pinned(uids, occasion, draft)[0]

    def pinned(
        self, uids: Collection[str], occasion: Occasion, draft: StreamTable | None = None
    ) -> tuple[Outcomes, dict[str, Pin]]:
        """As `refresh`, with the version of each table that holds the cut."""
        with self.workspace.working():
            errand, world = _Errand(self, occasion, draft), self.workspace.catalog.world()
            if occasion.fuse:
                # One bulk change blows the fuses of all that move as one, and none of them can go alone.
                uids = [mate for table in world.graph.in_order(uids) for mate in world.mates(table.uid)]
            is_split = occasion.initiated_by == "CATCH_UP"
            for batch in planning.in_batches(world, uids) if is_split else [list(uids)]:
                errand.run(batch)
        jvm.sweep()
        return errand.outcomes, errand.pins


def latest_versions(graph: Graph, sources: Collection[str], heads: Heads) -> dict[str, int]:
    """Those of the base sources that are still there, and can be read. The jobs below any other report why."""
    found = {}
    for source in sources:
        with suppress(*failures.SPARK_FAILURES):
            if (head := heads.find(graph.sources[source].location)) and head.id == source:
                found[source] = head.version
    return found


def step(workspace: Workspace, graph: Graph, source: str, after: int, through: int, most_bytes: int) -> int:
    with workspace.lock():
        return feed.step(workspace.log(graph.sources[source].location), after, through, most_bytes)


class _Errand:
    def __init__(self, refresher: Refresher, occasion: Occasion, draft: StreamTable | None) -> None:
        self._refresher = refresher
        self._workspace = refresher.workspace
        self._catalog = refresher.workspace.catalog
        self._uids: Collection[str] = ()
        self._floors: dict[str, Cut] = {}
        self._occasion = occasion
        self._draft = draft
        self._unfit: set[str] = set()
        self._goal: Cut = occasion.cut
        self.outcomes: Outcomes = {}
        self.pins: dict[str, Pin] = {}

    def run(self, uids: Collection[str]) -> None:
        attempts = rebindings = 0
        self._uids, last_cut = uids, None
        while True:
            round = self._round()
            postponed = {uid: own for uid, own in round.outcomes.items() if isinstance(own, Postponed)}
            self._unfit = {uid for own in postponed.values() for uid in own.unfit}
            self._floors |= {uid: own.floor for uid, own in postponed.items() if own.floor}
            is_rebound = any(own.is_rebound for own in postponed.values())
            rebindings, attempts = rebindings + is_rebound, attempts + bool(postponed and not is_rebound)
            is_given_up = attempts >= _ATTEMPTS or rebindings > 2 * len(round.graph.tables)
            for uid, outcome in round.outcomes.items():
                self._keep(round.graph.tables[uid], outcome, is_given_up=is_given_up)
            for uid, why in round.plan.waiting.items():
                self._keep(table := round.graph.tables[uid], history.held(table, why))
            self.pins = round.pins
            has_stepped, last_cut = round.plan.cut != last_cut, round.plan.cut
            self._uids = [uid for uid in self._uids if not _has_stopped(self.outcomes.get(uid))]
            if is_given_up or not (postponed or (round.plan.is_partial and has_stepped and self._uids)):
                return
            # A source may have changed shape since the goal was set.
            self._goal = {} if postponed else self._goal

    def _round(self) -> Round:
        now = datetime.now(timezone.utc)
        with Claims(self._catalog.locks) as claims:
            # While it holds them, the service cannot take a table past the cut.
            claims.take(self._plan(self._world(), {}, now, in_steps=False).tables, wait=True)
            graph = self._world().graph
            sources = set().union(*(graph.base_sources(uid) for uid in self._involved(graph)))
            latest = latest_versions(graph, sources, Heads(self._workspace))
            self._goal = {**latest, **self._goal}
            # A gate is set before its load. So the catalog is read after the sources.
            world = self._world()
            round = Round(world.graph, self._plan(world, latest, now, in_steps=True), self._occasion)
            try:
                for unit in round.plan.units:
                    claims.take(unit, wait=True)
                    job_id = job_records.queue(self._catalog, world, [unit])[0]
                    run_job(self._refresher.context(self._workspace), round, unit, job_id, self._draft)
                    claims.give(unit)
                    round.finish(unit)
            finally:
                round.close(self._catalog)
            return round

    def _world(self) -> World:
        world = self._catalog.world()
        return world.with_tables(self._draft) if self._draft else world

    def _involved(self, graph: Graph) -> set[str]:
        """A refresh group can bring in tables that lie above no target."""
        return {*self._uids, *self._catalog.world().refresh_groups} & graph.tables.keys()

    def _plan(self, world: World, latest: Cut, now: datetime, *, in_steps: bool) -> RoundPlan:
        occasion, drafts = self._occasion, [self._draft.uid] if self._draft else []
        if not occasion.populate:
            return RoundPlan({}, tuple(world.graph.unit(uid) for uid in self._uids), {}, {}, {}, whole={})
        own = {mate for table in world.graph.in_order(self._uids) for mate in world.mates(table.uid)}
        manner = Manner(
            named=own if occasion.initiated_by in ("INITIAL", "MANUAL") else (),
            forced=forced(world, own, drafts) if occasion.fuse or drafts else (),
            pulls_all=occasion.pull_all,
            ignores_gates=occasion.ignore_gates,
        )
        takes_steps = in_steps and not (occasion.force_full or occasion.fuse == "skip_changes" or drafts)
        stepping = partial(step, self._workspace, world.graph) if takes_steps else None
        known = Circumstances(latest, self._goal, self._floors, self._unfit, stepping)
        return planning.plan(world, self._uids, known, manner, now)

    def _keep(self, table: StreamTable, outcome: Outcome, *, is_given_up: bool = False) -> None:
        """The result of a table that moved in several rounds is that of them all."""
        if isinstance(outcome, Postponed):
            if is_given_up:
                message = f"{table.name} was planned again and again, and each time {outcome.why}."
                hint = "Try again when the tables are quieter."
                self.outcomes[table.uid] = RefreshError("CONCURRENT_WRITE", message, hint)
            return
        earlier = self.outcomes.get(table.uid)
        if isinstance(earlier, RefreshResult) and isinstance(outcome, RefreshResult):
            outcome = history.combined([earlier, outcome]).model_copy(
                update={
                    name: getattr(earlier, name) + getattr(outcome, name)
                    for name in ("rows_inserted", "rows_deleted", "duration_ms")
                }
            )
        self.outcomes[table.uid] = outcome


def _is_held(result: RefreshResult) -> bool:
    return result.action == "NO_DATA" and result.reason is not None


def _has_stopped(outcome: RefreshResult | StreamerError | None) -> bool:
    return isinstance(outcome, StreamerError) or (outcome is not None and _is_held(outcome))
