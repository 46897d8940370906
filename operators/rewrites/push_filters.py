"""Move each condition as near to its table as it can go, and gather nested inner joins into one.

SELECT * FROM o, c WHERE o.cid = c.id AND c.n > 0
    ->  SELECT * FROM o JOIN (SELECT * FROM c WHERE n > 0) c ON o.cid = c.id

A mark join goes down to the one side of an inner join that it reads, as the condition that it stands for would.
A left join whose padded rows a condition rejects is an inner join.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators.conditions import can_fail, is_null_without, terms_of
from streamer.operators.expressions import all_of, columns_of, substitute
from streamer.operators.tree import (
    Aggregate,
    BinaryJoin,
    Filter,
    Generate,
    InnerJoin,
    MarkJoin,
    Node,
    OuterJoin,
    Project,
    Union,
    Window,
)
from streamer.operators.tree.traversal import shared

Conditions = Sequence[exp.Expr]


def push_filters(root: Node) -> Node:
    return _Pusher(shared(root)).push(root, [])


class _Pusher:
    """Pushes conditions down one tree, rewriting each shared node once."""

    def __init__(self, shared_nodes: set[Node]) -> None:
        self._shared = shared_nodes
        self._done: dict[Node, Node] = {}

    def push(self, node: Node, conditions: Conditions) -> Node:
        if node not in self._shared:
            return self._through(node, conditions)
        # A shared node has other parents, so one parent's conditions cannot be pushed into it.
        if node not in self._done:
            self._done[node] = self._through(node, [])
        return _filtered(self._done[node], conditions)

    def _through(self, node: Node, conditions: Conditions) -> Node:
        if isinstance(node, Filter):
            return self.push(node.input, [*terms_of(node.condition), *conditions])
        if isinstance(node, InnerJoin):
            return self._inner_join(node, conditions)
        if isinstance(node, Union):
            return node.with_inputs([self.push(branch, conditions) for branch in node.branches])
        if isinstance(node, Project):
            copies = {column.name for column, value in node.items if isinstance(value, exp.Column)}
            below, above = _partition(conditions, lambda used: used <= copies)
            pushed = self.push(node.input, [substitute(condition, node.items) for condition in below])
            return _filtered(replace(node, input=pushed), above)
        if isinstance(node, Aggregate):
            keys = {key.name for key in node.keys if key.type.is_plain}
            below, above = _partition(conditions, lambda used: bool(used) and used <= keys)
            return _filtered(replace(node, input=self.push(node.input, below)), above)
        if isinstance(node, Window):
            # What cannot pass a window joins it, so that the rows it rejects are never stored.
            keys = {key.name for key in node.partition if key.type.is_plain}
            below, above = _partition(conditions, lambda used: used <= keys)
            return replace(node, input=self.push(node.input, below), conditions=(*node.conditions, *above))
        if isinstance(node, Generate):
            below, above = _partition(conditions, lambda used: used <= node.input.names)
            return _filtered(replace(node, input=self.push(node.input, below)), above)
        if isinstance(node, BinaryJoin) and not (isinstance(node, OuterJoin) and node.is_full):
            return self._one_sided_join(node, conditions)
        return _filtered(node.with_inputs([self.push(child, []) for child in node.inputs]), conditions)

    def _one_sided_join(self, node: BinaryJoin, conditions: Conditions) -> Node:
        if isinstance(node, OuterJoin) and any(is_null_without(node.right.names, c) for c in conditions):
            return self._inner_join(InnerJoin(node.inputs, (node.condition,)), conditions)
        below, above = _partition(conditions, lambda used: used <= node.left.names)
        right, on = _partition(terms_of(node.condition), lambda used: used <= node.right.names)
        left = self.push(node.left, below)
        node = replace(node, left=left, right=self.push(node.right, right), condition=all_of(on))
        # On a side alone, the condition would also meet the rows that the inner join drops.
        if isinstance(node, MarkJoin) and self._is_open(left) and isinstance(left, InnerJoin) and not can_fail(*on):
            read = columns_of(*on) - node.right.names
            if side := next((side for side in left.sides if read and read <= side.names), None):
                marked = replace(node, left=side)
                on_side, above = _partition(above, marked.names.issuperset)
                sides = tuple(_filtered(marked, on_side) if other is side else other for other in left.sides)
                return InnerJoin(sides, (*left.conditions, *above))
        return _filtered(node, above)

    def _inner_join(self, join: InnerJoin, conditions: Conditions) -> Node:
        sides: list[Node] = []
        nested: list[exp.Expr] = []
        remaining = [*(term for condition in join.conditions for term in terms_of(condition)), *conditions]
        for side in join.sides:
            on_side, remaining = _partition(remaining, side.names.issuperset)
            pushed = self.push(side, on_side)
            if isinstance(pushed, InnerJoin) and self._is_open(pushed):
                sides += pushed.sides
                nested += pushed.conditions
            else:
                sides.append(pushed)
        return InnerJoin(tuple(sides), (*nested, *remaining))

    def _is_open(self, pushed: Node) -> bool:
        """Whether a node has one parent, which may then take it apart."""
        return pushed not in self._done.values()


def _partition(conditions: Conditions, accepts: Callable[[set[str]], bool]) -> tuple[list[exp.Expr], list[exp.Expr]]:
    verdicts = [(condition, accepts(columns_of(condition))) for condition in conditions]
    return [c for c, accepted in verdicts if accepted], [c for c, accepted in verdicts if not accepted]


def _filtered(node: Node, conditions: Conditions) -> Node:
    return Filter(node, all_of(conditions)) if conditions else node
