"""The state of one query's binding, and the steps that every clause shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot import exp

from streamer.operators.environment import Environment, types_of
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, Item, Names, columns_of, null, passed, replace_parts
from streamer.operators.tree import Filter, Node, Project
from streamer.operators.types import Type


class _KnownNames(Names):
    """A name generator that remembers its columns, so that an expression can be typed before it has an input node."""

    def __init__(self) -> None:
        super().__init__()
        self.columns: dict[str, Column] = {}

    def column(self, hint: str, type: Type) -> Column:
        column = super().column(hint, type)
        self.columns[column.name] = column
        return column


class Binder:
    """Makes the uniquely named, typed columns of one statement, and the projections and filters that compute them."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.names = _KnownNames()
        self._parameters: dict[str, Column] = {}
        self._placeholders: dict[str, Type] = {}
        self.obstacles: dict[str, str] = {}
        """By column name: why a query that reads the column cannot be maintained."""
        self.sorted: set[Node] = set()
        """The results of queries that have an ORDER BY."""
        self.widths: dict[str, int] = {}
        """By column name: n, where Spark sees the column as CHAR(n)."""

    def parameter(self, hint: str, type: Type) -> Column:
        """A column that stands for a value of an outer query. Any node may read it."""
        column = self.names.column(hint, type)
        self._parameters[column.name] = column
        return column

    def placeholder(self, name: str, type: Type) -> None:
        """Declare a function that Spark does not know and that stands for a subquery, so that calls can be typed."""
        self._placeholders[name] = type

    def is_outer(self, value: exp.Expr) -> bool:
        """Whether a value reads only columns of an enclosing query, and so is constant within the subquery."""
        return set() < columns_of(value) <= self._parameters.keys()

    def type_of(self, value: exp.Expr) -> Type:
        def as_null(node: exp.Expr) -> exp.Expr | None:
            is_placeholder = isinstance(node, exp.Anonymous) and node.name in self._placeholders
            return null(self._placeholders[node.name]) if is_placeholder else None

        value = replace_parts(value, as_null)
        columns = [self.names.columns[name] for name in columns_of(value)]
        return types_of(self.environment, columns, [value], row_wise=False)[0]

    def items(self, node: Node, values: Sequence[tuple[str, exp.Expr]], *, row_wise: bool = True) -> list[Item]:
        """A new, typed column for each named expression over a node."""
        expressions = [value for _, value in values]
        self.check(node, *expressions)
        types = types_of(self.environment, [*node.columns, *self._parameters.values()], expressions, row_wise=row_wise)
        items = [(self.names.column(name, type), value) for (name, value), type in zip(values, types, strict=True)]
        self.inherit(items)
        return items

    def inherit(self, items: Iterable[Item]) -> None:
        """Carry CHAR(n) widths over to the columns that only rename a CHAR column."""
        for column, value in items:
            if isinstance(value, exp.Column) and value.name in self.widths:
                self.widths[column.name] = self.widths[value.name]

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
        """Refuse expressions that read a column which the node lacks, or which cannot be maintained."""
        used = columns_of(*expressions)
        if stray := sorted(used - node.names - self._parameters.keys()):
            raise Unsupported(f"the planner cannot place the column {stray[0].rpartition('__')[0]}")
        if blocked := used & self.obstacles.keys():
            raise Unsupported(self.obstacles[min(blocked)])
