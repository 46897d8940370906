"""Move each condition as near to its table as it can go, and gather nested inner joins into one.

SELECT * FROM o, c WHERE o.cid = c.id AND c.n > 0
    ->  SELECT * FROM o JOIN (SELECT * FROM c WHERE n > 0) c ON o.cid = c.id
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from operators.expressions import all_of, any_of, columns_of, split, substitute
from operators.tree import (
    Aggregate,
    BinaryJoin,
    Filter,
    Generate,
    InnerJoin,
    Node,
    OuterJoin,
    Project,
    Union,
    Window,
    shared,
)

Conditions = Sequence[exp.Expr]


def push_filters(root: Node) -> Node:
    return _Pusher(shared(root)).push(root, [])


class _Pusher:
    def __init__(self, shared_nodes: set[Node]) -> None:
        self._shared = shared_nodes
        self._done: dict[Node, Node] = {}

    def push(self, node: Node, conditions: Conditions) -> Node:
        if node not in self._shared:
            return self._through(node, conditions)
        # One parent's condition is not another's.
        if node not in self._done:
            self._done[node] = self._through(node, [])
        return _filtered(self._done[node], conditions)

    def _through(self, node: Node, conditions: Conditions) -> Node:
        if isinstance(node, Filter):
            return self.push(node.input, [*_terms(node.condition), *conditions])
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
            left, above = _partition(conditions, lambda used: used <= node.left.names)
            right, on = _partition(_terms(node.condition), lambda used: used <= node.right.names)
            sides = [self.push(node.left, left), self.push(node.right, right)]
            return _filtered(replace(node, condition=all_of(on)).with_inputs(sides), above)
        return _filtered(node.with_inputs([self.push(child, []) for child in node.inputs]), conditions)

    def _inner_join(self, join: InnerJoin, conditions: Conditions) -> Node:
        sides, remaining = self._flattened(join)
        remaining += conditions
        pushed = []
        for side in sides:
            own, remaining = _partition(remaining, side.names.issuperset)
            pushed.append(self.push(side, own))
        return InnerJoin(tuple(pushed), tuple(remaining))

    def _flattened(self, join: InnerJoin) -> tuple[list[Node], list[exp.Expr]]:
        sides: list[Node] = []
        conditions: list[exp.Expr] = []
        for side in join.sides:
            nested = isinstance(side, InnerJoin) and side not in self._shared
            more = self._flattened(side) if nested and isinstance(side, InnerJoin) else ([side], [])
            sides += more[0]
            conditions += more[1]
        return sides, conditions + [term for condition in join.conditions for term in _terms(condition)]


def _terms(condition: exp.Expr) -> list[exp.Expr]:
    """The terms of an AND. What all arms of an OR share is a term too: it is often the join key."""
    terms = []
    for term in split(condition):
        arms = [split(arm) for arm in split(term, exp.Or)]
        common = [part for part in arms[0] if all(part in arm for arm in arms[1:])] if len(arms) > 1 else []
        rest = any_of(all_of(part for part in arm if part not in common) for arm in arms)
        terms += [*common, rest] if common else [term]
    return terms


def _partition(conditions: Conditions, accepts: Callable[[set[str]], bool]) -> tuple[list[exp.Expr], list[exp.Expr]]:
    verdicts = [(condition, accepts(columns_of(condition))) for condition in conditions]
    return [c for c, accepted in verdicts if accepted], [c for c, accepted in verdicts if not accepted]


def _filtered(node: Node, conditions: Conditions) -> Node:
    return Filter(node, all_of(conditions)) if conditions else node
