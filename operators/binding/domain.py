"""A subquery's domain: the distinct values that the outer rows give to its parameters.

Joined to its domain, any subquery is computed once for each of them, and reads a column in the parameter's place.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, Item, Names, as_type, cast, columns_of
from streamer.operators.tree import Aggregate, InnerJoin, MarkJoin, Node, OuterJoin, Project
from streamer.operators.types import Kind


class Domain:
    """Builds the domain of any subset of a subquery's parameters, once for each subset."""

    def __init__(self, outer: Node, arguments: Sequence[Item], names: Names) -> None:
        self._outer = outer
        self._arguments = arguments
        self._names = names
        self._distinct: dict[frozenset[str], Aggregate] = {}

    def rows(self, parameters: Set[str]) -> tuple[Node, dict[Column, Column]]:
        """The domain of these parameters under fresh column names, and the column that stands for each."""
        chosen = [item for item in self._arguments if item[0].name in parameters]
        wanted = frozenset(parameters)
        if wanted not in self._distinct:
            items = tuple(self._key(column, value) for column, value in chosen)
            source = _supplier(self._outer, columns_of(*(value for _, value in chosen)))
            self._distinct[wanted] = Aggregate(Project(source, items), tuple(key for key, _ in items), ())
        distinct = self._distinct[wanted]
        copies = {column: self._names.column(column.name, column.type) for column, _ in chosen}
        values = ((copy, as_type(key, copy.type)) for copy, key in zip(copies.values(), distinct.keys, strict=True))
        return Project(distinct, tuple(values)), copies

    def _key(self, parameter: Column, value: exp.Expr) -> Item:
        if parameter.type.is_plain:
            return self._names.column(parameter.name, parameter.type), value
        if parameter.type.kind is Kind.FLOAT:
            # GROUP BY merges -0.0 and 0.0, which the subquery may tell apart. A float's text is exact.
            return self._names.column(parameter.name, types.STRING), cast(value, types.STRING)
        raise Unsupported(f"this subquery would have to be stored for each outer value of type {parameter.type.sql}")


def _supplier(node: Node, used: Set[str]) -> Node:
    """The part of the outer query that has these columns, without the joins that only repeat its rows."""
    parts: Sequence[Node] = ()
    if isinstance(node, InnerJoin) and not node.conditions:
        parts = node.sides
    elif isinstance(node, MarkJoin) or (isinstance(node, OuterJoin) and not node.is_full):
        parts = [node.left]
    return next((_supplier(part, used) for part in parts if used <= part.names), node)
