"""Which table reads which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import networkx as nx

from streamer import schedule
from streamer.catalog.records import Dependency, StreamTable
from streamer.errors import DefinitionError


@dataclass(frozen=True)
class Component:
    """A connected part of the graph: one pipeline."""

    tables: tuple[StreamTable, ...]
    sources: tuple[Dependency, ...]


class Graph:
    """Stream tables go by their uids, and base sources by their Delta ids. Lists of tables are upstream first."""

    def __init__(self, tables: Iterable[StreamTable]) -> None:
        self.tables = {table.uid: table for table in tables}
        self._places = {place: table for table in self.tables.values() for place in (table.delta_id, table.location)}
        self.sources: dict[str, Dependency] = {}
        self._edges: nx.DiGraph[str] = nx.DiGraph()
        for table in self.tables.values():
            self._edges.add_node(table.uid)
            for dependency in table.binding.dependencies:
                parent = self.stream_table(dependency)
                self._edges.add_edge(parent.uid if parent else dependency.delta_id, table.uid)
                if parent is None:
                    self.sources[dependency.delta_id] = dependency
        if not nx.is_directed_acyclic_graph(self._edges):
            raise cycle_error([self.tables[edge[0]].name for edge in nx.find_cycle(self._edges)])
        self._order = [node for node in nx.topological_sort(self._edges) if node in self.tables]
        self._bases: dict[str, set[str]] = {source: {source} for source in self.sources}
        for uid in self._order:
            self._bases[uid] = set().union(*(self._bases[parent] for parent in self._edges.predecessors(uid)))

    def stream_table(self, dependency: Dependency) -> StreamTable | None:
        """The stream table that a dependency is. One whose folder was lost comes back under a new id."""
        return self._places.get(dependency.delta_id) or self._places.get(dependency.location)

    def with_table(self, table: StreamTable) -> Graph:
        return Graph({**self.tables, table.uid: table}.values())

    def in_order(self, uids: Collection[str]) -> list[StreamTable]:
        return [self.tables[uid] for uid in self._order if uid in uids]

    def children(self, uid: str) -> list[StreamTable]:
        return self.in_order(set(self._edges.successors(uid)))

    def ancestors(self, uid: str) -> list[StreamTable]:
        return self.in_order(nx.ancestors(self._edges, uid))

    def descendants(self, uid: str) -> list[StreamTable]:
        return self.in_order(nx.descendants(self._edges, uid))

    def base_sources(self, uid: str) -> set[str]:
        return self._bases[uid]

    def pulled(self, uid: str, unfit: Collection[str] = (), groups: Mapping[str, str] | None = None) -> set[str]:
        """The ancestors that must go to the same cut before this table does.

        They are the parents that are `calculated` or `unfit` to be read, and every ancestor of a source that
        reaches the table by two inputs, so that it never sees two versions of one source. The rest keep their
        own schedules. Sources that are in one of the `groups` count as one.
        """

        def bases(node: str) -> set[str]:
            return {groups.get(source, source) for source in self._bases[node]} if groups else self._bases[node]

        found: set[str] = set()
        pending = [uid]
        while pending:
            inputs = list(self._edges.predecessors(table := pending.pop()))
            routes = Counter(source for parent in inputs for source in bases(parent))
            met_twice = {source for source, count in routes.items() if count > 1}
            needed = {a.uid for a in self.ancestors(table) if bases(a.uid) & met_twice} if met_twice else set()
            for parent in self.in_order(inputs):
                if parent.uid in unfit or parent.definition.schedule == schedule.CALCULATED:
                    needed.add(parent.uid)
            pending += needed - found
            found |= needed
        return found

    def intervals(self) -> dict[str, int]:
        """Each table's schedule in seconds. A calculated one takes the tightest of the tables that read it."""
        found: dict[str, int] = {}
        for uid in reversed(self._order):
            below = min((found[child] for child in self._edges.successors(uid)), default=schedule.DEFAULT_SECONDS)
            found[uid] = schedule.seconds(self.tables[uid].definition.schedule) or below
        return found

    def components(self) -> list[Component]:
        return [
            Component(tuple(self.in_order(nodes)), tuple(self.sources[n] for n in sorted(nodes) if n in self.sources))
            for nodes in nx.weakly_connected_components(self._edges)
        ]


def cycle_error(names: list[str]) -> DefinitionError:
    path = " -> ".join([*names, names[0]])
    return DefinitionError("CYCLE", f"A stream table cannot read itself: {path}.", "Break the cycle at one of these.")
