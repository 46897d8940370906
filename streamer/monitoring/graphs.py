"""Which table reads which: as rows, as a tree, and for Mermaid and Graphviz."""

from __future__ import annotations

import re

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
        for table in world.graph.by_name()
        for source in table.binding.dependencies
    ]


def tree(world: World) -> list[TreeLine]:
    """Each table that nothing reads, with what it reads below it. A table that comes again is not opened again."""
    graph, opened, lines = world.graph, set[str](), list[TreeLine]()
    for root in sorted(graph.by_name(), key=lambda table: bool(graph.children(table.uid))):
        if root.uid in opened:
            continue
        # A long chain would be too deep for recursion.
        pending: list[tuple[StreamTable | Dependency, str, str, int]] = [(root, "", "", 0)]
        while pending:
            node, branch, indent, depth = pending.pop()
            if isinstance(node, Dependency):
                text, kind = f"{branch}{node.title} [src]", _kind(world, node)
                state: dict[str, str | None] = {"status": None, "refresh_mode": None}
                lines.append(TreeLine(tree_line=text, node=node.title, node_type=kind, depth=depth, **state))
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

    def shape(name: str, state: str | None) -> str:
        return f'["{label(name)}"]:::{state}' if state else f'[("{label(name)}")]'

    nodes, edges = _drawing(graph)
    lines = [f"  {id}{shape(name, state)}" for id, name, state in nodes]
    lines += [f"  {a} --> {b}" for a, b in edges]
    lines += [f"  classDef {state} fill:{fill},color:#000" for state, fill in _FILLS.items()]
    return "\n".join(["graph LR", *lines])


def dot(graph: Graph) -> str:
    def label(text: str) -> str:
        # Graphviz reads entities and backslashes in a label.
        shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
        return shown.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"')

    def style(state: str | None) -> str:
        return f'shape=box, style=filled, fillcolor="{_FILLS[state]}"' if state else "shape=cylinder"

    nodes, edges = _drawing(graph)
    lines = [f'  {id} [label="{label(name)}", {style(state)}];' for id, name, state in nodes]
    lines += [f"  {a} -> {b};" for a, b in edges]
    return "\n".join(["digraph streamer {", "  rankdir=LR;", *lines, "}"])


def _drawing(graph: Graph) -> tuple[list[tuple[str, str, str | None]], list[tuple[str, str]]]:
    """Each node's id, name and status, and the edges. Ids are plain, so that names need escaping only in labels."""
    sources, tables = sorted(graph.sources, key=lambda id: graph.sources[id].title), graph.by_name()
    ids = {key: f"n{number}" for number, key in enumerate([*sources, *(table.uid for table in tables)])}
    edges = [
        (ids[parent.uid if (parent := graph.stream_table(source)) else source.delta_id], ids[table.uid])
        for table in tables
        for source in table.binding.dependencies
    ]
    source_nodes = [(ids[id], graph.sources[id].title, None) for id in sources]
    return [*source_nodes, *((ids[table.uid], table.name, status_of(table)) for table in tables)], edges


def _kind(world: World, source: Dependency) -> NodeKind:
    if world.graph.stream_table(source):
        return "stream_table"
    return "mirror" if any(mirror.location == source.location for mirror in world.sources) else "delta_table"
