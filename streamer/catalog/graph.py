"""Which table reads which."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import networkx as nx

from streamer.catalog.records import Dependency, StreamTable
from streamer.errors import DefinitionError

Unit = tuple[str, ...]
"""Tables that are refreshed as one: those of a cycle, or else a single table."""


@dataclass(frozen=True)
class Component:
    """A connected part of the graph: one pipeline."""

    tables: tuple[StreamTable, ...]
    sources: tuple[Dependency, ...]


class Graph:
    """The dependency graph. A node is a stream table's uid or a source's Delta id. Lists of tables are upstream first.

    `linked` holds sets of sources whose versions belong together, so that a table must treat each set as one source.
    """

    def __init__(self, tables: Iterable[StreamTable], linked: Iterable[Collection[str]] = ()) -> None:
        self.tables = {table.uid: table for table in tables}
        self.linked = frozenset(map(frozenset, linked))
        self.sources: dict[str, Dependency] = {}
        self._places = {place: t.uid for t in self.tables.values() for place in (t.delta_id, t.location)}
        self._edges: nx.DiGraph[str] = nx.DiGraph()
        for table in self.tables.values():
            self._edges.add_node(table.uid)
            for dependency in table.binding.dependencies:
                parent = self.stream_table(dependency)
                self._edges.add_edge(parent.uid if parent else dependency.delta_id, table.uid)
                if parent is None:
                    self.sources[dependency.delta_id] = dependency
        condensed = nx.condensation(self._edges)
        nodes = (tuple(sorted(condensed.nodes[number]["members"])) for number in nx.topological_sort(condensed))
        self.units: list[Unit] = [unit for unit in nodes if unit[0] in self.tables]
        self._units = {uid: unit for unit in self.units for uid in unit}
        self._ranks = {uid: rank for rank, uid in enumerate(self._units)}
        self._inputs: dict[str, tuple[str, ...]] = {}
        self._bases: dict[str, set[str]] = {source: {source} for source in self.sources}
        # A table that reads nothing may still move, with the clock or a new query.
        self._roots = dict(self._bases)
        for unit in self.units:
            inputs = tuple({node: None for uid in unit for node in self._edges.predecessors(uid) if node not in unit})
            self._inputs |= dict.fromkeys(unit, inputs)
            self._bases |= dict.fromkeys(unit, set().union(*(self._bases[node] for node in inputs)))
            self._roots |= dict.fromkeys(unit, set().union(*(self._roots[node] for node in inputs)) or {unit[0]})
        links: nx.Graph[str] = nx.Graph((min(group), source) for group in self.linked for source in group)
        self._leaders = {source: min(group) for group in nx.connected_components(links) for source in group}
        self._arms: dict[tuple[str, ...], dict[str, set[str]]] = {}

    def stream_table(self, dependency: Dependency) -> StreamTable | None:
        """The stream table that a dependency is. One whose folder was lost comes back under a new id."""
        uid = self._places.get(dependency.delta_id) or self._places.get(dependency.location)
        return self.tables[uid] if uid else None

    def with_tables(self, tables: Collection[StreamTable]) -> Graph:
        """With these tables added, or in the place of their older records."""
        merged = self.tables | {table.uid: table for table in tables}
        if any(_place(table) != (old and _place(old)) for table in tables for old in [self.tables.get(table.uid)]):
            return Graph(merged.values(), self.linked)
        twin = copy.copy(self)
        twin.tables = merged
        return twin

    def in_order(self, uids: Iterable[str]) -> list[StreamTable]:
        return [self.tables[uid] for uid in sorted(self.tables.keys() & uids, key=self._ranks.__getitem__)]

    def by_name(self) -> list[StreamTable]:
        return sorted(self.tables.values(), key=lambda table: table.name)

    def unit(self, uid: str) -> Unit:
        return self._units[uid]

    def is_on_cycle(self, uid: str) -> bool:
        return len(self._units[uid]) > 1 or self._edges.has_edge(uid, uid)

    def cycle_through(self, uid: str) -> list[str]:
        """The names along a shortest way from a table on a cycle back to it."""
        ways = (nx.shortest_path(self._edges, uid, n) for n in self._edges.predecessors(uid) if n in self._units[uid])
        return [self.tables[node].name for node in min(ways, key=len)]

    def inputs(self, uid: str) -> tuple[str, ...]:
        """The tables and the base sources that a table's unit reads from outside itself."""
        return self._inputs[uid]

    def parents(self, uid: str) -> list[StreamTable]:
        return [self.tables[node] for node in self._inputs[uid] if node in self.tables]

    def children(self, uid: str) -> list[StreamTable]:
        return self.in_order(self._edges.successors(uid))

    def ancestors(self, uid: str) -> list[StreamTable]:
        return self.in_order(nx.ancestors(self._edges, uid))

    def descendants(self, node: str) -> list[StreamTable]:
        return self.in_order(nx.descendants(self._edges, node))

    def sources_at(self, location: str) -> list[str]:
        """Their ids. There are several if a table was made anew there and not all of its readers have noticed."""
        return [id for id, source in self.sources.items() if source.location == location]

    def base_sources(self, uid: str) -> set[str]:
        return self._bases[uid]

    def arms(self, inputs: tuple[str, ...]) -> Mapping[str, set[str]]:
        """The tables that must hold one cut for these inputs to be read together, each with the sources that count.

        They are the arms of a diamond: downstream of a source that reaches two of the inputs.
        """
        if len(inputs) < 2:
            return {}
        if inputs not in self._arms:
            leader = self._leaders.get
            routes = Counter(one for node in inputs for one in {leader(s, s) for s in self._roots[node]})
            met_twice = {s for node in inputs for s in self._roots[node] if routes[leader(s, s)] > 1}
            above = {*inputs}.union(*(nx.ancestors(self._edges, node) for node in inputs if met_twice))
            self._arms[inputs] = {
                uid: self._bases[uid] & met_twice for uid in above & self.tables.keys() if self._roots[uid] & met_twice
            }
        return self._arms[inputs]

    def components(self) -> list[Component]:
        return [
            Component(tuple(self.in_order(nodes)), tuple(self.sources[n] for n in sorted(nodes) if n in self.sources))
            for nodes in nx.weakly_connected_components(self._edges)
        ]


def cycle_error(names: list[str], hint: str = "Break it at one of these, or set allow_circular.") -> DefinitionError:
    path = " -> ".join([*names, names[0]])
    return DefinitionError("CYCLE", f"A stream table cannot read itself: {path}.", hint)


def _place(table: StreamTable) -> object:
    return table.delta_id, table.location, table.binding.dependencies
