"""ORDER BY, LIMIT and OFFSET. A table has no order, so ORDER BY alone means nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from operators.binding.scope import Context, allow_only
from operators.errors import Unsupported
from operators.tree import Node, SortKey, TopK

LIMITING = ("order", "limit", "offset")


@dataclass(frozen=True)
class SortTerm:
    value: exp.Expr
    descending: bool
    nulls_first: bool


def ordinal(syntax: exp.Expr) -> int | None:
    """The zero-based select item that `GROUP BY 2` or `ORDER BY 2` points at."""
    return int(syntax.name) - 1 if isinstance(syntax, exp.Literal) and syntax.is_int else None


def sort_terms(syntax: exp.Expr, outputs: Sequence[exp.Expr], bind: Callable[[exp.Expr], exp.Expr]) -> list[SortTerm]:
    """The terms that decide which rows a LIMIT or an OFFSET keeps."""
    order = syntax.args.get("order")
    if order is None or (_count(syntax, "limit") is None and not _count(syntax, "offset")):
        return []
    terms = []
    for ordered in order.expressions:
        key = ordered.this.unnest()
        if isinstance(key, exp.Var) and key.name.upper() == "ALL":
            values = list(outputs)
        else:
            position = ordinal(key)
            values = [bind(key) if position is None else outputs[position]]
        terms += [SortTerm(v, bool(ordered.args.get("desc")), bool(ordered.args.get("nulls_first"))) for v in values]
    return terms


def bind_limit(syntax: exp.Expr, node: Node, terms: Sequence[SortTerm], context: Context) -> Node:
    limit, offset = _count(syntax, "limit"), _count(syntax, "offset") or 0
    if limit is None and not offset:
        return node
    columns = {column.name: column for column in node.columns}
    computed = [("sort", term.value) for term in terms if not isinstance(term.value, exp.Column)]
    node, added = context.binder.extend(node, computed)
    context.binder.check(node, *(term.value for term in terms))
    order = tuple(
        SortKey(
            columns[t.value.name] if isinstance(t.value, exp.Column) else added.pop(0),
            t.descending,
            t.nulls_first,
        )
        for t in terms
    )
    if offset and limit is not None:
        # The skipped rows are kept too: a change among them moves the page.
        node = TopK(node, order, limit + offset)
    return TopK(node, order, limit, offset)


def _count(syntax: exp.Expr, key: str) -> int | None:
    clause = syntax.args.get(key)
    if clause is None:
        return None
    allow_only(clause, "expression")
    count = clause.expression.unnest()
    if count.name.upper() == "ALL":
        return None
    if not (isinstance(count, exp.Literal) and count.is_int):
        raise Unsupported(f"{key.upper()} with a computed count is not maintained incrementally")
    return int(count.name)
