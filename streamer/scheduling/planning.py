"""The one choice of a cut, and of the tables that go there.

A table cannot always move alone: the arms of a diamond, a cycle and a refresh group must hold one cut. So the targets
pull others, and one that cannot move keeps back those that need it. It is pure, and goes by the catalog alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from streamer.catalog.graph import Unit
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.frontier import Cut, choose_cut
from streamer.models.definitions import schedule
from streamer.scheduling.holds import Holds
from streamer.scheduling.request import RefreshRequest


@dataclass(frozen=True)
class Observations:
    """What a plan needs beyond the catalog. A source that `wanted` leaves out goes to its `latest` version."""

    latest: Cut
    wanted: Cut = field(default_factory=dict)
    queued: Mapping[str, Cut] = field(default_factory=dict)
    """The last cut to which each table is on its way, or the least to which it can go."""
    unfit: Collection[str] = ()
    """Tables that were found unfit to be read."""
    step: Callable[[str, int, int, int], int] | None = None
    """How far a source can go from one version towards another, in whole commits of so many bytes."""


@dataclass(frozen=True)
class RoundPlan:
    cut: dict[str, int]
    units: tuple[Unit, ...]
    """Upstream first."""
    pulled_by: dict[str, str]
    """For each table that is no target, the one that needs it."""
    waiting: dict[str, str]
    """Why some targets stay where they are."""
    withheld: dict[str, str]
    """The watermark group that keeps each of some sources from its latest version."""
    whole: dict[str, int]
    """The end of the backlog through which the cut may be one step."""

    @property
    def is_partial(self) -> bool:
        return self.cut != self.whole

    @property
    def tables(self) -> list[str]:
        return [uid for unit in self.units for uid in unit]


def step_bytes(world: World, table: StreamTable) -> int:
    return table.definition.options.max_bytes_per_refresh or world.settings(table.database).max_bytes_per_refresh


def in_batches(world: World, targets: Iterable[str]) -> list[list[str]]:
    """Tables that take their changes in steps share a round only with those whose steps are the same."""
    batches: dict[object, list[str]] = defaultdict(list)
    for table in world.graph.in_order(targets):
        limit = step_bytes(world, table)
        batches[limit and table.frontier and (limit, frozenset(table.frontier.cut.items()))].append(table.uid)
    return list(batches.values())


def plan(
    world: World, targets: Collection[str], known: Observations, request: RefreshRequest, now: datetime
) -> RoundPlan:
    return _Planner(world, known, request, Holds(world, now, request, targets)).plan(targets)


def may_move(
    world: World, targets: Collection[str], known: Observations, request: RefreshRequest, now: datetime
) -> list[str]:
    """The tables that a plan can have, whatever its cut."""
    pulled_by = _Planner(world, known, request, Holds(world, now, request, targets)).closure(targets)
    return [table.uid for table in world.graph.in_order(pulled_by)]


def pulled(world: World, uid: str, unfit: Collection[str] = (), *, pulls_all: bool = False) -> Iterator[str]:
    """The tables that go with this one. The others above it keep their own schedules.

    They are its parents that are `calculated` or cannot be read, the arms of its diamonds, and the tables of its
    cycle and of its refresh group. Each of those pulls its own in turn.
    """
    graph = world.graph
    yield from world.mates(uid)
    yield from arms_of(world, uid)
    for parent in graph.parents(uid):
        is_unfit = parent.uid in unfit or not parent.is_populated
        if pulls_all or is_unfit or parent.definition.schedule == schedule.CALCULATED:
            yield parent.uid
    group = world.refresh_groups.get(uid)
    if graph.tables[uid].is_immediate or (group and group.isolation == "repeatable_read"):
        yield from (ancestor.uid for ancestor in graph.ancestors(uid))


def arms_of(world: World, uid: str) -> Mapping[str, set[str]]:
    """The tables that must hold this one's cut, each with the sources that count."""
    graph, group = world.graph, world.refresh_groups.get(uid)
    arms = graph.arms(graph.inputs(uid))
    if group is None:
        return arms
    shared = graph.arms(group.members)
    return {arm: arms.get(arm, set()) | shared.get(arm, set()) for arm in {*arms, *shared}}


