"""A recursive CTE: an anchor, UNION or UNION ALL, and a step that reads the rows of the round before."""

from __future__ import annotations

from dataclasses import replace

from sqlglot import exp

from streamer.operators.binding.context import Context
from streamer.operators.binding.scope import Bound, allow_only
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, as_type, passed
from streamer.operators.text.recursion import mentions
from streamer.operators.tree import (
    Aggregate,
    BinaryJoin,
    Filter,
    Generate,
    InnerJoin,
    Node,
    OuterJoin,
    Previous,
    Project,
    Recursion,
    Union,
)
from streamer.operators.tree.traversal import fed_by
from streamer.operators.types import Kind


def bind_recursion(cte: exp.Expr, context: Context) -> Bound:
    """Bind a recursive CTE. `context` must already have the CTEs of a WITH inside its body."""
    name, alias, body, binder = cte.alias, cte.args["alias"], cte.this.unnest(), context.binder
    if not isinstance(body, exp.Union) or mentions(body.this, name):
        raise Unsupported(f"the recursive query {name} is not an anchor, then UNION, then one recursive step")
    allow_only(body, "this", "expression", "distinct", "with_")
    is_distinct = bool(body.args.get("distinct"))
    anchor = context.query(body.this).aliased(alias)
    names = [entry.name for entry in anchor.scope.visible]

    def fresh() -> tuple[Column, ...]:
        return tuple(binder.names.column(entry.name, entry.column.type) for entry in anchor.scope.visible)

    outputs = fresh()
    if any(entry.column.name in binder.widths for entry in anchor.scope.visible):
        raise Unsupported("a CHAR column in a recursive query is not maintained incrementally: CAST it to STRING")
    if is_distinct and not all(column.type.has_equality for column in outputs):
        raise Unsupported("a recursive UNION of maps or variants is not maintained incrementally")
    key = f"_st_previous_{outputs[0].name}"
    previous = Previous(key, tuple(zip(fresh(), (column.name for column in outputs), strict=True)), name)
    ctes = {**context.ctes, name.lower(): Bound.of(previous, names).aliased(alias)}
    step: Node = _typed_as(outputs, replace(context, ctes=ctes).query(body.expression))
    if is_distinct:
        step = _without_distinct(step)
    for node in (fed := fed_by(step, key)):
        if not _is_linear(node, [child in fed for child in node.inputs]):
            raise Unsupported(f"the recursive step of {name} does not treat each row on its own: {node.label}")
    if not fed:
        raise Unsupported(f"the planner cannot tell whether {name} is recursive")
    recursion = Recursion(_typed_as(outputs, anchor), step, outputs, key, name, is_distinct)
    return Bound.of(recursion, names).aliased(alias)


def _typed_as(outputs: tuple[Column, ...], side: Bound) -> Project:
    """Cast one side to the anchor's types. Spark does not widen the sides of a recursion as it does other unions'."""
    columns = [entry.column for entry in side.scope.visible]
    if len(columns) != len(outputs):
        raise Unsupported("the anchor and the step of a recursive query differ in their number of columns")
    pairs = list(zip(outputs, columns, strict=True))
    if any(to.type != source.type and to.type.contains(Kind.VOID) for to, source in pairs):
        raise Unsupported("a NULL in the anchor of a recursive query needs a CAST")
    return Project(side.node, tuple((to, as_type(source, to.type)) for to, source in pairs))


def _without_distinct(step: Node) -> Node:
    """Under UNION, a DISTINCT at the top of the step changes nothing."""
    if isinstance(step, Project):
        return step.with_inputs([_without_distinct(step.input)])
    if isinstance(step, Aggregate) and step.keys and not step.calls:
        return Project(step.input, tuple(passed(step.keys)))
    return step


def _is_linear(node: Node, fed: list[bool]) -> bool:
    """Whether f(R + S) = f(R) + f(S), given which of the operator's inputs come from the round before."""
    if isinstance(node, InnerJoin):
        return sum(fed) == 1
    if isinstance(node, BinaryJoin):
        return fed == [True, False] and not (isinstance(node, OuterJoin) and node.is_full)
    return isinstance(node, (Previous, Filter, Project, Generate, Union)) and all(fed)
