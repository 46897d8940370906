"""The entry points `whole`, `lookup` and `delta`. Each operator's file registers its rules here, by node type."""

from __future__ import annotations

from functools import singledispatch

from streamer.operators.plan import CLOCK
from streamer.operators.planner import Planner
from streamer.operators.planner.probes import Probe
from streamer.operators.planner.relation import Relation
from streamer.operators.tree import Constant, Filter, Generate, Node, Project, Scan
from streamer.operators.tree.clock import is_timed


@singledispatch
def whole(node: Node) -> Relation:
    """All the node's rows, as one plain query."""
    raise NotImplementedError(node.label)


@singledispatch
def lookup_rule(node: Node, probe: Probe, planner: Planner) -> Relation:
    raise NotImplementedError(node.label)


@singledispatch
def delta_rule(node: Node, planner: Planner) -> Relation | None:
    raise NotImplementedError(node.label)


@singledispatch
def timed_rule(node: object, planner: Planner) -> Relation:
    """The delta of an operator that reads the clock, when that has moved."""
    raise NotImplementedError


def lookup(node: Node, probe: Probe, planner: Planner) -> Relation:
    """Some of the node's rows, among them all that the probe asks for."""
    probe = probe.on(node)
    return lookup_rule(node, probe, planner) if probe.keys else rescan(node, probe)


def rescan(node: Node, probe: Probe) -> Relation:
    """The answer to a probe that no key narrows: everything, and a note that says so."""
    rows = whole(node)
    return rows if is_trivial(node) else rows.rescanning(probe.operator, probe.asking.guards)


def delta(node: Node, planner: Planner) -> Relation | None:
    """The signed change in the node's rows, or None if nothing under it changed."""
    if node not in planner.deltas:
        has_drift = CLOCK in planner.context.changed and is_timed(node)
        change = timed_rule(node, planner) if has_drift else delta_rule(node, planner)
        if change is not None and node in planner.shared:
            change = planner.settle("shared", change)
        planner.deltas[node] = change
    return planner.deltas[node]


def is_trivial(node: Node) -> bool:
    """Whether the query itself fixes how many rows the node can have, so that reading them is no rescan."""
    while isinstance(node, (Filter, Generate, Project)):
        node = node.input
    return isinstance(node, Constant) or (isinstance(node, Scan) and node.max_rows is not None)
