"""Which table reads which: as rows, as a tree, and for Mermaid and Graphviz."""

from __future__ import annotations

import re
from collections.abc import Iterator

from streamer.catalog.graph import Graph
from streamer.catalog.records import Dependency, StreamTable
from streamer.catalog.world import World
from streamer.models import NodeKind, TableSource, TreeLine
from streamer.monitoring.statuses import status_of

_FILLS = {"ACTIVE": "#cfe8ff", "ERROR": "#ffb3b3", "SUSPENDED": "#ffd9a0"}


def dependencies(world: World) -> list[TableSource]:
    return [
        TableSource(
            stream_table=table.name,
            source_table=parent.name if (parent := world.graph.stream_table(source)) else source.title,
            source_type=_kind(world, source),
            version=table.frontier.inputs.get(source.delta_id) if table.frontier else None,
        )
        for table in _by_name(world.graph)
        for source in table.binding.dependencies
    ]


def tree(world: World) -> list[TreeLine]:
    """Each table that nothing reads, with what it reads below it. A table that comes again is not opened again."""
    graph, opened, lines = world.graph, set[str](), list[TreeLine]()
    for root in sorted(_by_name(graph), key=lambda table: bool(graph.children(table.uid))):
        # A long chain would be too deep for recursion.
        pending: list[tuple[StreamTable | Dependency, str, str, int]] = (
            [] if root.uid in opened else [(root, "", "", 0)]
        )
        while pending:
            node, branch, indent, depth = pending.pop()
            if isinstance(node, Dependency):
                fields = {"node": node.title, "node_type": _kind(world, node), "status": None, "refresh_mode": None}
                lines.append(
                    TreeLine.model_validate(fields | {"tree_line": f"{branch}{node.title} [src]", "depth": depth})
                )
                continue
            read = () if node.uid in opened else node.binding.dependencies
            text = f"{branch}{node.name}{' (as above)' if node.uid in opened else ''}"
            state = {"status": status_of(node), "refresh_mode": node.definition.refresh_mode}
            lines.append(TreeLine(tree_line=text, node=node.name, node_type="stream_table", depth=depth, **state))
            opened.add(node.uid)
            for number, source in enumerate(reversed(read)):
                fork, line = ("├── ", "│   ") if number else ("└── ", "    ")
                pending.append((graph.stream_table(source) or source, indent + fork, indent + line, depth + 1))
    return lines


def mermaid(graph: Graph) -> str:
    def label(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9 ./]", lambda found: f"#{ord(found[0])};", text)

    nodes = (
        f'  {id}["{label(name)}"]:::{state}' if state else f'  {id}[("{label(name)}")]'
        for id, name, state in _nodes(graph)
    )
    styles = (f"  classDef {state} fill:{fill},color:#000" for state, fill in _FILLS.items())
    return "\n".join(["graph LR", *nodes, *(f"  {a} --> {b}" for a, b in _edges(graph)), *styles])


def dot(graph: Graph) -> str:
    def label(text: str) -> str:
        # Graphviz reads entities and backslashes in a label.
        shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
        return shown.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"')

    def style(state: str | None) -> str:
        return f'shape=box, style=filled, fillcolor="{_FILLS[state]}"' if state else "shape=cylinder"

    nodes = (f'  {id} [label="{label(name)}", {style(state)}];' for id, name, state in _nodes(graph))
    return "\n".join(
        ["digraph streamer {", "  rankdir=LR;", *nodes, *(f"  {a} -> {b};" for a, b in _edges(graph)), "}"]
    )


def _nodes(graph: Graph) -> Iterator[tuple[str, str, str | None]]:
    for key, id in _ids(graph).items():
        table = graph.tables.get(key)
        yield (id, table.name, status_of(table)) if table else (id, graph.sources[key].title, None)


def _edges(graph: Graph) -> Iterator[tuple[str, str]]:
    ids = _ids(graph)
    for table in _by_name(graph):
        for source in table.binding.dependencies:
            yield ids[parent.uid if (parent := graph.stream_table(source)) else source.delta_id], ids[table.uid]


def _ids(graph: Graph) -> dict[str, str]:
    """A plain id for each node, so that names need escaping only in labels."""
    keys = [*sorted(graph.sources, key=lambda id: graph.sources[id].title), *(table.uid for table in _by_name(graph))]
    return {key: f"n{number}" for number, key in enumerate(keys)}


def _by_name(graph: Graph) -> list[StreamTable]:
    return sorted(graph.tables.values(), key=lambda table: table.name)


def _kind(world: World, source: Dependency) -> NodeKind:
    if world.graph.stream_table(source):
        return "stream_table"
    return "mirror" if any(mirror.location == source.location for mirror in world.sources) else "delta_table"
