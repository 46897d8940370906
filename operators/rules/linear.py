"""Filter, project, generate and UNION ALL treat each row on its own:

Δ f(R) = f(ΔR)
"""

from __future__ import annotations

import re
from dataclasses import replace

from sqlglot import exp

from streamer.operators.conditions import can_fail, only_compares
from streamer.operators.expressions import split, substitute
from streamer.operators.functions import name_of
from streamer.operators.planner import Planner
from streamer.operators.planner.probes import Probe, matching
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules.dispatch import delta, delta_rule, lookup, lookup_rule, whole
from streamer.operators.tree import Filter, Generate, Project, Union
from streamer.operators.tree.traversal import plain_scan

# A key can double at each projection that it passes. One this large narrows no read, and is left out.
_MAX_KEY_SIZE = 500
_HUGE_TABLE_BYTES = 128 << 20


def safe_for(change: Relation, planner: Planner, *expressions: exp.Expr) -> Relation:
    """The delta, netted first if the expressions could raise on a phantom row.

    A row that never existed, such as a new order joined to an old zero divisor, must not fail a refresh.
    """
    return planner.without_phantoms(change) if can_fail(*expressions) else change


@whole.register
def _(node: Filter) -> Relation:
    return whole(node.input).where(node.condition)


@lookup_rule.register
def _(node: Filter, probe: Probe, planner: Planner) -> Relation:
    rows, terms = lookup(node.input, probe, planner), split(node.condition)
    if not plain_scan(node) or planner.size(node) < _HUGE_TABLE_BYTES or not any(map(_is_costly, terms)):
        return rows.where(node.condition)
    # The engine would test every row of the table before it looks for the few that are asked for.
    cheap = [term for term in terms if only_compares(term, node.columns)]
    found = planner.materialise("found", matching(rows.where(*cheap), probe))
    return found.where(*(term for term in terms if term not in cheap))


def _is_costly(condition: exp.Expr) -> bool:
    """Whether it takes a regular expression, or parses a document."""

    def is_costly(node: exp.Expr) -> bool:
        if isinstance(node, (exp.Like, exp.ILike)):
            return not node.expression.is_string or bool(re.search("[%_]", node.expression.name.strip("%")))
        return isinstance(node, exp.RegexpLike) or bool(re.search("regexp|rlike|json|xpath", name_of(node)))

    return any(map(is_costly, condition.walk()))


@delta_rule.register
def _(node: Filter, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and safe_for(change, planner, node.condition).where(node.condition)


@whole.register
def _(node: Project) -> Relation:
    return whole(node.input).project(node.items)


@lookup_rule.register
def _(node: Project, probe: Probe, planner: Planner) -> Relation:
    keys = tuple(replace(key, target=substitute(key.target, node.items)) for key in probe.keys)
    keys = tuple(key for key in keys if sum(1 for _ in key.target.walk()) <= _MAX_KEY_SIZE)
    copies = {column.name: value for column, value in node.items if isinstance(value, exp.Column)}
    limits = tuple(
        replace(limit, target=copies[limit.target.name]) for limit in probe.limits if limit.target.name in copies
    )
    return lookup(node.input, replace(probe, keys=keys, limits=limits), planner).project(node.items)


@delta_rule.register
def _(node: Project, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and safe_for(change, planner, *(value for _, value in node.items)).project(node.items)


def _generated(node: Generate, rows: Relation) -> Relation:
    return rows.generate(node.generator, node.outputs, outer=node.is_outer)


@whole.register
def _(node: Generate) -> Relation:
    return _generated(node, whole(node.input))


@lookup_rule.register
def _(node: Generate, probe: Probe, planner: Planner) -> Relation:
    return _generated(node, lookup(node.input, probe, planner))


@delta_rule.register
def _(node: Generate, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and _generated(node, safe_for(change, planner, node.generator))


@whole.register
def _(node: Union) -> Relation:
    return union([whole(branch).keep(node.columns) for branch in node.branches])


@lookup_rule.register
def _(node: Union, probe: Probe, planner: Planner) -> Relation:
    return union([lookup(branch, probe, planner).keep(node.columns) for branch in node.branches])


@delta_rule.register
def _(node: Union, planner: Planner) -> Relation | None:
    changes = [change.keep(node.columns) for branch in node.branches if (change := delta(branch, planner))]
    return union(changes) if changes else None
