"""ORDER BY, LIMIT and OFFSET. A table has no order, so ORDER BY alone means nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction

from sqlglot import exp

from streamer.operators.binding.context import Context
from streamer.operators.binding.scope import allow_only
from streamer.operators.errors import Unsupported
from streamer.operators.tree import Aggregate, Node, SortKey, TopK, Unary

# Spark's division and remainder round towards zero.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "intdiv": lambda a, b: int(Fraction(a, b)),
    "mod": lambda a, b: a - b * int(Fraction(a, b)),
    "abs": abs,
    "least": min,
    "greatest": max,
    "int": int,
}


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
    limited = _limited(syntax, node, terms, context)
    if any(map(syntax.args.get, ("order", "sort", "cluster"))):
        context.binder.sorted.add(limited)
    return limited


def refuse_inherited_order(node: Node, sorted_nodes: Set[Node], user: str) -> None:
    """Refuse a use of the order in which another query sorted the rows.

    SQL promises no such order, and the operator tree has none. Spark keeps it all the same, and people rely on that.
    """
    while node not in sorted_nodes:
        if not isinstance(node, Unary) or isinstance(node, Aggregate):
            return
        node = node.input
    raise Unsupported(f"{user} relies on the ORDER BY of a query below it, which is not maintained incrementally")


def _limited(syntax: exp.Expr, node: Node, terms: Sequence[SortTerm], context: Context) -> Node:
    limit, offset = _count(syntax, "limit"), _count(syntax, "offset") or 0
    if limit is None and not offset:
        return node
    if not syntax.args.get("order"):
        refuse_inherited_order(node, context.binder.sorted, "a LIMIT with no ORDER BY")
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
    return _constant(count, key)


def _constant(syntax: exp.Expr, clause: str) -> int:
    """The value of integer arithmetic on literals. Spark has checked that it is an INT and not negative."""
    syntax = syntax.unnest()
    if isinstance(syntax, exp.Cast) and syntax.to.is_type(*exp.DataType.SIGNED_INTEGER_TYPES):
        inner = syntax.this.unnest()
        is_digits = inner.is_string and inner.name.isascii() and inner.name.isdigit()
        return int(inner.name) if is_digits else _constant(inner, clause)
    if isinstance(syntax, exp.Literal) and syntax.is_int:
        return int(syntax.name)
    name = syntax.name.lower() if isinstance(syntax, exp.Anonymous) else syntax.key
    if name not in _ARITHMETIC:
        raise Unsupported(f"{clause.upper()} with more than integer arithmetic is not maintained incrementally")
    return _ARITHMETIC[name](*(_constant(part, clause) for part in syntax.iter_expressions()))
