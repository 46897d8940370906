"""The order in which the sides of an inner join are met, when the work starts from one of them.

Sources declare no keys, so a guess stands in for them: of the tables whose columns are equated with each
other, the smallest is taken to hold the key. Joining to a table on those columns then multiplies the rows
by its size over that of the smallest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence

from sqlglot import exp

from streamer.operators.conditions import equalities
from streamer.operators.expressions import columns_of
from streamer.operators.tree import InnerJoin, Node

# The largest estimated fan-out at which two sides still count as joining well without the others.
_MODEST_FAN_OUT = 12


class JoinGraph:
    """The sides of an inner join and the conditions that link them, with an estimate of each link's fan-out."""

    def __init__(self, join: InnerJoin, size: Callable[[Node], int]) -> None:
        self.join = join
        self._sizes = {side: max(1, size(side)) for side in join.sides}
        self._owners = {name: side for side in join.sides for name in side.names}
        self._classes = _equal_columns(join)
        self._reads = [(condition, columns_of(condition)) for condition in join.conditions]
        # A side's fan-out depends only on its neighbours, so the terms of a wide join share their estimates.
        self._neighbours: dict[Node, set[Node]] = {side: set() for side in join.sides}
        for names in (*self._classes, *(names for _, names in self._reads)):
            linked = {self._owners[name] for name in names}
            for side in linked:
                self._neighbours[side] |= linked
        self._fan_outs: dict[tuple[frozenset[Node], Node], float] = {}

    def conditions(self, covered: Collection[Node], side: Node) -> list[exp.Expr]:
        """The conditions that can be checked once the side is added, and the equalities that others imply."""
        have = _names(covered)
        known = have | side.names
        stated = [condition for condition, names in self._reads if names <= known and not names <= have]
        linked = columns_of(*(pair.other for pair in equalities(stated, have, side.names)))
        implied: list[exp.Expr] = []
        for members in self._classes:
            at_hand, other = sorted(members & have), sorted(members & side.names)
            if at_hand and other and not members & linked:
                implied.append(exp.EQ(this=exp.column(at_hand[0]), expression=exp.column(other[0])))
        return stated + implied

    def order(self, covered: Sequence[Node], rest: Iterable[Node]) -> list[Node]:
        """The rest, each time with the side that adds the fewest rows next."""
        done, pending = list(covered), [side for side in rest if side not in covered]
        while pending:
            best = min(pending, key=lambda side: (self._fan_out(done, side), self._sizes[side]))
            pending.remove(best)
            done.append(best)
        return done[len(covered) :]

    def is_self_contained(self, sides: Sequence[Node]) -> bool:
        """Whether these sides join well with each other alone, from whichever of them the work starts."""
        for start in sides:
            path = [start, *self.order([start], sides)]
            if any(self._fan_out(path[:n], path[n]) > _MODEST_FAN_OUT for n in range(1, len(path))):
                return False
        return True

    def _fan_out(self, covered: Collection[Node], side: Node) -> float:
        key = frozenset(self._neighbours[side].intersection(covered)), side
        if key not in self._fan_outs:
            self._fan_outs[key] = self._estimate(*key)
        return self._fan_outs[key]

    def _estimate(self, covered: Collection[Node], side: Node) -> float:
        estimates = [math.inf]
        for pair in equalities(self.conditions(covered, side), _names(covered), side.names):
            names = columns_of(pair.given, pair.other)
            names = names.union(*(members for members in self._classes if members & names))
            estimates.append(self._sizes[side] / min(self._sizes[self._owners[name]] for name in names))
        return min(estimates)


def _names(sides: Iterable[Node]) -> set[str]:
    return {name for side in sides for name in side.names}


def _equal_columns(join: InnerJoin) -> list[set[str]]:
    """Sets of columns that the conditions make equal. Across types, equality need not be transitive."""
    types = {column.name: column.type for column in join.columns}
    classes: list[set[str]] = []
    for condition in join.conditions:
        operands = list(condition.iter_expressions())
        if isinstance(condition, exp.EQ) and all(isinstance(operand, exp.Column) for operand in operands):
            pair = {operand.name for operand in operands}
            if len({types[name] for name in pair}) == 1:
                touched = [members for members in classes if members & pair]
                classes = [members for members in classes if not members & pair] + [pair.union(*touched)]
    return classes
