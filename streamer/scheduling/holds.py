"""What keeps a table where it is, or keeps it from the latest versions of its sources."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime

import networkx as nx

from streamer.catalog.controls import Gate, Watermark, WatermarkGroup
from streamer.catalog.records import LOADING, StreamTable
from streamer.catalog.world import World
from streamer.scheduling.request import CATCH_UP, RefreshRequest

# A busy topic is never read to its very end.
_BACKLOG = 0.01


def rebuild_wait(reason: str) -> str:
    return f"it waits for approval of a rebuild, since {reason}"


def lag_of(marks: Collection[Watermark]) -> float:
    times = [mark.watermark for mark in marks]
    return (max(times) - min(times)).total_seconds() if times else 0


def is_aligned(group: WatermarkGroup, marks: Collection[Watermark]) -> bool:
    return len(marks) == len(group.sources) and lag_of(marks) <= group.tolerance_secs


def aligned(world: World, groups: Sequence[WatermarkGroup]) -> list[WatermarkGroup]:
    """Each at its watermarks' versions, if those agree. Groups that share a source move only all together."""
    places = {group.name: [source.location for source in group.sources] for group in groups}
    links: nx.Graph[str] = nx.Graph((linked[0], place) for linked in places.values() for place in linked)
    apart = [places[group.name][0] for group in groups if not is_aligned(group, world.watermarks(group))]
    held = set().union(*(nx.node_connected_component(links, place) for place in apart))
    return [
        group if places[group.name][0] in held else group.model_copy(update={"aligned_cut": cut})
        for group in groups
        for cut in [{mark.source.delta_id: mark.version for mark in world.watermarks(group)}]
    ]


def stuck(world: World, group: WatermarkGroup, now: datetime) -> list[str]:
    """The sources of a group whose watermarks have not been advanced in time."""
    timeout = world.settings().watermark_holdback_timeout
    advanced = {mark.source.location: mark.updated_at for mark in world.watermarks(group)}
    waits = {source.title: now - advanced.get(source.location, group.created_at) for source in group.sources}
    return [title for title, wait in waits.items() if timeout and wait.total_seconds() > timeout]


class Holds:
    """Says why a table cannot move, for a request that has these `targets`.

    `closed` says why no table below a base source can move. `fixed` has the only version of a source that may be read.
    `now` must be from before the sources were looked at. A gate that was opened since may have had more loaded.
    """

    def __init__(
        self, world: World, now: datetime, request: RefreshRequest = CATCH_UP, targets: Collection[str] = ()
    ) -> None:
        self._world = world
        self._now = now
        self._waits_for_retries = request.is_scheduled
        mates = {mate for uid in targets if uid in world.graph.tables for mate in world.mates(uid)}
        # A table that a user names moves even if it is frozen, or its database is off.
        self._named = mates if request.is_by_user else set()
        # A reset or a new query moves a table whose fuse has blown. Only its own new query moves a suspended one.
        redefined = world.graph.unit(request.draft.uid) if request.draft and mates else ()
        forced = mates if request.fuse or request.draft else set()
        self._forced = {uid for uid in forced if uid in redefined or not world.graph.tables[uid].suspension}
        self.closed: dict[str, str] = {}
        self.fixed: dict[str, int] = {}
        self.watermarked: dict[str, str] = {}
        """The group by which a source's version is fixed."""
        self.ungated_at: dict[str, datetime] = {}
        for id, source in ((source.delta_id, source) for source in world.sources if source.delta_id):
            if source.progress.snapshots.is_loading or source.released is None:
                self.closed[id] = f"it waits for {source.name}, since {source.held or LOADING}"
            elif source.is_left_behind:
                self.closed[id] = f"it waits for {source.name}, which lacks some source transactions"
            else:
                self.fixed[id] = source.released
        if not request.ignore_gates:
            self._add_controls()

    def of(self, uid: str) -> str | None:
        """Why a table cannot move, if it cannot. Those of a cycle or of a refresh group wait for each other."""
        graph = self._world.graph
        if why := self._on_table(graph.tables[uid]):
            return why
        for mate in (graph.tables[other] for other in self._world.mates(uid)):
            if mate.uid != uid and (why := self._on_table(mate)):
                return f"it goes with {mate.name}, which cannot move: {why}"
        return None

    def on_sources(self, uid: str) -> str | None:
        bases = self._world.graph.base_sources(uid)
        return next((why for source, why in self.closed.items() if source in bases), None)

    def stoppage(self, table: StreamTable) -> str | None:
        """What holds a table until someone changes that."""
        settings = self._world.settings(table.database)
        if table.uid not in self._forced:
            if table.blown_at:
                return f"its fuse has blown: {table.blow_reason}"
            if table.suspension:
                return f"it is suspended: {table.suspension}"
        if table.uid not in self._named:
            if table.rebuild_reason:
                return rebuild_wait(table.rebuild_reason)
            if table.definition.options.tier == "frozen" and settings.tiered_scheduling:
                return "it is frozen"
            if not settings.enabled:
                return f"the database {table.database} is not enabled"
        return None

    def _on_table(self, table: StreamTable) -> str | None:
        if why := self.stoppage(table):
            return why
        if self._waits_for_retries and table.retry_at and table.retry_at > self._now:
            return "its changes are over its fuse's ceiling" if table.strikes else "its last refresh failed"
        for source, version in table.frontier.cut.items() if table.frontier and self.watermarked else ():
            if source in self.watermarked and version > self.fixed[source]:
                return f"it waits for the watermarks of {self.watermarked[source]}, which it is ahead of"
        return self.on_sources(table.uid) or self._on_first_load(table)

    def _on_first_load(self, table: StreamTable) -> str | None:
        """What it makes immutable stays so. It must not come from a mirror that is still far behind its topic."""
        if table.definition.options.immutable_where and not table.is_populated:
            bases = self._world.graph.base_sources(table.uid)
            for source in (source for source in self._world.sources if source.delta_id in bases):
                if (source.lag or 0) > _BACKLOG * source.progress.events:
                    return f"its first load waits for {source.name} to read its backlog"
        return None

    def _add_controls(self) -> None:
        world = self._world
        for gate in world.all(Gate):
            for id in world.graph.sources_at(gate.location):
                if gate.ungated_at is None or gate.ungated_at > self._now:
                    self.closed[id] = f"it waits for {gate.name}, which is gated"
                else:
                    self.ungated_at[id] = gate.ungated_at
        for group in world.all(WatermarkGroup):
            late = stuck(world, group, self._now)
            ids = {id for source in group.sources for id in world.graph.sources_at(source.location)}
            # The tables of a source that was made anew must run to learn of that. Then they are held by the new one.
            for id in ids.difference(*(mark.replaces for mark in world.watermarks(group))):
                if late:
                    self.closed[id] = f"it waits for {late[0]}, whose watermark is stuck"
                elif id not in group.aligned_cut:
                    self.closed[id] = f"it waits for the watermarks of {group.name} to align"
                else:
                    self.fixed[id] = min(group.aligned_cut[id], self.fixed.get(id, group.aligned_cut[id]))
                    self.watermarked[id] = group.name
