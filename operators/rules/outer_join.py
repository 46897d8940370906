"""An outer join is the inner join, and the rows without a match padded with NULLs:

Δ(L ⟕ R) = Δ(L ⋈ R) + pad(Δ(L ▷ R))
Δ(L ⟗ R) = Δ(L ⟕ R) + pad(Δ(R ▷ L))
"""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from operators import types
from operators.expressions import split
from operators.plan import WEIGHT
from operators.planner import Planner, Probe, matching
from operators.relation import Relation, pad, union
from operators.rules.dispatch import delta, delta_rule, lookup, lookup_rule, rescan, whole
from operators.rules.inner_join import partners_of
from operators.rules.mark_join import marks_delta
from operators.tree import InnerJoin, MarkJoin, Node, OuterJoin


@whole.register
def _(node: OuterJoin) -> Relation:
    return whole(node.left).join(whole(node.right), node.condition, "FULL" if node.is_full else "LEFT")


@lookup_rule.register
def _(node: OuterJoin, probe: Probe, planner: Planner) -> Relation:
    if probe.on(node.left).keys and (not node.is_full or _rejects_padding(probe, node.left)):
        return _from_side(node, node.left, node.right, probe, planner)
    if not _rejects_padding(probe, node.right):
        return rescan(node, probe)
    if node.is_full:
        return _from_side(node, node.right, node.left, probe, planner)
    return lookup(_inner(node), probe.on(node.right), planner)


@delta_rule.register
def _(node: OuterJoin, planner: Planner) -> Relation | None:
    # Each side's delta is read by every part below.
    for side in node.inputs:
        change = delta(side, planner)
        planner.deltas[side] = change and planner.settle("delta", change)
    matched = delta(_inner(node), planner)
    if matched is None:
        return None
    parts = [matched]
    for kept, other in [(node.left, node.right), *([(node.right, node.left)] if node.is_full else [])]:
        mark = planner.names.column("matched", types.BOOLEAN)
        marks = marks_delta(MarkJoin(kept, other, node.condition, mark), node.label, planner)
        if marks is not None:
            parts.append(pad(marks.where(exp.Not(this=mark.ref)), [*node.columns, WEIGHT]))
    total = union(parts)
    return replace(total, has_phantoms=total.has_phantoms or all(planner.deltas[side] for side in node.inputs))


def _inner(node: OuterJoin) -> InnerJoin:
    return InnerJoin(node.inputs, tuple(split(node.condition)))


def _rejects_padding(probe: Probe, side: Node) -> bool:
    """Whether the probe has no use for a row in which this side is all NULL."""
    return any(isinstance(key.target, exp.Column) and not key.null_safe for key in probe.on(side).keys)


def _from_side(node: OuterJoin, kept: Node, other: Node, probe: Probe, planner: Planner) -> Relation:
    rows = planner.settle("rows", matching(lookup(kept, probe, planner), probe.on(kept)))
    rows, partners = partners_of(rows, other, split(node.condition), node.label, planner)
    # The kept side of an outer join cannot be broadcast, so the other is cut down before it is shuffled.
    return rows.join(partners.join(rows, node.condition, "SEMI"), node.condition, "LEFT").keep(node.columns)
