"""Correlation: the values that a subquery reads from its enclosing query.

Each outer value becomes a parameter: a column that no node of the subquery produces.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from streamer.operators.binding.binder import Binder
from streamer.operators.expressions import Column, Item, columns_of, substitute
from streamer.operators.tree import Node
from streamer.operators.tree.traversal import walk

Resolver = Callable[[Sequence[str], bool], exp.Expr | None]
"""Gives the meaning of a dotted name. The flag says that the name stands inside an aggregate call."""


class Correlation:
    """Resolves a subquery's names in the enclosing query, and makes a parameter for each value that it finds."""

    def __init__(self, binder: Binder, resolve: Resolver) -> None:
        self._binder = binder
        self._resolve = resolve
        self._parameters: dict[exp.Expr, Column] = {}

    def find(self, parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
        value = self._resolve(parts, in_aggregate)
        return None if value is None else self._parameter(parts[-1], value)

    def claim(self, call: exp.Expr) -> exp.Expr:
        """Make a parameter of an aggregate call that reads only outer values: SQL computes it in the outer query."""
        if not set() < columns_of(call) <= {column.name for column in self._parameters.values()}:
            return call
        return self._parameter("outer", substitute(call, self._items))

    def arguments(self, subquery: Node) -> list[Item]:
        """The parameters that the subquery reads, each with its value in the outer query."""
        read = {name for node in walk(subquery) for name in node.reads(node.names)}
        return [item for item in self._items if item[0].name in read]

    @property
    def _items(self) -> list[Item]:
        return [(column, value) for value, column in self._parameters.items()]

    def _parameter(self, hint: str, value: exp.Expr) -> exp.Expr:
        if value not in self._parameters:
            self._parameters[value] = self._binder.parameter(hint, self._binder.type_of(value))
            self._binder.inherit([(self._parameters[value], value)])
        return self._parameters[value].ref
