"""The one refresh path: choose a cut and the tables that must go there, then take each there, upstream first."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial

from cdc.feed import Changes
from cdc.stream import Batch
from checkpoints.commits import LostRace
from checkpoints.frontier import Cut, choose_cut
from operators.errors import RunawayRecursion
from streamer import progress
from streamer.catalog.graph import Graph
from streamer.catalog.records import StreamTable
from streamer.errors import RefreshError, StreamerError
from streamer.models import Initiator, RefreshResult
from streamer.queries.compilation import CompiledQuery, compile_definition
from streamer.refresh import history
from streamer.refresh.changes import ChangeReader
from streamer.refresh.maintenance import Maintenance
from streamer.refresh.stage import Request, StageRefresh, StageResult
from streamer.refresh.stored import Storage, Version
from streamer.spark import failures, jvm
from streamer.status import waiting_for
from streamer.workspace import Heads, Workspace

_ATTEMPTS = 4
_SEVERITY = ("NO_DATA", "DIFFERENTIAL", "FULL", "REINITIALIZE")

Outcomes = dict[str, RefreshResult | StreamerError]
"""By table uid, in the order in which they ran."""


@dataclass(frozen=True)
class Occasion:
    """Why some tables are refreshed, and how. A source that `cut` leaves out goes to its latest version."""

    initiated_by: Initiator
    cause: str | None = None
    cut: Cut = field(default_factory=dict)
    batch: Batch | None = None
    pull_all: bool = False
    force_full: bool = False
    populate: bool = True


class Refresher:
    """`change_ratio` is the `differential_max_change_ratio` of the tables that have none."""

    def __init__(self, workspace: Workspace, change_ratio: float | None = None) -> None:
        self.workspace = workspace
        self.change_ratio = change_ratio
        self.storage = Storage(workspace)
        self.clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc)
        self._compiled: dict[str, CompiledQuery] = {}

    def compiled(self, table: StreamTable, heads: Heads) -> CompiledQuery:
        """The table's query, compiled again only if it or what it reads has changed shape."""
        known = self._compiled.get(table.uid)
        if known and known.definition == table.definition and known.resolution.is_current(self.workspace, heads):
            self.workspace.enter(table.definition)
            return known
        with failures.translating():
            return self.remember(table.uid, compile_definition(self.workspace, heads, table.definition))

    def remember(self, uid: str, query: CompiledQuery) -> CompiledQuery:
        self._compiled[uid] = query
        return query

    def forget(self, uid: str) -> None:
        self._compiled.pop(uid, None)

    def refresh(self, uids: Collection[str], occasion: Occasion, draft: StreamTable | None = None) -> Outcomes:
        """Refresh some tables and the ancestors that they pull. `draft` is a table that the catalog lacks so far."""
        outcomes: Outcomes = {}
        with self.workspace.working():
            for attempts_left in reversed(range(_ATTEMPTS)):
                with suppress(LostRace), closing(ChangeReader(occasion.batch)) as reader:
                    _Round(self, occasion, reader, draft, outcomes, may_retry=attempts_left > 0).run(uids)
                    break
        jvm.sweep()
        return outcomes


