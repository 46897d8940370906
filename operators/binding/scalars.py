"""Scalar expressions: names become columns of the tree, and the rest stays as written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.binding.context import Context
from streamer.operators.binding.correlation import Correlation, Resolver
from streamer.operators.binding.padding import compares, padded
from streamer.operators.binding.scope import Scope
from streamer.operators.binding.stars import star_of, struct_of
from streamer.operators.binding.subqueries import Form
from streamer.operators.dialect import render
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import GENERATED_NAME, call, each, quoted, replace_parts, struct_field

_ZIPPED = exp.to_identifier("_st_zipped")


def bind_scalar(
    syntax: exp.Expr, scope: Scope, context: Context, resolve: Resolver | None = None, *, is_plain: bool = False
) -> exp.Expr:
    """The expression over the scope's columns, without parentheses and with function names in lower case.

    Unless it `is_plain`, it may read an outer query, and hold subqueries, which the caller must then attach.
    """
    return _Scalar(scope, resolve or (lambda parts, _: scope.find(parts)), context, is_plain).bind(syntax, False)


def name_resolver(scope: Scope, context: Context) -> Resolver:
    """Looks for a name in the scope, and then in the outer query."""
    return _Scalar(scope, lambda parts, _: scope.find(parts), context).find


def output_name(syntax: exp.Expr) -> str:
    """The name that a select item or a struct field can be referred to by, or else the empty string."""
    while isinstance(syntax, exp.Paren):
        syntax = syntax.this
    if isinstance(syntax, exp.Alias):
        return syntax.alias
    is_field = isinstance(syntax, exp.Dot) and not isinstance(syntax.expression, exp.Func)
    return syntax.name if is_field or isinstance(syntax, (exp.Column, exp.Identifier)) else ""


class _Scalar:
    """Binds the expressions of one clause, by that clause's rule for resolving names."""

    def __init__(self, scope: Scope, resolve: Resolver, context: Context, is_plain: bool = False) -> None:
        self._scope = scope
        self._resolve = resolve
        self._context = context
        self._is_plain = is_plain
        self._outer = None if is_plain else context.outer

    def bind(self, syntax: exp.Expr, in_aggregate: bool) -> exp.Expr:
        return replace_parts(syntax, lambda node: self._node(node, in_aggregate))

    def find(self, parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
        value = self._resolve(parts, in_aggregate)
        return self._outer.find(parts, in_aggregate) if value is None and self._outer else value

    def _node(self, node: exp.Expr, in_aggregate: bool) -> exp.Expr | None:
        if self._context.binder.widths and compares(node):
            is_call = isinstance(node, exp.Anonymous)
            bound = (
                self._call(node, in_aggregate)
                if is_call
                else self._children(node, lambda c: self.bind(c, in_aggregate))
            )
            return padded(node, bound, self._context.binder.widths)
        if isinstance(node, exp.Not) and node.find(exp.Query, exp.Values):
            return self._signed(node, False, in_aggregate)
        if _list_query(node):
            return self._membership(node, Form.IN, in_aggregate)
        if isinstance(node, exp.Exists):
            return self._subquery(Form.EXISTS, node.this, [], in_aggregate)
        if isinstance(node, (exp.Query, exp.Values)):
            return self._subquery(Form.SCALAR, node, [], in_aggregate)
        if isinstance(node, exp.Window):
            return self._windowed(node)
        if isinstance(node, exp.Paren):
            return self.bind(node.this, in_aggregate)
        if isinstance(node, exp.Distinct):
            return exp.Distinct(expressions=self._arguments(node.expressions, in_aggregate))
        if isinstance(node, exp.Star):
            raise Unsupported("* is not maintained incrementally in this place")
        if not in_aggregate and functions.is_aggregate(node):
            bound = self.bind(node, True)
            return self._outer.claim(bound) if self._outer else bound
        if isinstance(node, exp.Column):
            return self._column(node, in_aggregate)
        if isinstance(node, exp.Lambda):
            return self._lambda(node, in_aggregate)
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            return self._qualified_call(node, in_aggregate)
        if isinstance(node, exp.Tuple):
            return self._struct(node.expressions, in_aggregate)
        if isinstance(node, exp.Anonymous):
            return self._call(node, in_aggregate)
        return None

    def _signed(self, node: exp.Expr, is_negated: bool, in_aggregate: bool) -> exp.Expr:
        """Bind a condition while counting the NOTs above it: under an odd number, an IN is bound as NOT IN."""
        if isinstance(node, exp.Paren):
            return self._signed(node.this, is_negated, in_aggregate)
        if isinstance(node, (exp.Not, exp.And, exp.Or)):
            inside = is_negated != isinstance(node, exp.Not)
            return self._children(node, lambda child: self._signed(child, inside, in_aggregate))
        if is_negated and _list_query(node):
            return self._membership(node, Form.MAYBE_IN, in_aggregate)
        return self.bind(node, in_aggregate)

    def _membership(self, node: exp.Expr, form: Form, in_aggregate: bool) -> exp.Expr:
        left, query = self.bind(node.this, in_aggregate), _list_query(node)
        assert query is not None
        if isinstance(query.this, exp.Subquery) and not query.this.args.get("limit"):
            raise Unsupported(
                "IN ((SELECT ...)) can mean a list of one scalar subquery: write it with one pair of parentheses"
            )
        is_row = isinstance(left, exp.Anonymous) and left.name == "struct"
        operands = [part.unalias() for part in left.expressions] if is_row else [left]
        return self._subquery(form, query, operands, in_aggregate)

    def _subquery(self, form: Form, query: exp.Expr, operands: Sequence[exp.Expr], in_aggregate: bool) -> exp.Expr:
        if self._is_plain:
            raise Unsupported("a subquery in this clause is not maintained incrementally")

        def resolve(parts: Sequence[str], in_inner_aggregate: bool) -> exp.Expr | None:
            return self.find(parts, in_aggregate or in_inner_aggregate)

        correlation = Correlation(self._context.binder, resolve)
        bound = replace(self._context, outer=correlation).query(query)
        return self._context.subqueries.add(form, bound, correlation, operands)

    def _windowed(self, node: exp.Expr) -> exp.Expr:
        """Bind a window call. The function under OVER is no GROUP BY aggregate, though its arguments may be."""
        if isinstance(node, exp.Anonymous):
            return self._call(node, False)
        return self._children(
            node, lambda child: self._windowed(child) if child is node.this else self.bind(child, False)
        )

    @staticmethod
    def _children(node: exp.Expr, bind: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
        def bound(value: object) -> object:
            if isinstance(value, list):
                return [bound(part) for part in value]
            return bind(value) if isinstance(value, exp.Expr) else value

        return type(node)(**{key: bound(value) for key, value in node.args.items()})

    def _lambda(self, node: exp.Lambda, in_aggregate: bool) -> exp.Expr:
        """Bind a lambda. sqlglot takes its variable in another letter case for a column, so that is undone first."""
        variables = {variable.name.lower() for variable in node.expressions}
        if any(GENERATED_NAME.fullmatch(name) for name in variables):
            raise Unsupported("a lambda variable is named like one of the planner's columns")

        def variable(part: exp.Expr) -> exp.Expr | None:
            if not isinstance(part, exp.Column) or part.parts[0].name.lower() not in variables:
                return None
            first: exp.Expr = part.parts[0].copy()
            return reduce(struct_field, (name.name for name in part.parts[1:]), first)

        return self._children(node, lambda child: self.bind(replace_parts(child, variable), in_aggregate))

    def _column(self, node: exp.Column, in_aggregate: bool) -> exp.Expr:
        parts = [part.name for part in node.parts]
        value = self.find(parts, in_aggregate)
        if value is None:
            raise Unsupported(f"the planner cannot resolve the name {'.'.join(parts)}")
        return value

    def _call(self, node: exp.Expr, in_aggregate: bool) -> exp.Expr:
        name, arguments = node.name.lower(), list(node.expressions)
        if name in functions.GENERATORS:
            raise Unsupported(f"the generator {name}() inside an expression is not maintained incrementally")
        if name == "arrays_zip":
            return self._zipped(arguments, in_aggregate)
        if name == "struct":
            return self._struct(arguments, in_aggregate)
        if name == "count" and len(arguments) == 1 and isinstance(arguments[0], exp.Star):
            return call(name, 1)
        bound: list[exp.Expr] = []
        if name in functions.WITH_UNIT and len(arguments) == 3:
            bound.append(exp.var(arguments.pop(0).name))
        bound += self._arguments(arguments, in_aggregate)
        return exp.Anonymous(this=node.this if isinstance(node.this, exp.Identifier) else name, expressions=bound)

    def _arguments(self, arguments: Sequence[exp.Expr], in_aggregate: bool) -> list[exp.Expr]:
        bound = []
        for argument in arguments:
            star = star_of(argument, self._scope)
            bound += [self.bind(argument, in_aggregate)] if star is None else [value for _, value in star]
        return bound

    def _qualified_call(self, node: exp.Dot, in_aggregate: bool) -> exp.Expr:
        """The qualifier becomes part of the name, so that `shop.max(x)` is not taken for the aggregate."""
        qualifier = list(node.this.find_all(exp.Identifier, bfs=False))
        name = ".".join(render(quoted(part.name)) for part in [*qualifier, node.expression])
        return self._call(exp.Anonymous(this=name, expressions=node.copy().expression.expressions), in_aggregate)

    def _struct(self, arguments: Sequence[exp.Expr], in_aggregate: bool) -> exp.Expr:
        """A struct names its fields after its columns, so the names that the user knows are spelled out."""
        fields = self._named([*map(_named_after_key, arguments)], in_aggregate)
        return struct_of((name or f"col{position}", value) for position, (name, value) in enumerate(fields, 1))

    def _zipped(self, arguments: Sequence[exp.Expr], in_aggregate: bool) -> exp.Expr:
        """Keep the field names that arrays_zip() takes from its columns, which binding renames.

        It accepts no aliases, but numbers the fields of computed arguments. So all are made computed, and then renamed.
        """
        fields = self._named(arguments, in_aggregate)
        numbered = call("arrays_zip", *(call("coalesce", value) for _, value in fields))
        named = struct_of((name or str(n), struct_field(_ZIPPED.copy(), str(n))) for n, (name, _) in enumerate(fields))
        return each(numbered, _ZIPPED.copy(), named)

    def _named(self, arguments: Sequence[exp.Expr], in_aggregate: bool) -> list[tuple[str, exp.Expr]]:
        fields: list[tuple[str, exp.Expr]] = []
        for argument in arguments:
            star = star_of(argument, self._scope)
            if star is not None and not all(name for name, _ in star):
                raise Unsupported("a struct of a column with no alias is not maintained incrementally")
            fields += [(output_name(argument), self.bind(argument.unalias(), in_aggregate))] if star is None else star
        return fields


def _named_after_key(field: exp.Expr) -> exp.Expr:
    """Give `m['a']` the alias `a`, which is Spark's name for it as a struct field."""
    key = field.unnest().expressions[0] if isinstance(field.unnest(), exp.Bracket) else None
    return exp.Alias(this=field, alias=quoted(key.name)) if key is not None and key.is_string else field


def _list_query(node: exp.Expr) -> exp.Expr | None:
    """The subquery to the right of IN."""
    if not isinstance(node, exp.In):
        return None
    is_values = len(node.expressions) == 1 and isinstance(node.expressions[0], exp.Values)
    query: exp.Expr | None = node.expressions[0] if is_values else node.args.get("query")
    return query
