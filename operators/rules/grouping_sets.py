"""Expanding rows into grouping sets is linear:

    Δ expand(R) = expand(ΔR)

A lookup is not: a key narrows the input only for the sets that have it. So the sets are split into families
that share a key, and each family that is asked for is read by its own keys. Only the grand total has none.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from streamer.operators.planner import Planner
from streamer.operators.planner.probes import Probe
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules.dispatch import delta, delta_rule, lookup, lookup_rule, whole
from streamer.operators.tree import Expand, Mask


def _expanded(node: Expand, rows: Relation) -> Relation:
    return rows.generate(node.generator, node.outputs).extend(*node.masked)


@whole.register
def _(node: Expand) -> Relation:
    return _expanded(node, whole(node.input))


@delta_rule.register
def _(node: Expand, planner: Planner) -> Relation | None:
    change = delta(node.input, planner)
    return change and _expanded(node, change)


@lookup_rule.register
def _(node: Expand, probe: Probe, planner: Planner) -> Relation:
    asked = {key.target: key for key in probe.keys}
    if node.number.ref not in asked:
        return _expanded(node, lookup(node.input, probe, planner))
    parts = []
    for sets in _families(list(node.sets), [mask for mask in node.masks if mask.output.ref in asked]):
        is_member = exp.In(this=asked[node.number.ref].value.ref, expressions=[exp.convert(n) for n in sets])
        asking = planner.materialise("sets", probe.asking.where(is_member))
        present = [mask for mask in node.masks if mask.output.ref in asked and not any(n & mask.bit for n in sets)]
        keys = (*probe.keys, *(replace(asked[mask.output.ref], target=mask.source.ref) for mask in present))
        rows = lookup(node.input, Probe(asking, keys, probe.operator), planner).only_if(asking.guards)
        parts.append(_expanded(Expand.of(node.input, node.number, sets, node.masks), rows))
    return union(parts)


def _families(sets: list[int], masks: list[Mask]) -> Iterator[list[int]]:
    """The sets that have the commonest key, then the same among the rest. Those with no key come last."""
    while sets:
        family = max(([n for n in sets if not n & mask.bit] for mask in masks), key=len, default=[]) or sets
        yield family
        sets = sorted(set(sets) - set(family))
