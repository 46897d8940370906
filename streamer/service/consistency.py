"""Reading what one has written, and several tables at one cut."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone

from pyspark.sql import DataFrame

from streamer.catalog.controls import WatermarkGroup
from streamer.catalog.graph import Graph
from streamer.catalog.records import StreamTable
from streamer.catalog.world import World
from streamer.checkpoints.delta import read_table
from streamer.checkpoints.frontier import Cut, Frontier
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.monitoring.statuses import statuses
from streamer.queries.resolution import without_helpers
from streamer.refresh.decision import has_lost_input
from streamer.refresh.refresher import Refresher
from streamer.refresh.rounds import Pin
from streamer.scheduling.agenda import is_current
from streamer.scheduling.holds import Holds
from streamer.scheduling.request import RefreshRequest
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

_LOOK_SECONDS = 0.5

Latest = tuple[str, int] | None
"""A Delta table's id and version, if there is one."""


class ConsistentReads:
    """Refreshes tables where a reader or a writer must see them up to date. No refresh may hold up its `workspace`."""

    def __init__(self, refresher: Refresher, workspace: Workspace) -> None:
        self._refresher = refresher
        self._workspace = workspace
        self._catalog = workspace.catalog

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Afterwards, each IMMEDIATE table shows what its sources were given meanwhile."""
        graph = self._catalog.world().graph
        tables = [table for table in graph.tables.values() if table.is_immediate]
        before = self._heads(graph, tables)
        yield
        after = self._heads(graph, tables)
        moved = {source for source in after if after[source] != before[source]}
        if uids := [table.uid for table in tables if graph.base_sources(table.uid) & moved]:
            outcomes = self._refresher.refresh(uids, RefreshRequest("IMMEDIATE", "a write", pulls_all=True)).outcomes
            for uid, outcome in ((uid, outcomes[uid]) for uid in uids if uid in outcomes):
                if isinstance(outcome, StreamerError):
                    message = f"The write was committed, but an IMMEDIATE table does not show it: {outcome.message}"
                    raise RefreshError(outcome.code, message, outcome.hint) from outcome
                if not _holds(outcome.frontier, [after[source] for source in graph.base_sources(uid)]):
                    logger.warning("%s does not show the write so far: %s.", outcome.name, self._why_behind(outcome))

    def wait_for(self, table: StreamTable, timeout: float | None) -> RefreshResult:
        start, goal = time.monotonic(), self._heads(self._catalog.world().graph, [table]).values()
        if table.frontier and _holds(table.frontier, goal) and not self._was_overwritten(table):
            return RefreshResult(name=table.name, action="NO_DATA", frontier=table.frontier)
        while True:
            table = self._catalog.table(table.name)
            request = RefreshRequest("IMMEDIATE", "wait_for", pulls_all=True)
            outcome = self._refresher.refresh([table.uid], request).outcomes[table.uid]
            if isinstance(outcome, StreamerError):
                raise outcome
            # A source may have been replaced since the goal was set.
            if _holds(outcome.frontier, [head for head in goal if head and head[0] in outcome.frontier.cut]) and (
                _holds(outcome.frontier, goal) or not outcome.reason or outcome.action != "NO_DATA"
            ):
                return outcome
            self._check_can_move(table, dict(filter(None, goal)))
            if timeout is not None and time.monotonic() - start >= timeout:
                message = f"{table.name} did not catch up in {timeout:g} s: {self._why_behind(outcome)}."
                raise RefreshError("WAIT_TIMEOUT", message, f"See `streamer status {table.name}`.")
            time.sleep(_LOOK_SECONDS)

    def read(self, tables: Sequence[StreamTable], *, refresh: bool) -> list[DataFrame]:
        pins, spark, home = self._pins(tables, refresh=refresh), self._workspace.spark, self._workspace.home
        return [without_helpers(read_table(spark, home.resolved(t.location), pins[t.uid].version)) for t in tables]

    def shown_versions(self, uid: str) -> dict[str, int]:
        """For the members of a table's refresh group, the versions of the last cut that all of them reached."""
        world = self._catalog.world()
        if (group := world.refresh_groups.get(uid)) is None:
            return {}
        tables, known = world.graph.in_order(group.members), self._catalog.group_cut(group.name)
        with self._workspace.working():
            heads = Heads(self._workspace)
            found = {
                table.uid: self._same_rows(table, *known[table.uid], heads) for table in tables if table.uid in known
            }
        if len(versions := {uid: each for uid, each in found.items() if each is not None}) == len(tables):
            return versions
        is_populated = all(table.is_populated for table in tables)
        return {uid: pin.version for uid, pin in self._pins(tables, refresh=True).items()} if is_populated else {}

    def _same_rows(self, table: StreamTable, delta_id: str, version: int, heads: Heads) -> int | None:
        """The latest version if it has the same rows, since Delta travels back only so far."""
        head = heads.find(table.location)
        if head is None or head.id != delta_id or head.version < version:
            return None
        return head.version if heads.version(table.location).changes(version).is_empty else version

    def _pins(self, tables: Sequence[StreamTable], *, refresh: bool) -> dict[str, Pin]:
        with self._workspace.working():
            heads, storage = Heads(self._workspace), self._refresher.storage
            found = {table.uid: storage.state(table, table.location, heads) for table in tables}
        pins = {uid: Pin(o.head.version, o.frontier, o.head.id) for uid, o in found.items() if o.head and o.frontier}
        why = _disagreement(world := self._catalog.world(), tables, pins)
        if why and refresh:
            request = RefreshRequest("IMMEDIATE", "read_consistent", pulls_all=True)
            report = self._refresher.refresh([table.uid for table in tables], request)
            for failure in (each for each in report.outcomes.values() if isinstance(each, StreamerError)):
                raise failure
            why = _disagreement(world, tables, pins := pins | report.pins)
        if why:
            hint = "See `streamer status`. A refresh group keeps tables at one cut."
            raise RefreshError("NO_COMMON_CUT", f"The tables do not hold one cut: {why}.", hint)
        return {table.uid: pins[table.uid] for table in tables}

    def _heads(self, graph: Graph, tables: Sequence[StreamTable]) -> dict[str, Latest]:
        """What lies now where each base source of some tables did."""
        if not tables:
            return {}
        with self._workspace.working():
            heads, sources = Heads(self._workspace), set().union(*(graph.base_sources(table.uid) for table in tables))
            found = {source: heads.find(graph.sources[source].location) for source in sources}
            return {source: (head.id, head.version) if head else None for source, head in found.items()}

    def _was_overwritten(self, table: StreamTable) -> bool:
        """Whether a version that it, or a table above it, has read has come to be another commit."""
        graph = self._catalog.world().graph
        with self._workspace.working():
            return any(has_lost_input(each, Heads(self._workspace)) for each in [table, *graph.ancestors(table.uid)])

    def _check_can_move(self, table: StreamTable, goal: Cut) -> None:
        world = self._catalog.world()
        graph, holds = world.graph, Holds(world, datetime.now(timezone.utc))
        behind = [each for each in graph.ancestors(table.uid) if not is_current(graph, each, goal)]
        for each in [*behind, *graph.in_order(world.mates(table.uid))]:
            if why := holds.stoppage(each):
                message = f"{table.name} will not catch up, since {each.name} cannot move: {why}."
                raise RefreshError("TABLE_HELD", message, f"See `streamer status {each.name}`.")

    def _why_behind(self, result: RefreshResult) -> str:
        (status,) = statuses(self._catalog, self._workspace.home, result.name)
        return status.waiting_for or result.reason or "it is behind"


def _holds(frontier: Frontier, marks: Iterable[Latest]) -> bool:
    return frontier.is_populated and all(mark and frontier.cut.get(mark[0], -1) >= mark[1] for mark in marks)


def _disagreement(world: World, tables: Sequence[StreamTable], pins: dict[str, Pin]) -> str | None:
    """Sources that belong together, as mirrors of one database do, must be at their released versions in all."""
    seen: dict[str, tuple[int, str]] = {}
    for table in tables:
        if table.uid not in pins or not pins[table.uid].frontier.is_populated:
            return f"{table.name} is not populated"
        for source, version in pins[table.uid].frontier.cut.items():
            if (first := seen.setdefault(source, (version, table.name)))[0] != version:
                return f"{first[1]} and {table.name} hold different versions of one source"
    released = {source.delta_id: source.released for source in world.sources}
    released |= {s: v for group in world.all(WatermarkGroup) for s, v in group.aligned_cut.items()}
    for group in world.graph.linked:
        held = {source: seen[source] for source in group & seen.keys()}
        behind = [name for source, (version, name) in held.items() if version < (released.get(source) or 0)]
        if behind and len(held) > 1 and len({name for _, name in held.values()}) > 1:
            return f"{behind[0]} is behind in sources that belong together"
    return None
