"""What keeps a table where it is, or keeps it from the latest versions of its sources."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import networkx as nx

from streamer.catalog.controls import Gate, Watermark, WatermarkGroup
from streamer.catalog.records import LOADING, StreamTable
from streamer.catalog.world import World


@dataclass(frozen=True)
class Manner:
    """How much a refresh may override."""

    named: Collection[str] = ()
    """The tables that a user has asked for. They move even if they are frozen, or their database is off."""
    forced: Collection[str] = ()
    """Those that move even if they are suspended, or their fuse has blown."""
    is_patient: bool = False
    """Whether a table that has failed is left until its next try."""
    pulls_all: bool = False
    ignores_gates: bool = False


SCHEDULED = Manner(is_patient=True)


def rebuild_wait(reason: str) -> str:
    return f"it waits for approval of a rebuild, since {reason}"


def forced(world: World, mates: Collection[str], redefined: Collection[str]) -> set[str]:
    """Those that go with a fuse's reset or a new query. Only a new query in its own unit moves a suspended table."""
    own = {uid for each in redefined for uid in world.graph.unit(each)}
    return {uid for uid in mates if uid in own or not world.graph.tables[uid].suspension}


def lag_of(marks: Collection[Watermark]) -> float:
    times = [mark.watermark for mark in marks]
    return (max(times) - min(times)).total_seconds() if times else 0


def is_aligned(group: WatermarkGroup, marks: Collection[Watermark]) -> bool:
    return len(marks) == len(group.sources) and lag_of(marks) <= group.tolerance_secs


def aligned(world: World, groups: Sequence[WatermarkGroup]) -> list[WatermarkGroup]:
    """Each at its watermarks' versions, if those agree. Groups that share a source move only all together."""
    places = {group.name: [source.location for source in group.sources] for group in groups}
    links: nx.Graph[str] = nx.Graph((own[0], place) for own in places.values() for place in own)
    apart = [places[group.name][0] for group in groups if not is_aligned(group, world.watermarks(group))]
    held = set().union(*(nx.node_connected_component(links, place) for place in apart))
    return [
        group if places[group.name][0] in held else group.model_copy(update={"aligned_cut": cut})
        for group in groups
        for cut in [{mark.source.delta_id: mark.version for mark in world.watermarks(group)}]
    ]


def stuck(world: World, group: WatermarkGroup, now: datetime) -> list[str]:
    """The sources of a group whose watermarks have not been advanced in time."""
    timeout, advanced = world.settings().watermark_holdback_timeout, {}
    for mark in world.watermarks(group):
        advanced[mark.source.location] = mark.updated_at
    waits = {source.title: now - advanced.get(source.location, group.created_at) for source in group.sources}
    return [title for title, wait in waits.items() if timeout and wait.total_seconds() > timeout]


class Holds:
    """`closed` says why no table below a base source can move. `fixed` has the only version of one that is read.

    `now` must be from before the sources were looked at. A gate that was opened since may have had more loaded.
    """

    def __init__(self, world: World, now: datetime, manner: Manner) -> None:
        self._world = world
        self._now = now
        self._manner = manner
        self.closed: dict[str, str] = {}
        self.fixed: dict[str, int] = {}
        self.watermarked: dict[str, str] = {}
        """The group by which a source's version is fixed."""
        self.ungated_at: dict[str, datetime] = {}
        for source in (source for source in world.sources if source.delta_id):
            if source.progress.snapshots.is_loading or source.released is None:
                self.closed[source.delta_id or ""] = f"it waits for {source.name}, since {source.held or LOADING}"
            elif source.is_left_behind:
                self.closed[source.delta_id or ""] = f"it waits for {source.name}, which lacks some source transactions"
            else:
                self.fixed[source.delta_id or ""] = source.released
        if not manner.ignores_gates:
            self._add_controls()

    def of(self, uid: str) -> str | None:
        """Why a table cannot move, if it cannot. Those of a cycle or of a refresh group wait for each other."""
        graph = self._world.graph
        if why := self._own(graph.tables[uid]):
            return why
        for mate in (graph.tables[other] for other in self._world.mates(uid)):
            if mate.uid != uid and (why := self._own(mate)):
                return f"it goes with {mate.name}, which cannot move: {why}"
        return None

    def on_sources(self, uid: str) -> str | None:
        bases = self._world.graph.base_sources(uid)
        return next((why for source, why in self.closed.items() if source in bases), None)

    def stoppage(self, table: StreamTable) -> str | None:
        """What holds a table until someone changes that."""
        manner, settings = self._manner, self._world.settings(table.database)
        if table.uid not in manner.forced:
            if table.blown_at:
                return f"its fuse has blown: {table.blow_reason}"
            if table.suspension:
                return f"it is suspended: {table.suspension}"
        if table.uid not in manner.named:
            if table.rebuild_reason:
                return rebuild_wait(table.rebuild_reason)
            if table.definition.options.tier == "frozen" and settings.tiered_scheduling:
                return "it is frozen"
            if not settings.enabled:
                return f"the database {table.database} is not enabled"
        return None

    def _own(self, table: StreamTable) -> str | None:
        if why := self.stoppage(table):
            return why
        if self._manner.is_patient and table.retry_at and table.retry_at > self._now:
            return "its changes are over its fuse's ceiling" if table.strikes else "its last refresh failed"
        for source, version in table.frontier.cut.items() if table.frontier and self.watermarked else ():
            if source in self.watermarked and version > self.fixed[source]:
                return f"it waits for the watermarks of {self.watermarked[source]}, which it is ahead of"
        return self.on_sources(table.uid)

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
