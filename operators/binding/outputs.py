"""The select list, and the clauses in which a name may mean either an output or an input column."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators.binding.context import Context
from streamer.operators.binding.generators import Generator, bind_generator, is_generator
from streamer.operators.binding.grouping import aggregate_calls
from streamer.operators.binding.scalars import bind_scalar, output_name
from streamer.operators.binding.scope import Scope
from streamer.operators.binding.stars import star_of
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import cast, columns_of, struct_field
from streamer.operators.types import INT


class Outputs:
    """A bound select list. It also binds GROUP BY, HAVING and ORDER BY, which can refer to its aliases."""

    def __init__(self, syntax: Sequence[exp.Expr], scope: Scope, context: Context) -> None:
        self._scope = scope
        self._context = context
        self.items: list[tuple[str, exp.Expr]] = []
        self.generators: list[Generator] = []
        for item in syntax:
            # An item can use the aliases before it.
            self.items += self._items(item)

    def _items(self, item: exp.Expr) -> list[tuple[str, exp.Expr]]:
        value = item.this if isinstance(item, (exp.Alias, exp.Aliases)) else item
        if is_generator(value.unnest()):
            generator = bind_generator(value.unnest(), self._scope, self._context, self._source_first)
            self.generators.append(generator)
            names = [name.name for name in item.expressions] if isinstance(item, exp.Aliases) else [item.alias]
            names = names if all(names) else [entry.name for entry in generator.scope.entries]
            return [(name, column.ref) for name, column in zip(names, generator.columns, strict=True)]
        if isinstance(item, exp.Aliases):
            raise Unsupported("a select item with several aliases is not maintained incrementally")
        if (star := star_of(item, self._scope)) is not None:
            return star
        bound = self.bind_source_first(value)
        # Spark names the cast of a column after the column.
        is_cast = isinstance(item, exp.Cast) and isinstance(bound.this, exp.Column)
        return [(item.alias or output_name(item.this if is_cast else item), bound)]

    def bind_source_first(self, syntax: exp.Expr) -> exp.Expr:
        return bind_scalar(syntax, self._scope, self._context, self._source_first)

    def _source_first(self, parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
        return self._scope.find(parts) or self._output(parts)

    def bind_having(self, syntax: exp.Expr, keys: Sequence[exp.Expr]) -> exp.Expr:
        """Bind HAVING. A name means the input column inside an aggregate call or if that is a key, else the alias."""

        def resolve(parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
            column = self._scope.find(parts)
            if column is not None and (in_aggregate or column in keys):
                return column
            output = self._output(parts)
            if (
                output is not None
                and column is not None
                and output != column
                and columns_of(column) & columns_of(*keys)
            ):
                raise Unsupported(f"{parts[0]} in HAVING names both an output and a column inside a key")
            return output or column

        return bind_scalar(syntax, self._scope, self._context, resolve)

    def bind_output_first(self, syntax: exp.Expr) -> exp.Expr:
        def resolve(parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
            is_qualified = len(parts) > 1 and any(
                e.is_of(parts[0]) and e.is_called(parts[1]) for e in self._scope.entries
            )
            if is_qualified and (whole := self._output(parts[:1])) and self._context.binder.type_of(whole).parts:
                raise Unsupported(f"{parts[0]} in ORDER BY names both an output and a table")
            output = None if is_qualified else self._output(parts)
            if output is None or (in_aggregate and any(aggregate_calls(output))):
                return self._scope.find(parts) or self._output(parts)
            if in_aggregate and self._scope.find(parts) not in (None, output):
                raise Unsupported(f"{parts[0]} in an aggregate of ORDER BY names both an output and a column")
            return output

        return bind_scalar(syntax, self._scope, self._context, resolve)

    def _output(self, parts: Sequence[str]) -> exp.Expr | None:
        matches = {value for name, value in self.items if name.lower() == parts[0].lower()}
        if len(matches) > 1:
            raise Unsupported(f"the planner finds the name {parts[0]} ambiguous")
        value = next(iter(matches), None)
        if value is not None and value.is_int and abs(value.to_py()) < 2**31:
            return cast(value, INT)
        for name in parts[1:]:
            value = value and struct_field(value, name)
        return value
