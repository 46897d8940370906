"""Aggregate and window calls, with their FILTER, WITHIN GROUP and OVER."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import call
from streamer.operators.lowering.ordered_aggregates import sorted_values, split_order
from streamer.operators.lowering.postgres.casts import coerce, convert, plain_cast, unify
from streamer.operators.lowering.postgres.parser import refusal
from streamer.operators.lowering.postgres.predicates import sortable
from streamer.operators.lowering.postgres.scope import Scope
from streamer.operators.lowering.postgres.values import (
    DURATION,
    ELAPSED,
    INEXACT,
    NUMERIC,
    REAL,
    UNKNOWN,
    Value,
    digits_of,
    make,
    number,
    numeric,
    title,
)
from streamer.operators.lowering.postgres.windows import ordered, read_window
from streamer.operators.lowering.syntax import with_call
from streamer.operators.types import BIGINT, BOOLEAN, DOUBLE, INT, NUMBERS, STRING, Kind, Type


@dataclass(frozen=True)
class _Call:
    """An aggregate or window call to translate. `clauses` is its translated FILTER and OVER, around a placeholder."""

    name: str
    arguments: Sequence[Value]
    is_distinct: bool
    order: Sequence[exp.Expr]
    order_types: Sequence[Type]
    clauses: exp.Expr

    def over(self, type: Type, name: str, *arguments: Value, in_order: bool = False) -> Value:
        trees = [argument.tree.copy() for argument in arguments]
        called = call(name, *([exp.Distinct(expressions=trees)] if self.is_distinct else trees))
        if in_order and self.order:
            called = exp.WithinGroup(this=called, expression=exp.Order(expressions=list(self.order)))
        return Value(with_call(self.clauses, called), type)

    def same(self, type: Type) -> Value:
        return self.over(type, self.name, *self.arguments)

    @property
    def only(self) -> Value:
        if len(self.arguments) != 1:
            raise Untranslatable(f"{self.name}() takes one argument")
        return unify(self.arguments)[0][0]


def read_aggregate(syntax: exp.Expr, name: str, scope: Scope) -> Value:
    """Translate an aggregate or window call. A `name` with no translation is kept, as a user's function."""
    parts: dict[type[exp.Expr], exp.Expr] = {}
    while not isinstance(syntax, exp.Anonymous):
        parts[type(syntax)], syntax = syntax, syntax.this
    written, terms = split_order(syntax)
    if within := parts.get(exp.WithinGroup):
        terms = within.expression.expressions
    is_distinct = bool(written) and isinstance(written[0], exp.Distinct)
    if is_distinct:
        written = [part for item in written[0].expressions for part in _arguments(item, name)] + written[1:]
    arguments = [number("1") if isinstance(item, exp.Star) else scope.value(item) for item in written]
    keys = [scope.value(term.this) for term in terms]
    if name in ("array_agg", "string_agg") and not terms and scope.reads_sorted_rows:
        raise Untranslatable(f"{name}() does not keep the order of a subquery: give it an ORDER BY of its own")
    clauses: exp.Expr = exp.Null()
    if condition := parts.get(exp.Filter):
        clauses = exp.Filter(this=clauses, expression=exp.Where(this=scope.value(condition.expression.this).tree))
    if window := parts.get(exp.Window):
        clauses = read_window(window, clauses, scope, has_frame=name not in _FRAMELESS)
    order = [ordered(term, sortable(key)) for term, key in zip(terms, keys, strict=True)]
    found = _Call(name, arguments, is_distinct, order, [key.type for key in keys], clauses)
    if name not in TRANSLATIONS and terms:
        raise refusal(within or syntax)
    return TRANSLATIONS[name](found) if name in TRANSLATIONS else found.same(UNKNOWN)


def _arguments(item: exp.Expr, name: str) -> list[exp.Expr]:
    return list(item.expressions) if isinstance(item, exp.Tuple) and name == "string_agg" else [item]


def _refused(c: _Call, type: Type) -> Untranslatable:
    return Untranslatable(f"{c.name}() of {title(type)} has no faithful translation")


def _sum(c: _Call) -> Value:
    x = convert(c.only, NUMERIC) if c.only.type == BIGINT else c.only
    if x.type.kind is Kind.INTEGER:
        return c.same(BIGINT)
    if x.type.kind is Kind.DECIMAL and x.type != NUMERIC:
        whole, scale = digits_of(x.type)
        return c.over(numeric(min(whole + 10, 38 - scale), scale), "sum", x)
    return c.same({ELAPSED: DURATION, REAL: DOUBLE}.get(x.type, x.type))


def _mean(c: _Call) -> Value:
    x = c.only
    if x.type in (ELAPSED, DURATION):
        return make(DURATION, "round(x, 6)", x=c.same(DURATION))
    if x.type.kind in (Kind.INTEGER, Kind.DECIMAL):
        # Spark's mean has four more places than its argument, and PostgreSQL's has sixteen.
        fits = x.type != NUMERIC and digits_of(x.type)[0] <= 22 and digits_of(x.type)[1] <= 12
        return c.over(NUMERIC, "avg", plain_cast(x, numeric(22, 12)) if fits else x)
    if x.type.kind is not Kind.FLOAT and x.type != UNKNOWN:
        raise _refused(c, x.type)
    return c.same(DOUBLE if x.type == REAL else x.type)


