"""The mark join, which says whether a left row has a match. Semi, anti and outer joins are built on it.

A row's mark depends only on its count of matches, and the old count is the new one less the matches in ΔR:

    Δ mark(L, R) = mark(ΔL, old R) + [mark(T, new R) - mark(T, old R)],    T = the new L rows that match ΔR

The bracket is empty for each row whose count stays on the same side of zero.
"""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from streamer.operators import types
from streamer.operators.exactness import identical
from streamer.operators.expressions import Column, all_of, call, columns_of, passed, split, sql
from streamer.operators.plan import WEIGHT
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import group_exactly
from streamer.operators.planner.probes import Probe, matching
from streamer.operators.planner.relation import Relation, stack, union
from streamer.operators.rules.dispatch import delta, delta_rule, lookup, lookup_rule, rescan, whole
from streamer.operators.rules.inner_join import partners_of
from streamer.operators.tree import MarkJoin

_NOW, _GAINED = Column("_st_now", types.BIGINT), Column("_st_gained", types.BIGINT)
_HAS, _HAD = Column("_st_has", types.BOOLEAN), Column("_st_had", types.BOOLEAN)


@whole.register
def _(node: MarkJoin) -> Relation:
    matches = whole(node.right).where(node.condition).select([])
    return whole(node.left).extend((node.mark, exp.Exists(this=matches.query)))


@lookup_rule.register
def _(node: MarkJoin, probe: Probe, planner: Planner) -> Relation:
    if not probe.on(node.left).keys:
        return rescan(node, probe)
    rows = matching(lookup(node.left, probe, planner), probe.on(node.left))
    marked = _marked(rows, node, None, node.label, planner)
    return marked.select([*passed(node.left.columns), (node.mark, _HAS.ref)])


@delta_rule.register
def _(node: MarkJoin, planner: Planner) -> Relation | None:
    return marks_delta(node, node.label, planner)


def marks_delta(node: MarkJoin, operator: str, planner: Planner) -> Relation | None:
    left, right = delta(node.left, planner), delta(node.right, planner)
    if right is None:
        marked = left and _marked(left, node, None, operator, planner)
        return marked and marked.project([*passed(node.left.columns), (node.mark, _HAS.ref)])
    right = planner.settle("delta", right)
    right, candidates = partners_of(right, node.left, split(node.condition), operator, planner)
    # A weight of zero marks a row that did not itself change.
    touched = candidates.join(right, node.condition, "SEMI").extend((WEIGHT, sql("0")))
    rows = _marked(union([touched, left] if left else [touched]), node, right, operator, planner)
    rows = planner.materialise("marks", rows.where(sql("w <> 0 OR has <> had", w=WEIGHT, has=_HAS, had=_HAD)))

    def part(condition: str, mark: Column, weight: exp.Expr) -> Relation:
        chosen = rows.where(sql(condition, w=WEIGHT))
        return chosen.select([*passed(node.left.columns), (node.mark, mark.ref), (WEIGHT, weight)])

    change = union([part("w <> 0", _HAD, WEIGHT.ref), part("w = 0", _HAS, sql("1")), part("w = 0", _HAD, sql("-1"))])
    return replace(change, has_phantoms=left is not None or rows.has_phantoms)


def _marked(rows: Relation, node: MarkJoin, change: Relation | None, operator: str, planner: Planner) -> Relation:
    """The left rows, each with whether it has a match, and whether it had one before the right side's change."""
    rows = planner.settle("rows", rows)
    rows, partners = partners_of(rows, node.right, split(node.condition), operator, planner)
    tagged = [partners.extend((_NOW, sql("1")))]
    if change is not None:
        tagged.append(change.select([*passed(change.data), (_GAINED, WEIGHT.ref)]))
    # Matches are counted once for each distinct value of the columns that the condition reads.
    used = [column for column in node.left.columns if column.name in columns_of(node.condition)]
    pairs = group_exactly(rows, used).join(stack(tagged), node.condition)
    totals = [(_NOW, call("count", _NOW)), (_GAINED, call("sum", _GAINED) if change else sql("0"))]
    copies = [planner.names.column(column.name, column.type) for column in used]
    counts = group_exactly(pairs, used, *totals).select(
        [*((copy, column.ref) for copy, column in zip(copies, used, strict=True)), *passed([_NOW, _GAINED])]
    )
    same = all_of(identical(column, copy) for column, copy in zip(used, copies, strict=True))
    marked = rows.join(counts, same, "LEFT").select(
        [
            *passed(rows.columns),
            (_HAS, sql("coalesce(n, 0) > 0", n=_NOW)),
            (_HAD, sql("coalesce(n, 0) - coalesce(gained, 0) > 0", n=_NOW, gained=_GAINED)),
        ]
    )
    return replace(marked, has_phantoms=rows.has_phantoms)
