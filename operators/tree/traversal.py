"""Walking and rebuilding an operator tree, in which a node can have several parents."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from sqlglot import exp

from streamer.operators.tree.nodes import Filter, Node, Previous, Project, Scan


def walk(root: Node) -> list[Node]:
    """Each node once, inputs first."""
    order: dict[Node, None] = {}
    pending = [(root, False)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.setdefault(node)
        elif node not in order:
            pending += [(node, True), *((child, False) for child in reversed(node.inputs))]
    return list(order)


def transform(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply a rule to each node, inputs first. Shared nodes stay shared."""
    done: dict[Node, Node] = {}
    for node in walk(root):
        done[node] = rule(node.with_inputs([done[child] for child in node.inputs]))
    return done[root]


def shared(root: Node) -> set[Node]:
    """The nodes with more than one parent."""
    seen: set[Node] = set()
    twice: set[Node] = set()
    for node in walk(root):
        for child in node.inputs:
            (twice if child in seen else seen).add(child)
    return twice


def scans(root: Node) -> list[Scan]:
    return [node for node in walk(root) if isinstance(node, Scan) and not isinstance(node, Previous)]


def fed_by(step: Node, key: str) -> list[Node]:
    """The nodes of a recursion's step that depend on the round before, inputs first."""
    fed: dict[Node, None] = {}
    for node in walk(step):
        if (isinstance(node, Previous) and node.source == key) or any(child in fed for child in node.inputs):
            fed[node] = None
    return list(fed)


def plain_scan(node: Node) -> Scan | None:
    """The scan under a node that only filters and projects one table."""
    while isinstance(node, (Filter, Project)):
        node = node.input
    return node if isinstance(node, Scan) else None


def expressions_of(node: Node) -> list[exp.Expr]:
    """The expressions of the operator itself, without those of its inputs."""
    return list(_within(tuple(vars(node).values())))


def _within(value: object) -> Iterator[exp.Expr]:
    if isinstance(value, exp.Expr):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _within(part)
