"""The leaves. A table's delta is its change feed, netted; a constant has none."""

from __future__ import annotations

from streamer.operators.planner import Planner
from streamer.operators.planner.probes import Probe
from streamer.operators.planner.relation import Relation
from streamer.operators.rules.dispatch import delta_rule, lookup_rule, whole
from streamer.operators.tree import Constant, Scan


@whole.register
def _(node: Scan) -> Relation:
    return Relation.table(node.source, node.fields)


@lookup_rule.register
def _(node: Scan, probe: Probe, planner: Planner) -> Relation:
    return planner.bounded(node.source, node.fields, probe)


@delta_rule.register
def _(node: Scan, planner: Planner) -> Relation | None:
    return planner.changes(node) if node.source in planner.context.changed else None


@whole.register
def _(node: Constant) -> Relation:
    return Relation(node.columns, node.query)


@lookup_rule.register
def _(node: Constant, probe: Probe, planner: Planner) -> Relation:
    return whole(node)


@delta_rule.register
def _(node: Constant, planner: Planner) -> Relation | None:
    return None
