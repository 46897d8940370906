"""Probes: requests for the rows of one relation that match the keys of another.

A small delta has to find its partners in a large table without scanning it. A probe carries the delta's keys down
through the operators to a scan, where their ranges become literal filters that let Delta skip files.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators.bounds import can_bound
from streamer.operators.expressions import Column, all_of, columns_of
from streamer.operators.planner.relation import Relation
from streamer.operators.positions import shifted
from streamer.operators.tree import Node


@dataclass(frozen=True)
class Key:
    """One equality of a probe: `target`, over the rows to be read, must equal `value`, a column of the probing rows."""

    target: exp.Expr
    value: Column
    null_safe: bool = False

    @property
    def condition(self) -> exp.Expr:
        return (exp.NullSafeEQ if self.null_safe else exp.EQ)(this=self.target, expression=self.value.ref)


@dataclass(frozen=True)
class Limit:
    """One inequality of a probe: `target >= value + offset` if it `is_low`, and else `target <= value + offset`.

    `target` is over the rows to be read, and `value` is a column of the probing rows. Units are those of `positions`.
    """

    target: exp.Expr
    value: Column
    offset: int
    is_low: bool
    or_null: bool = False


@dataclass(frozen=True)
class Probe:
    """A request for the rows that match some row of `asking` on all the keys.

    Rows outside the `limits` may be left out. `operator` is reported as rescanning if no key can narrow the read. If
    `asking` is only a part of a materialised relation, `among` is the condition that selects it.
    """

    asking: Relation
    keys: tuple[Key, ...]
    operator: str
    limits: tuple[Limit, ...] = ()
    among: exp.Expr | None = None

    def on(self, node: Node) -> Probe:
        """The probe with only the keys that this node's columns can answer."""
        keys = tuple(key for key in self.keys if set() < columns_of(key.target) <= node.names)
        return replace(
            self, keys=keys, limits=tuple(limit for limit in self.limits if columns_of(limit.target) <= node.names)
        )


def limits_of(
    conditions: Iterable[exp.Expr], at_hand: Sequence[Column], other: Sequence[Column], *, is_ansi: bool
) -> list[Limit]:
    """The limits that a join's inequalities put on the `other` columns, in terms of the columns `at_hand`."""
    found, types = [], [{column.name: column.type for column in side} for side in (at_hand, other)]
    for less, more in (pair for condition in conditions for pair in _ordered(condition)):
        for asking, sought, is_low in ((less, more, True), (more, less, False)):
            given, wanted = (shifted(e, t, is_ansi=is_ansi) for e, t in zip((asking, sought), types, strict=True))
            if given and wanted and can_bound(types[1][wanted[0].name], type := types[0][given[0].name]):
                offset = given[1][0] - wanted[1][1] if is_low else given[1][1] - wanted[1][0]
                found.append(Limit(wanted[0], Column(given[0].name, type), offset, is_low))
    return found


def _ordered(condition: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    """The pairs of which a condition says that the first is at most the second."""
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        return [(condition.args["low"], condition.this), (condition.this, condition.args["high"])]
    if isinstance(condition, (exp.LT, exp.LTE)):
        return [(condition.this, condition.expression)]
    return [(condition.expression, condition.this)] if isinstance(condition, (exp.GT, exp.GTE)) else []


def matching(rows: Relation, probe: Probe) -> Relation:
    """Exactly those of the rows that the probe asks for."""
    if not probe.keys:
        return rows.only_if(probe.asking.guards)
    return rows.join(probe.asking, all_of(key.condition for key in probe.keys), "SEMI")
