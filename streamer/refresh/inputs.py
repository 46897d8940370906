"""The versions that one job reads."""

from __future__ import annotations

from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone

from streamer.catalog.graph import Graph, Unit
from streamer.catalog.records import StreamTable
from streamer.catalog.store import Catalog
from streamer.checkpoints.delta import Version
from streamer.checkpoints.frontier import Frontier
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.queries.compilation import CompiledQuery
from streamer.queries.resolution import SourceTable
from streamer.refresh.rounds import Outcome, Pin, Postponed, Round
from streamer.refresh.stored import Storage
from streamer.scheduling.holds import Holds
from streamer.scheduling.planning import RoundPlan
from streamer.spark import failures
from streamer.spark.heads import Heads

UPSTREAM_FAILED = "UPSTREAM_FAILED"


class NotNow(Exception):
    """The job ends before it has written anything. Text is the reason for which its tables wait."""

    def __init__(self, outcome: Outcome | str) -> None:
        self.outcome = outcome


@dataclass
class Inputs:
    """What one job reads."""

    versions: dict[str, Version] = field(default_factory=dict)
    """By the name that plans give each."""
    cut: dict[str, int] = field(default_factory=dict)
    """The base cut that they add up to."""
    is_volatile: bool = False
    follows_skipped: bool = False

    def check_ahead_of(self, frontier: Frontier | None) -> None:
        """Another writer may have taken the table past the cut. A source that has gone back is another matter."""
        for version in self.versions.values() if frontier else ():
            if frontier and version.number < frontier.inputs.get(version.head.id, -1) <= version.head.version:
                raise NotNow(Postponed(f"it had already read a later version of {version.title}", floor=frontier.cut))

    def check_shapes(self, plan: RoundPlan) -> None:
        """A query is compiled against the latest columns, so a rebuild needs versions that have them, and no steps."""
        for version in self.versions.values():
            if version.is_reshaped:
                floor = plan.whole if plan.is_partial else {}
                raise NotNow(Postponed(f"{version.title} had changed shape since the cut", floor=floor))


class InputFinder:
    """Chooses the version of each input that agrees with the round's cut, or finds that there is none."""

    def __init__(self, round: Round, catalog: Catalog, graph: Graph, storage: Storage, heads: Heads) -> None:
        self._round, self._catalog, self._graph, self._storage, self._heads = round, catalog, graph, storage, heads

    def find(self, unit: Unit, queries: Iterable[CompiledQuery]) -> Inputs:
        found, name = Inputs(), self._graph.tables[unit[0]].name
        arms = self._graph.arms(self._graph.inputs(unit[0]))
        for arm in self._graph.in_order(arms.keys() - self._round.pins.keys()):
            if isinstance(held := self._round.outcomes.get(arm.uid), RefreshResult):
                raise NotNow(f"it waits for {arm.name}, which cannot move: {held.reason}")
        met_twice = set().union(*arms.values())
        linked = met_twice & set().union(*self._graph.linked) if self._round.request.populate else set()
        for query in queries:
            found.is_volatile |= query.is_volatile
            for source in query.sources:
                parent = self._graph.stream_table(source.dependency)
                if parent is None or parent.uid not in unit:
                    self._add(found, name, source, parent, linked, must_be_latest=source in query.unpinned)
        return found

    def commit_time(self, source: str, version: int) -> datetime | None:
        """When a base source made a version. None if it has not so far, or its log no longer says."""
        location = self._graph.sources[source].location if source in self._graph.sources else None
        head = self._heads.find(location) if location else None
        if location and head and head.id == source and version <= head.version:
            with suppress(*failures.SPARK_FAILURES):
                return self._heads.delta(location).commit_time(version)
        return None

    def _add(
        self,
        found: Inputs,
        name: str,
        source: SourceTable,
        parent: StreamTable | None,
        linked: Set[str],
        *,
        must_be_latest: bool,
    ) -> None:
        dependency, plan = source.dependency, self._round.plan
        head = self._heads.of(dependency.location)
        if parent is None and head.id not in plan.cut and self._round.request.populate:
            raise NotNow(Postponed(f"{dependency.title} could not be looked at"))
        number = min(plan.cut.get(head.id, head.version), head.version)
        number = head.version if parent or (must_be_latest and self._is_free(head.id)) else number
        is_streams = number < head.version and number == self._round.request.cut.get(head.id)
        if is_streams and not self._heads.delta(dependency.location).has_commit(number) and self._is_free(head.id):
            why = f"the log of {dependency.title} no longer had the version that its stream had read"
            raise NotNow(Postponed(why, floor={head.id: head.version}))
        bases = {head.id: number}
        if parent and self._round.request.populate:
            pin = self._pin(name, parent)
            number, bases = pin.version, pin.frontier.cut
            found.is_volatile |= pin.frontier.is_volatile
            found.follows_skipped |= pin.frontier.is_inexact
        is_apart = any(bases[source] != plan.cut.get(source) for source in linked & bases.keys())
        if is_apart or any(found.cut.setdefault(base, version) != version for base, version in bases.items()):
            raise NotNow(Postponed(f"{dependency.title} held other versions of a source than its other inputs did"))
        found.versions[source.view] = self._heads.version(dependency.location, number, dependency.title)

    def _is_free(self, source: str) -> bool:
        """Whether nothing keeps tables from a source's latest version."""
        holds = Holds(self._catalog.world(), datetime.now(timezone.utc), self._round.request)
        return source not in holds.closed and source not in holds.fixed

    def _pin(self, name: str, parent: StreamTable) -> Pin:
        outcome = self._round.outcomes.get(parent.uid)
        if isinstance(outcome, StreamerError):
            message = f"{name} waits for {parent.name}, which could not be refreshed: {outcome.message}"
            raise NotNow(RefreshError(UPSTREAM_FAILED, message, f"See `streamer status {parent.name}`."))
        if isinstance(outcome, Postponed):
            raise NotNow(Postponed(f"{parent.name} was put off, since {outcome.why}"))
        state = self._storage.state(parent, parent.location, self._heads)
        if state.head is None or state.frontier is None or not state.frontier.is_populated:
            raise NotNow(Postponed(f"{parent.name} was not fit to be read", frozenset([parent.uid])))
        pin = self._round.pins.get(parent.uid) or Pin(state.head.version, state.frontier, state.head.id)
        if pin.frontier.definition != state.frontier.definition or pin.version > state.head.version:
            raise NotNow(Postponed(f"{parent.name} was rebuilt meanwhile"))
        return pin
