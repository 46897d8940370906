"""UNION, INTERSECT and EXCEPT, with and without ALL.

How often a row is in the result follows from how often it is in each operand. So a whole chain of set
operations is one aggregate, which stores those counts for each distinct row:

    a EXCEPT ALL b      row | in a | in b | copies = greatest(a - b, 0)
                         x  |  3   |  1   |   2
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import types
from streamer.operators.binding.context import Context
from streamer.operators.binding.scope import Bound, allow_only
from streamer.operators.dialect import LIMITING
from streamer.operators.expressions import Column, as_type, cast, null, passed, sql
from streamer.operators.planner.netting import repeaters
from streamer.operators.storage import stored_type
from streamer.operators.tree import Aggregate, Filter, Generate, Node, Project, Union
from streamer.operators.types import Kind, Type

_COPIES = {
    "union all": "l + r",
    "union": "least(l + r, 1)",
    "intersect all": "least(l, r)",
    "intersect": "least(l, r, 1)",
    "except all": "greatest(l - r, 0)",
    "except": "CASE WHEN r = 0 THEN least(l, 1) ELSE 0 END",
}


@dataclass(frozen=True)
class _Operand:
    """A relation, and the operator that combines it with all those before it."""

    operator: str
    node: Node
    columns: Sequence[Column]


def bind_set_operation(syntax: exp.SetOperation, context: Context) -> Bound:
    first, links = _chain(syntax)
    bound = context.query(first)
    operands = [_operand("union all", bound)]
    common = [column.type for column in operands[0].columns]
    for link in links:
        operator = link.key if link.args.get("distinct") else f"{link.key} all"
        operand = _operand(operator, context.query(link.expression))
        wider = widened(common, [column.type for column in operand.columns], context)
        # Spark widens pair by pair, so the operands so far are compared in the types that they share.
        # Under a collation, each pair also chooses the spellings that the next one sees.
        if wider != common or (len(operands) > 1 and any(type.contains(Kind.COLLATED) for type in common)):
            node, columns = _combined(operands, common, context)
            operands, common = [_Operand("union all", node, columns)], wider
        operands.append(operand)
    node, columns = _combined(operands, common, context)
    return Bound.of(Project(node, tuple(passed(columns))), [entry.name for entry in bound.scope.visible])


def widened(left: Sequence[Type], right: Sequence[Type], context: Context) -> list[Type]:
    """The types that Spark gives the union of two rows."""
    if list(left) == list(right):
        return list(left)
    rows = [exp.Select(expressions=[null(type) for type in side]) for side in (left, right)]
    both = exp.Union(this=rows[0], expression=rows[1], distinct=False)
    probe = exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Subquery(this=both)))
    return context.binder.environment.types(probe, row_wise=False)


def _chain(syntax: exp.SetOperation) -> tuple[exp.Expr, list[exp.SetOperation]]:
    """The first operand, and the operations from left to right. The parser has bracketed each INTERSECT."""
    links = [syntax]
    while isinstance(left := links[-1].this, exp.SetOperation) and not any(map(left.args.get, ("with_", *LIMITING))):
        links.append(left)
    for link in links:
        allow_only(link, "this", "expression", "distinct", "with_", *LIMITING)
    return left, links[::-1]


def _operand(operator: str, bound: Bound) -> _Operand:
    return _Operand(operator, bound.node, [entry.column for entry in bound.scope.visible])


def _combined(operands: Sequence[_Operand], common: Sequence[Type], context: Context) -> tuple[Node, Sequence[Column]]:
    """The chain's result, and its columns."""
    names = context.binder.names
    columns = tuple(names.column(source.name, type) for source, type in zip(operands[0].columns, common, strict=True))
    pairs = zip(columns, operands[0].columns, strict=True)
    context.binder.inherit((column, source.ref) for column, source in pairs if column.type == source.type)
    branches: list[Node] = [_aligned(operand, columns) for operand in operands]
    operators = [operand.operator for operand in operands]
    # The operands after the last operator that compares rows need no state.
    compared = max((n for n, operator in enumerate(operators, 1) if operator != "union all"), default=0)
    if not set(operators) <= {"union", "union all"}:
        branches[:compared] = [_counted(branches[:compared], operators[:compared], context)]
    elif compared:
        branches[:compared] = [Aggregate(Union(tuple(branches[:compared]), columns), columns, ())]
    return Union(tuple(branches), columns) if len(branches) > 1 else branches[0], columns


def _aligned(operand: _Operand, columns: Sequence[Column]) -> Project:
    pairs = zip(columns, operand.columns, strict=True)
    return Project(operand.node, tuple((to, as_type(source, to.type)) for to, source in pairs))


def _counted(branches: Sequence[Node], operators: Sequence[str], context: Context) -> Node:
    names, columns = context.binder.names, branches[0].columns
    side = names.column("side", types.INT)
    tagged: list[Node] = []
    sides: list[tuple[str, Column]] = []
    for branch, operator in zip(branches, operators, strict=True):
        # a EXCEPT b EXCEPT c is a EXCEPT (b UNION ALL c), so a run of one operator needs only one count.
        if not sides or operator != sides[-1][0] or operator.startswith("intersect"):
            sides.append((operator, names.column("count", types.BIGINT)))
        tagged.append(Project(branch, (*passed(columns), (side, exp.convert(len(sides))))))
    counts = tuple(
        (count, sql("count(CASE WHEN side = n THEN 1 END)", side=side, n=n)) for n, (_, count) in enumerate(sides, 1)
    )
    copies: exp.Expr = sides[0][1].ref
    for operator, count in sides[1:]:
        copies = sql(_COPIES[operator], l=copies, r=count)
    # A collated value is shown in the least spelling that the left operand has.
    least = {c: names.column("spelling", stored_type(c.type)) for c in columns if c.type.contains(Kind.COLLATED)}
    spellings = [(to, sql("min(CASE WHEN s = 1 THEN v END)", s=side, v=cast(c, to.type))) for c, to in least.items()]
    node: Node = Aggregate(Union(tuple(tagged), (*columns, side)), columns, (*counts, *spellings))
    node = Filter(node, sql("n > 0", n=copies))
    if operators[-1].endswith("all"):
        chunk, copy = names.column("chunk", types.BIGINT), names.column("copy", types.BIGINT)
        chunks, rest = repeaters(copies, chunk)
        node = Generate(Generate(node, chunks, (chunk,)), rest, (copy,))
    if least:
        shown = {c: names.column(c.name, c.type) for c in columns}
        node = Project(node, tuple((shown[c], cast(least[c], c.type) if c in least else c.ref) for c in columns))
        return Project(node, tuple((c, shown[c].ref) for c in columns))
    return Project(node, tuple(passed(columns)))
