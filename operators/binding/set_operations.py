"""UNION, with and without ALL."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from operators.binding.limits import LIMITING
from operators.binding.scope import Bound, Context, allow_only
from operators.errors import Unsupported
from operators.expressions import Column, cast, null
from operators.tree import Aggregate, Node, Project, Union


def bind_set_operation(syntax: exp.SetOperation, context: Context) -> Bound:
    if not isinstance(syntax, exp.Union):
        raise Unsupported(f"{syntax.key.upper()} is not maintained incrementally")
    allow_only(syntax, "this", "expression", "distinct", "with_", *LIMITING)
    sides = [context.binder.query(side, context) for side in (syntax.this, syntax.expression)]
    branches, columns = _aligned(sides, context)
    node: Node = Union(branches, columns)
    if syntax.args.get("distinct"):
        node = Aggregate(node, columns, ())
    return Bound.of(node, [entry.name for entry in sides[0].scope.visible])


def _aligned(sides: Sequence[Bound], context: Context) -> tuple[tuple[Node, ...], tuple[Column, ...]]:
    """The sides with the same columns, each of the type that Spark widens it to."""
    outputs = [[entry.column for entry in side.scope.visible] for side in sides]
    types = [column.type for column in outputs[0]]
    if any([column.type for column in columns] != types for columns in outputs):
        rows = [exp.Select(expressions=[null(column.type) for column in columns]) for columns in outputs]
        both = exp.Union(this=rows[0], expression=rows[1], distinct=False)
        probe = exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Subquery(this=both)))
        types = context.binder.environment.types(probe, row_wise=False)
    common = tuple(context.binder.names.column(c.name, type) for c, type in zip(outputs[0], types, strict=True))
    branches = tuple(
        Project(
            side.node,
            tuple(
                (to, own.ref if own.type == to.type else cast(own, to.type))
                for to, own in zip(common, columns, strict=True)
            ),
        )
        for side, columns in zip(sides, outputs, strict=True)
    )
    return branches, common
