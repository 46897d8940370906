"""The keys by which one relation narrows the read of another."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sqlglot import exp

from operators.expressions import Column, all_of, columns_of
from operators.planner.relation import Relation
from operators.tree import Node


@dataclass(frozen=True)
class Key:
    """An expression over the rows to be read, which must equal a column of the rows that ask."""

    target: exp.Expr
    value: Column
    null_safe: bool = False

    @property
    def condition(self) -> exp.Expr:
        return (exp.NullSafeEQ if self.null_safe else exp.EQ)(this=self.target, expression=self.value.ref)


@dataclass(frozen=True)
class Probe:
    """A request for the rows that match some row of `asking` on all the keys.

    `operator` is who asks: it is named in `rescanned` if no key can narrow the read.
    """

    asking: Relation
    keys: tuple[Key, ...]
    operator: str

    def on(self, node: Node) -> Probe:
        """The probe with only the keys that this node's columns can answer."""
        return replace(self, keys=tuple(k for k in self.keys if set() < columns_of(k.target) <= node.names))


def matching(rows: Relation, probe: Probe) -> Relation:
    """Exactly those of the rows that the probe asks for."""
    if not probe.keys:
        return rows.only_if(probe.asking.guards)
    return rows.join(probe.asking, all_of(key.condition for key in probe.keys), "SEMI")