class _Round:
    """One attempt, on one view of every table's latest version."""

    def __init__(
        self,
        refresher: Refresher,
        occasion: Occasion,
        reader: ChangeReader,
        draft: StreamTable | None,
        outcomes: Outcomes,
        *,
        may_retry: bool,
    ) -> None:
        self._refresher = refresher
        self._workspace = refresher.workspace
        self._storage = refresher.storage
        self._occasion = occasion
        self._reader = reader
        self._draft = draft
        self._outcomes = outcomes
        self._may_retry = may_retry
        self._vacuums: list[Callable[[], None]] = []
        self._heads = Heads(self._workspace)
        tables = {table.uid: table for table in [*self._workspace.catalog.tables(), *([draft] if draft else [])]}
        self._graph = Graph(tables.values())
        self._mirrors = {source.delta_id: source for source in self._workspace.catalog.sources() if source.delta_id}

    def run(self, uids: Collection[str]) -> None:
        targets = [uid for uid in uids if uid in self._graph.tables]
        pulls = self._pulls(targets)
        moving = self._graph.in_order({*targets, *(uid for pulled in pulls.values() for uid in pulled)})
        cut = self._cut(moving)
        for table in moving:
            below = next((self._graph.tables[uid].name for uid in targets if table.uid in pulls[uid]), None)
            cause = self._occasion.cause if table.uid in targets else f"pulled by {below}"
            self._attempt(table, cut, cause, is_target=table.uid in targets)
        # By now the tables below have read what they were going to.
        for vacuum in self._vacuums:
            vacuum()

    def _pulls(self, targets: Collection[str]) -> dict[str, set[str]]:
        """The ancestors that each target pulls, once every query has been resolved against today's tables."""
        groups = {delta_id: source.group for delta_id, source in self._mirrors.items() if source.group}
        while True:
            graph = self._graph
            above = {table.uid: table for uid in targets for table in graph.ancestors(uid)}
            unfit = {uid for uid, table in above.items() if not self._is_fit(table)}
            pulls = {
                uid: {a.uid for a in graph.ancestors(uid)}
                if self._occasion.pull_all
                else graph.pulled(uid, unfit, groups)
                for uid in targets
            }
            if not self._occasion.populate:
                return {uid: set() for uid in targets}
            for table in graph.in_order(set(targets).union(*pulls.values())):
                with suppress(StreamerError):  # its own turn reports it
                    self._rebind(table)
            if self._graph is graph:
                return pulls

    def _is_fit(self, table: StreamTable) -> bool:
        frontier = self._storage.standing(table, table.location, self._heads).frontier
        return frontier is not None and frontier.is_populated

    def _rebind(self, table: StreamTable) -> CompiledQuery:
        query = self._refresher.compiled(table, self._heads)
        if query.binding != self._graph.tables[table.uid].binding:
            # This raises if a replaced view has closed a cycle.
            self._graph = self._graph.with_table(table.model_copy(update={"binding": query.binding}))
            if table is not self._draft:
                self._workspace.catalog.update(table.uid, binding=query.binding)
        return query

    def _cut(self, moving: Collection[StreamTable]) -> dict[str, int]:
        # A stream may have looked between the commits of two mirrors. Under the writer's lock, their heads agree.
        wanted, committed = {s: v for s, v in self._occasion.cut.items() if s not in self._mirrors}, []
        for table in moving:
            with suppress(StreamerError):
                query = self._rebind(table)
                for stage, location in self._storage.locations(table, query).items():
                    frontier = self._storage.standing(table, location, self._heads).frontier
                    committed += [frontier.cut] if frontier else []
                    # A query is compiled against the latest columns, and some can read only the latest rows.
                    if query.unpinned or frontier is None or frontier.definition != query.digest(stage):
                        wanted = {s: v for s, v in wanted.items() if s not in self._graph.base_sources(table.uid)}
        sources = set().union(*(self._graph.base_sources(table.uid) for table in moving))
        heads = {source: self._heads.find(self._graph.sources[source].location) for source in sources}
        return choose_cut(wanted, committed, {source: h.version for source, h in heads.items() if h and h.id == source})

    def _attempt(self, table: StreamTable, cut: Cut, cause: str | None, *, is_target: bool) -> None:
        start, clock = self._refresher.clock(), time.monotonic()
        outcome: RefreshResult | StreamerError
        if self._occasion.populate and table.frontier and (why := self._hold(table)) and table is not self._draft:
            self._outcomes[table.uid] = RefreshResult(
                name=table.name, action="NO_DATA", reason=why, frontier=table.frontier
            )
            return
        try:
            outcome = self._refresh(table, cut, start, force_full=self._occasion.force_full and is_target)
            outcome.duration_ms = _milliseconds_since(clock)
        except StreamerError as error:
            outcome = error
        except RunawayRecursion as error:
            hint = "Look for a cycle in the data. UNION in place of UNION ALL ends on cycles."
            outcome = RefreshError("RUNAWAY_RECURSION", f"In {table.name}, {error}.", hint)
        except (LostRace, *failures.SPARK_FAILURES) as error:
            if isinstance(error, LostRace) or failures.is_conflict(error):
                if self._may_retry:
                    raise LostRace from error
                message = f"{table.name} lost to another writer {_ATTEMPTS} times: {failures.describe(error)}."
                outcome = RefreshError("CONCURRENT_WRITE", message, "Try again when the tables are quieter.")
            else:
                outcome = failures.translated(error, RefreshError)
            outcome.__cause__ = error
        # A table that was already taken there in an earlier attempt keeps that result.
        if not (table.uid in self._outcomes and isinstance(outcome, RefreshResult) and outcome.action == "NO_DATA"):
            self._outcomes[table.uid] = outcome
            elapsed = _milliseconds_since(clock)
            history.record(self._workspace.catalog, table, outcome, self._occasion.initiated_by, cause, start, elapsed)

    def _hold(self, table: StreamTable) -> str | None:
        return waiting_for(self._mirrors.values(), self._graph.base_sources(table.uid))

    def _refresh(self, table: StreamTable, cut: Cut, now: datetime, *, force_full: bool) -> RefreshResult:
        query = self._rebind(table)
        versions, own_cut, is_volatile = self._inputs(table, query, cut)
        children, ratio = self._graph.children(table.uid), query.options.differential_max_change_ratio
        ratio = self._refresher.change_ratio if ratio is None else ratio
        request = Request(
            table,
            query,
            own_cut,
            now,
            is_volatile,
            bool(children),
            self._reader,
            ratio,
            force_full,
            self._occasion.populate,
        )
        maintenance, locations = Maintenance(self._workspace, self._heads, table), self._storage.locations(table, query)
        results: list[StageResult] = []
        changes: dict[str, Changes] = {}
        progress.report(f"Refreshing {table.name}")
        for number, (stage, location) in enumerate(locations.items(), 1):
            standing = self._storage.standing(table, location, self._heads)
            refresh = StageRefresh(self._workspace, self._heads, request, stage, location, standing, versions)
            results.append(refresh.run())
            changes |= refresh.changes
            if self._heads.of(location) != standing.head:
                maintenance.after_commit(location, refresh.storing)
            head = self._heads.of(location)
            versions[stage.name] = Version(f"state {number}", self._workspace.log(location), head, head.version)
        for view in changes.keys() & query.resolution.sources.keys() if query.options.append_only else ():
            if not maintenance.check_append_only(versions[view], changes[view]):
                break
        self._vacuums.append(partial(maintenance.vacuum_if_due, list(locations.values()), now))
        if head.id != table.delta_id:
            self._workspace.catalog.update(table.uid, delta_id=head.id)
        worst = max(reversed(results), key=lambda result: _SEVERITY.index(result.action))
        if worst.action == "REINITIALIZE":
            self._storage.drop_unused_state(table, query)
        return RefreshResult(
            name=table.name,
            action=worst.action,
            reason=worst.reason,
            rescanned=[operator for result in results for operator in result.rescanned],
            rows_inserted=results[-1].rows_inserted,
            rows_deleted=results[-1].rows_deleted,
            frontier=results[-1].frontier,
        )

    def _inputs(
        self, table: StreamTable, query: CompiledQuery, cut: Cut
    ) -> tuple[dict[str, Version], dict[str, int], bool]:
        """The version of each source to read, the base cut that they add up to, and whether any is volatile."""
        versions: dict[str, Version] = {}
        own_cut: dict[str, int] = {}
        is_volatile = query.is_volatile
        for source in query.sources:
            dependency, head = source.dependency, self._heads.of(source.dependency.location)
            parent = self._graph.stream_table(dependency)
            number = head.version if parent else cut.get(head.id, head.version)
            bases = {head.id: number}
            if parent and self._occasion.populate:
                frontier = self._storage.standing(parent, parent.location, self._heads).frontier
                if isinstance(failure := self._outcomes.get(parent.uid), StreamerError) or frontier is None:
                    raise _waiting(table, parent.name, failure.message if isinstance(failure, StreamerError) else "")
                bases, is_volatile = frontier.cut, is_volatile or frontier.is_volatile
            if any(own_cut.setdefault(base, version) != version for base, version in bases.items()):
                raise _waiting(table, dependency.title, "it holds other versions of a source than the other inputs do")
            versions[source.view] = Version(dependency.title, self._workspace.log(dependency.location), head, number)
        return versions, own_cut, is_volatile


def _milliseconds_since(clock: float) -> float:
    return round((time.monotonic() - clock) * 1000, 1)


def _waiting(table: StreamTable, upstream: str, why: str) -> RefreshError:
    message = f"{table.name} waits for {upstream}, which could not be refreshed: {why}"
    return RefreshError("UPSTREAM_FAILED", message, f"See `streamer status {upstream}`.")