class _Planner:
    def __init__(self, world: World, known: Observations, request: RefreshRequest, holds: Holds) -> None:
        self._world = world
        self._graph = world.graph
        self._known = known
        self._pulls_all = request.pulls_all
        self._holds = holds
        self._still: dict[str, str | None] = {}

    def plan(self, targets: Collection[str]) -> RoundPlan:
        targets = [uid for uid in targets if uid in self._graph.tables]
        while True:
            pulled_by = self.closure(targets)
            moving = self._graph.in_order(pulled_by)
            whole = self._cut(moving)
            cut = self._first_step(moving, whole)
            blocked = {table.uid: why for table in moving if (why := self._blockage(table.uid, pulled_by, cut))}
            if not blocked:
                break
            self._still |= blocked
        latest, watermarked = self._known.latest, self._holds.watermarked
        return RoundPlan(
            cut=cut,
            units=tuple(dict.fromkeys(self._graph.unit(table.uid) for table in moving)),
            pulled_by={uid: target for uid, target in pulled_by.items() if uid != target},
            waiting={uid: why for uid in targets if (why := self._why_still(uid))},
            withheld={s: group for s, group in watermarked.items() if s in whole and whole[s] < latest.get(s, -1)},
            whole=whole,
        )

    def _why_still(self, uid: str) -> str | None:
        if uid not in self._still:
            self._still[uid] = self._holds.of(uid)
        return self._still[uid]

    def closure(self, targets: Iterable[str]) -> dict[str, str]:
        """The tables that can move, each with the target that pulls it."""
        found = {uid: uid for uid in targets if uid in self._graph.tables and not self._why_still(uid)}
        pending = list(found)
        while pending:
            uid = pending.pop()
            for other in pulled(self._world, uid, self._known.unfit, pulls_all=self._pulls_all):
                if other not in found and not self._why_still(other):
                    found[other] = found[uid]
                    pending.append(other)
        return found

    def _committed(self, moving: Iterable[StreamTable]) -> list[Cut]:
        cuts = (cut for t in moving for cut in (t.frontier and t.frontier.cut, self._known.queued.get(t.uid)))
        return [cut for cut in cuts if cut]

    def _cut(self, moving: Collection[StreamTable]) -> dict[str, int]:
        known, fixed, committed = self._known, self._holds.fixed, self._committed(moving)
        sources = set().union(*(self._graph.base_sources(table.uid) for table in moving)) & known.latest.keys()
        # A cut, or a version that was released, may be newer than the last look at its source.
        ahead = [known.latest, known.wanted, fixed, *committed]
        latest = {source: max(cut.get(source, -1) for cut in ahead) for source in sources}
        loaded = self._loaded(moving)
        wanted = {source: version for source, version in known.wanted.items() if source not in loaded}
        return choose_cut({**known.latest, **wanted, **fixed}, committed, latest)

    def _loaded(self, moving: Collection[StreamTable]) -> set[str]:
        """The sources of which a table has yet to read what was loaded behind a gate. That is taken whole."""
        return {
            source
            for source, time in self._holds.ungated_at.items()
            for table in moving
            if source in self._graph.base_sources(table.uid) and (table.fresh_at is None or table.fresh_at < time)
        }

    def _first_step(self, moving: Collection[StreamTable], cut: dict[str, int]) -> dict[str, int]:
        limit = min(filter(None, (step_bytes(self._world, table) for table in moving)), default=0)
        if not limit or (step := self._known.step) is None:
            return cut
        committed, stepped = self._committed(moving), dict(cut)
        # Between the versions that were released, a source may not be whole.
        for source in cut.keys() - self._holds.fixed.keys() - self._loaded(moving):
            after = max((each[source] for each in committed if source in each), default=cut[source])
            if after < cut[source]:
                stepped[source] = step(source, after, cut[source], limit)
        return stepped

    def _blockage(self, uid: str, moving: Collection[str], cut: Cut) -> str | None:
        """Why a table cannot go to the cut, for want of another that stays behind."""
        graph, needed = self._graph, self._world.mates(uid)
        needed += [p.uid for p in graph.parents(uid) if not p.is_populated or p.uid in self._known.unfit]
        for arm, sources in arms_of(self._world, uid).items():
            if arm not in moving and not self._holds_cut(graph.tables[arm], {s: cut.get(s) for s in sources}, moving):
                needed.append(arm)
        stayer = next(iter(graph.in_order(other for other in needed if other not in moving)), None)
        if stayer is None:
            return None
        return f"it waits for {stayer.name}, which cannot move: {self._why_still(stayer.uid) or 'it is not due'}"

    def _holds_cut(self, arm: StreamTable, cut: Mapping[str, int | None], moving: Collection[str]) -> bool:
        """A table above it also moves with the clock or a new query, which shows in no cut."""
        if (frontier := arm.frontier) is None or any(frontier.cut.get(s) != version for s, version in cut.items()):
            return False
        if any(p.version > frontier.inputs.get(p.delta_id or "", -1) for p in self._graph.parents(arm.uid)):
            return False
        return not any(above.binding.moves_alone for above in self._graph.ancestors(arm.uid) if above.uid in moving)
