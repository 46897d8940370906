"""The state of one query's binding, and the steps that every clause shares."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from operators.binding.queries import bind_query
from operators.binding.scope import Bound, Context
from operators.environment import Environment, types_of
from operators.errors import Unsupported
from operators.expressions import Column, Item, Names, columns_of, passed
from operators.tree import Filter, Node, Project


class Binder:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.names = Names()
        self.obstacles: dict[str, str] = {}
        """By column name: why a query that reads the column cannot be maintained."""

    def query(self, syntax: exp.Expr, context: Context) -> Bound:
        """Bind a query. Clauses call this for their subqueries."""
        return bind_query(syntax, context)

    def items(self, node: Node, values: Sequence[tuple[str, exp.Expr]], *, row_wise: bool = True) -> list[Item]:
        """A new, typed column for each named expression over a node."""
        expressions = [value for _, value in values]
        self.check(node, *expressions)
        types = types_of(self.environment, node.columns, expressions, row_wise=row_wise)
        return [(self.names.column(name, type), value) for (name, value), type in zip(values, types, strict=True)]

    def project(self, node: Node, values: Sequence[tuple[str, exp.Expr]]) -> Project:
        return Project(node, tuple(self.items(node, values)))

    def extend(self, node: Node, values: Sequence[tuple[str, exp.Expr]]) -> tuple[Node, list[Column]]:
        """The node with more columns, and those columns."""
        items = self.items(node, values)
        return Project(node, (*passed(node.columns), *items)), [column for column, _ in items]

    def filter(self, node: Node, condition: exp.Expr) -> Node:
        self.items(node, [("condition", condition)])
        return Filter(node, condition)

    def check(self, node: Node, *expressions: exp.Expr) -> None:
        used = columns_of(*expressions)
        if stray := sorted(used - node.names):
            raise Unsupported(f"the planner cannot place the column {stray[0].rpartition('__')[0]}")
        for name in sorted(used & self.obstacles.keys()):
            raise Unsupported(self.obstacles[name])


def bind(syntax: exp.Expr, binder: Binder) -> Project:
    """The tree of a whole query. Its root has one column for each output, in order."""
    bound = binder.query(syntax, Context(binder))
    return binder.project(bound.node, [(entry.name, entry.column.ref) for entry in bound.scope.visible])
