"""ORDER BY inside an aggregate call.

    string_agg(x, s ORDER BY y)  ->  string_agg(x, s) WITHIN GROUP (ORDER BY y)
    array_agg(x ORDER BY y)      ->  transform(sort_array(collect_list(struct(y, x))), e -> e.x)

The array leaves out NULLs, as Spark's array_agg does. Ties are put in the order of the values themselves.
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import call
from streamer.operators.lowering.syntax import innermost_first, sql, with_call, with_clauses


def ordered_aggregates(root: exp.Expr) -> bool:
    found = False
    for aggregate in innermost_first(root, exp.Anonymous):
        arguments, terms = split_order(aggregate)
        if not terms:
            continue
        name, whole = functions.name_of(aggregate), with_clauses(aggregate)
        if name in ("string_agg", "listagg"):
            order = exp.Order(expressions=terms)
            aggregate.replace(exp.WithinGroup(this=call(name, *arguments), expression=order))
        elif name in ("array_agg", "collect_list") and len(arguments) == 1:
            whole.replace(sql("filter(xs, _e -> _e IS NOT NULL)", xs=sorted_values(whole, arguments[0], terms)))
        else:
            raise Untranslatable(f"{name}(... ORDER BY ...) has no equivalent in Spark")
        found = True
    return found


def split_order(aggregate: exp.Expr) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """A call's arguments, and the terms of the ORDER BY that the parser hangs on the last of them."""
    arguments = list(aggregate.expressions)
    if arguments and isinstance(arguments[-1], exp.Order):
        return [*arguments[:-1], arguments[-1].this], list(arguments[-1].expressions)
    return arguments, []


def sorted_values(whole: exp.Expr, value: exp.Expr, terms: Sequence[exp.Expr]) -> exp.Expr:
    """An array of every value, NULLs too, sorted by `terms`. It keeps the FILTER and OVER of the call `whole`."""
    is_distinct = isinstance(value, exp.Distinct)
    if is_distinct:
        value = value.expressions[0]
        if any(term.this != value for term in terms):
            raise Untranslatable("array_agg(DISTINCT ...) can be ordered only by its own argument")
    keys: list[tuple[exp.Expr, bool]] = []
    for term in terms:
        descending = bool(term.args.get("desc"))
        nulls_are_small = bool(term.args.get("nulls_first")) != descending
        keys += [(sql("x IS NOT NULL" if nulls_are_small else "x IS NULL", x=term.this), descending)]
        keys += [(term.this, descending)]
    fields = [exp.Alias(this=key.copy(), alias=exp.to_identifier(f"k{n}")) for n, (key, _) in enumerate(keys)]
    row = call("struct", *fields, exp.Alias(this=value.copy(), alias=exp.to_identifier("v")))
    rows = with_call(whole, call("collect_list", exp.Distinct(expressions=[row]) if is_distinct else row))
    directions = [descending for _, descending in keys]
    if len(set(directions)) == 1:
        rows = call("sort_array", rows, not directions[0])
    elif directions:
        # The sort is stable, so the first one settles the ties.
        rows = call("array_sort", call("sort_array", rows), _comparator(directions))
    return sql("transform(xs, _e -> _e.v)", xs=rows)


def _comparator(directions: Sequence[bool]) -> exp.Expr:
    left, right = exp.to_identifier("_l"), exp.to_identifier("_r")
    branches = []
    for n, descending in enumerate(directions):
        a, b = (exp.Dot(this=side.copy(), expression=exp.to_identifier(f"k{n}")) for side in (left, right))
        for test, sign in (("a < b", -1), ("a > b", 1)):
            branches.append(exp.If(this=sql(test, a=a, b=b), true=sql("n", n=-sign if descending else sign)))
    return exp.Lambda(this=exp.Case(ifs=branches, default=exp.Literal.number(0)), expressions=[left, right])
