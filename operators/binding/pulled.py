"""A subquery whose parameters have been pulled out to its top, and its joins to the outer rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Item, Names, all_of, passed, split, sql, substitute
from streamer.operators.tree import Filter, InnerJoin, MarkJoin, Node, OuterJoin, Project


@dataclass(frozen=True)
class Pulled:
    """A decorrelated subquery: for one outer row, its rows are those of `node` that meet the `conditions`.

    The node reads no parameter. The conditions do, and so may the `deferred` columns, which are computed after the
    join.
    """

    node: Node
    conditions: tuple[exp.Expr, ...] = ()
    deferred: tuple[Item, ...] = ()
    presence: exp.Expr | None = None
    """Set only for an aggregate with no GROUP BY, which gives a row even to an outer row with no match in `node`.

    The row exists where this condition (its HAVING) is true. All its columns are deferred.
    """

    def given(self, arguments: Sequence[Item]) -> Pulled:
        """With a value in the place of each parameter."""
        return Pulled(
            self.node,
            tuple(substitute(condition, arguments) for condition in self.conditions),
            tuple((column, substitute(value, arguments)) for column, value in self.deferred),
            self.presence and substitute(self.presence, arguments),
        )

    def inner_join(self, left: Node, condition: exp.Expr) -> tuple[Node, Sequence[Item]]:
        """The join, and the subquery's columns that are still to be computed over it."""
        if self.presence is None:
            return InnerJoin((left, self.node), tuple(self._terms(condition))), self.deferred
        return Filter(self._padded(left), all_of(self._terms(condition))), self.deferred

    def left_join(self, left: Node, condition: exp.Expr, names: Names) -> tuple[Node, Sequence[Item]]:
        """As `inner_join`, with NULLs beside a left row that has no match."""
        matched = all_of(self._terms(condition))
        if self.presence is not None:
            joined = self._padded(left)
        elif self.deferred:
            mark = names.column("matched", types.BOOLEAN)
            right = extended(self.node, [(mark, exp.true())])
            joined, matched = OuterJoin(left, right, matched, is_full=False), mark.ref
        else:
            joined = OuterJoin(left, self.node, matched, is_full=False)
        if matched == exp.true():
            return joined, self.deferred
        return joined, [(column, sql("CASE WHEN m THEN v END", m=matched, v=value)) for column, value in self.deferred]

    def mark_join(self, left: Node, condition: exp.Expr, names: Names) -> tuple[Node, exp.Expr]:
        """The left rows, and whether any of the subquery's rows meets the condition. That is never NULL."""
        matched = all_of(self._terms(condition))
        if self.presence is not None:
            return self._padded(left), sql("coalesce(m, FALSE)", m=matched)
        mark = names.column("matched", types.BOOLEAN)
        return MarkJoin(left, self.node, matched, mark), mark.ref

    def _padded(self, left: Node) -> Node:
        return OuterJoin(left, self.node, all_of(self.conditions), is_full=False)

    def _terms(self, condition: exp.Expr) -> list[exp.Expr]:
        required = self.conditions if self.presence is None else split(self.presence)
        return [*required, *split(substitute(condition, self.deferred))]


def extended(node: Node, items: Sequence[Item]) -> Node:
    return Project(node, (*passed(node.columns), *items)) if items else node
