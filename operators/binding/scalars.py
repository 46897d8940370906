"""Scalar expressions: names become columns of the tree, and the rest stays as written."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from operators import functions
from operators.binding.scope import Scope
from operators.errors import Unsupported
from operators.expressions import GENERATED_NAME, call, quoted, replace

Resolver = Callable[[Sequence[str], bool], exp.Expr | None]
"""Gives the meaning of a dotted name. The flag says that the name stands inside an aggregate call."""


def bind_scalar(syntax: exp.Expr, scope: Scope, resolve: Resolver | None = None) -> exp.Expr:
    """The expression over the scope's columns, without parentheses and with function names in lower case."""
    return _Scalar(scope, resolve or (lambda parts, _: scope.find(parts))).bind(syntax, False)


def star_of(syntax: exp.Expr, scope: Scope) -> list[tuple[str, exp.Expr]] | None:
    """The names and values of a star, or None if this is not one."""
    star = syntax.this if isinstance(syntax, exp.Column) else syntax
    if not isinstance(star, exp.Star):
        return None
    qualifier = [part.name for part in syntax.parts[:-1]] if isinstance(syntax, exp.Column) else []
    expanded = scope.star(qualifier)
    excepted = [scope.find([*qualifier, column.name]) for column in star.args.get("except_") or []]
    nested = any(column.args.get("table") for column in star.args.get("except_") or [])
    if nested or any(value for key, value in star.args.items() if key != "except_"):
        raise Unsupported("this form of * is not maintained incrementally")
    return [(name, value) for name, value in expanded if value not in excepted]


def output_name(syntax: exp.Expr) -> str:
    """The name that a select item or a struct field can be referred to by, or else the empty string."""
    syntax = syntax.unnest()
    if isinstance(syntax, exp.Alias):
        return syntax.alias
    return syntax.name if isinstance(syntax, (exp.Column, exp.Dot, exp.Identifier)) else ""


class _Scalar:
    def __init__(self, scope: Scope, resolve: Resolver) -> None:
        self._scope = scope
        self._resolve = resolve

    def bind(self, syntax: exp.Expr, in_aggregate: bool) -> exp.Expr:
        return replace(syntax, lambda node: self._node(node, in_aggregate))

    def _node(self, node: exp.Expr, in_aggregate: bool) -> exp.Expr | None:
        if isinstance(node, (exp.Query, exp.Exists)):
            raise Unsupported("a subquery outside FROM is not maintained incrementally")
        if isinstance(node, exp.Window):
            return self._windowed(node)
        if isinstance(node, exp.Paren):
            return self.bind(node.this, in_aggregate)
        if not in_aggregate and functions.is_aggregate(node):
            return self.bind(node, True)
        if isinstance(node, exp.Column):
            return self._column(node, in_aggregate)
        if isinstance(node, exp.Lambda) and any(GENERATED_NAME.fullmatch(v.name) for v in node.expressions):
            raise Unsupported("a lambda variable is named like one of the planner's columns")
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            raise Unsupported(f"the qualified function {node.expression.name}() is not maintained incrementally")
        if isinstance(node, exp.Tuple):
            return call("struct", *self._fields(node.expressions, in_aggregate))
        if isinstance(node, exp.Anonymous):
            return self._call(node, in_aggregate)
        return None

    def _windowed(self, node: exp.Expr) -> exp.Expr:
        """The call under OVER, FILTER and the like is no aggregate call, though its arguments may be."""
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

    def _column(self, node: exp.Column, in_aggregate: bool) -> exp.Expr:
        parts = [part.name for part in node.parts]
        value = self._resolve(parts, in_aggregate)
        if value is None:
            raise Unsupported(f"the planner cannot resolve the name {'.'.join(parts)}")
        return value

    def _call(self, node: exp.Anonymous, in_aggregate: bool) -> exp.Expr:
        name, arguments = node.name.lower(), list(node.expressions)
        if name in functions.GENERATORS:
            raise Unsupported(f"the generator {name}() is not maintained incrementally")
        if name == "arrays_zip":
            raise Unsupported("arrays_zip(), which names its fields after its columns, is not maintained incrementally")
        if name == "struct":
            return call(name, *self._fields(arguments, in_aggregate))
        if name == "count" and len(arguments) == 1 and isinstance(arguments[0], exp.Star):
            return call(name, 1)
        bound: list[exp.Expr] = []
        if name in functions.WITH_UNIT and len(arguments) == 3:
            bound.append(exp.var(arguments.pop(0).name))
        for argument in arguments:
            star = star_of(argument, self._scope)
            bound += [self.bind(argument, in_aggregate)] if star is None else [value for _, value in star]
        return exp.Anonymous(this=node.this if isinstance(node.this, exp.Identifier) else name, expressions=bound)

    def _fields(self, arguments: Sequence[exp.Expr], in_aggregate: bool) -> list[exp.Expr]:
        """A struct names its fields after its columns, so the names that the user knows are spelled out."""
        fields: list[tuple[str, exp.Expr]] = []
        for argument in arguments:
            star = star_of(argument, self._scope)
            fields += [(output_name(argument), self.bind(argument.unalias(), in_aggregate))] if star is None else star
        return [
            exp.Alias(this=value, alias=quoted(name or f"col{position}"))
            for position, (name, value) in enumerate(fields, 1)
        ]