def _extreme(c: _Call) -> Value:
    if c.only.type.kind is Kind.ARRAY:
        raise _refused(c, c.only.type)
    return c.over(c.only.type, c.name, Value(sortable(c.only), c.only.type))


def _correlation(c: _Call) -> Value:
    """Spark's corr raises an error where one side is constant."""
    xy, xx, yy = (c.over(DOUBLE, name, *c.arguments) for name in ("regr_sxy", "regr_sxx", "regr_syy"))
    return make(DOUBLE, "xy / nullif(sqrt(xx * yy), 0)", xy=xy, xx=xx, yy=yy)


def _array(c: _Call) -> Value:
    x, order = c.only, c.order
    if c.is_distinct and not order:
        order = [exp.Ordered(this=x.tree, nulls_first=False)]
    if x.type.kind is Kind.ARRAY:
        raise _refused(c, x.type)
    values = sorted_values(c.clauses, exp.Distinct(expressions=[x.tree]) if c.is_distinct else x.tree, order)
    count = with_call(c.clauses, call("count", 1))
    return make(types.array(x.type), "CASE WHEN n > 0 THEN xs END", n=count, xs=values)


def _string(c: _Call) -> Value:
    if len(c.arguments) != 2:
        raise Untranslatable("string_agg() takes two arguments")
    x, separator = (coerce(argument, STRING) for argument in c.arguments)
    separator.text("the separator of string_agg()")
    if not c.is_distinct:
        return c.over(STRING, "string_agg", x, separator, in_order=True)
    # Spark cannot plan an ordered string_agg(DISTINCT ...) beside another DISTINCT aggregate.
    order = c.order or [exp.Ordered(this=x.tree.copy(), nulls_first=True)]
    values = sorted_values(c.clauses, exp.Distinct(expressions=[x.tree]), order)
    count = with_call(c.clauses, call("count", x.tree))
    return make(STRING, "CASE WHEN n > 0 THEN array_join(xs, sep) END", n=count, xs=values, sep=separator.tree)


def _ordered_set(c: _Call) -> Value:
    if len(c.order) != 1 or not all(argument.is_number for argument in c.arguments):
        raise Untranslatable(f"this form of {c.name}() has no faithful translation")
    type = c.order_types[0]
    if c.name == "mode":
        return c.over(type, c.name, in_order=True)
    result = c.over(DOUBLE, c.name, *c.arguments, in_order=True)
    if c.name == "percentile_cont" and type in (ELAPSED, DURATION):
        return plain_cast(result, DURATION)
    if c.name == "percentile_cont" and type.kind in NUMBERS:
        return result
    # Spark computes a percentile as a double, which holds 15 digits.
    if type.kind is Kind.FLOAT or (type.kind in (Kind.INTEGER, Kind.DECIMAL) and sum(digits_of(type)) <= 15):
        return plain_cast(result, type)
    raise _refused(c, type)


def _neighbour(c: _Call) -> Value:
    (x, *default), type = unify([*c.arguments[:1], *c.arguments[2:]])
    if default and x.type != type:
        x = plain_cast(x, type)
    return c.over(type, c.name, x, *c.arguments[1:2], *default)


def _each(names: str, translation: Callable[[_Call], Value]) -> dict[str, Callable[[_Call], Value]]:
    return dict.fromkeys(names.split(), translation)


_REGRESSIONS = "covar_pop covar_samp regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy"
AGGREGATES = {
    **_each("count regr_count", lambda c: c.same(BIGINT)),
    **_each("min max", _extreme),
    **_each("bool_and bool_or every", lambda c: c.same(BOOLEAN)),
    **_each("bit_and bit_or bit_xor", lambda c: c.over(c.only.type, c.name, c.only)),
    **_each(
        "stddev stddev_pop stddev_samp var_pop var_samp variance",
        lambda c: c.same(DOUBLE if c.only.type in (REAL, DOUBLE) else INEXACT),
    ),
    **_each(
        f"{_REGRESSIONS} regr_avgx regr_avgy",
        lambda c: c.over(DOUBLE, c.name, *(convert(x, DOUBLE) for x in c.arguments)),
    ),
    **_each("mode percentile_cont percentile_disc", _ordered_set),
    "array_agg": _array,
    "avg": _mean,
    "corr": _correlation,
    "string_agg": _string,
    "sum": _sum,
}
_FRAMELESS = {
    **_each("row_number rank dense_rank", lambda c: plain_cast(c.same(INT), BIGINT)),
    **_each("percent_rank cume_dist", lambda c: c.same(DOUBLE)),
    **_each("lag lead", _neighbour),
    "ntile": lambda c: c.same(INT),
}
TRANSLATIONS = {
    **AGGREGATES,
    **_FRAMELESS,
    **_each("first_value last_value nth_value", lambda c: c.same(unify(c.arguments[:1])[1])),
}
