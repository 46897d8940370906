"""Filter, project, generate and UNION ALL treat each row on its own:

Δ f(R) = f(ΔR)
"""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from operators.expressions import can_fail, substitute
from operators.planner import Planner, Probe
from operators.relation import Relation, union
from operators.rules.dispatch import delta, delta_rule, lookup, lookup_rule, whole
from operators.tree import Filter, Generate, Project, Union

# A key can double at each projection that it passes. One this large narrows no read, and is left out.
_MAX_KEY_SIZE = 500


def safe_for(change: Relation, planner: Planner, *expressions: exp.Expr) -> Relation:
    """A row that never existed, such as a new order beside an old zero divisor, must not fail a refresh."""
    return planner.without_phantoms(change) if can_fail(*expressions) else change


@whole.register
def _(node: Filter) -> Relation:
    return whole(node.input).where(node.condition)


@lookup_rule.register
def _(node: Filter, probe: Probe, planner: Planner) -> Relation:
    return lookup(node.input, probe, planner).where(node.condition)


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
    return lookup(node.input, replace(probe, keys=keys), planner).project(node.items)


@delta_rule.register
def _(node: Project, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and safe_for(change, planner, *(value for _, value in node.items)).project(node.items)


@whole.register
def _(node: Generate) -> Relation:
    return whole(node.input).generate(node.generator, node.outputs, outer=node.is_outer)


@lookup_rule.register
def _(node: Generate, probe: Probe, planner: Planner) -> Relation:
    return lookup(node.input, probe, planner).generate(node.generator, node.outputs, outer=node.is_outer)


@delta_rule.register
def _(node: Generate, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and safe_for(change, planner, node.generator).generate(
        node.generator, node.outputs, outer=node.is_outer
    )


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
