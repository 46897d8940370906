"""What each aggregate function keeps for a group, and how that state takes a change.

A group's state is computed three times by the same aggregates: it is stored for the old rows, and
taken of the rows that came and of those that went. `WEIGHT` tags these 0, +1 and -1, and a fold is an
aggregate over the tagged states.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from operators import types
from operators.expressions import Column, call, cast, sql, try_cast
from operators.plan import WEIGHT
from operators.types import Kind, Type


@dataclass(frozen=True)
class State:
    column: Column
    of_rows: exp.Expr
    fold: exp.Expr


@dataclass(frozen=True)
class Accumulator:
    """`value` is over the folded state. `unsure` is a fold that is true where only a rescan can answer."""

    states: tuple[State, ...]
    value: exp.Expr
    unsure: exp.Expr | None = None
    needs_real_rows: bool = False


def _counter(column: Column, counted: exp.Expr) -> State:
    return State(column, call("count", counted), cast(call("sum", _signed(column)), types.BIGINT))


def _signed(column: Column) -> exp.Expr:
    negated: exp.Expr = exp.Neg(this=column.ref)
    if column.type.precision > 34:
        # Spark rounds the negation of a decimal to 34 digits. Its text has them all.
        text = cast(column, types.STRING)
        negated = cast(sql("CASE WHEN x < 0 THEN substr(t, 2) ELSE concat('-', t) END", x=column, t=text), column.type)
    return sql("CASE WHEN w < 0 THEN negated ELSE x END", w=WEIGHT, negated=negated, x=column)


def _state_column(argument: Column, part: str, type: Type) -> Column:
    return Column(f"{argument.name}_{part}", type)


ROWS = _counter(Column("_st_rows", types.BIGINT), sql("1"))


def _non_null(argument: Column) -> State:
    return _counter(_state_column(argument, "count", types.BIGINT), argument.ref)


def count(argument: Column, result: Type) -> Accumulator:
    state = _non_null(argument)
    return Accumulator((state,), state.column.ref)


def _exact_total(argument: Column, type: Type) -> Accumulator:
    """The sum of integers or decimals, and NULL when there are none."""
    n = _non_null(argument)
    column = _state_column(argument, type.kind.name.lower(), type)
    summed = argument.ref if argument.type.kind is type.kind else cast(argument, type)
    fold = sql("CASE WHEN n > 0 THEN total END", n=n.fold, total=cast(call("sum", _signed(column)), type))
    # Without ANSI mode, a decimal that overflows becomes NULL.
    overflowed = sql(
        "n > 0 AND (total IS NULL OR count(CASE WHEN each > 0 AND x IS NULL THEN 1 END) > 0)",
        n=n.fold,
        total=fold,
        each=n.column,
        x=column,
    )
    total = State(column, cast(call("sum", summed), type), fold)
    return Accumulator((n, total), column.ref, overflowed if type.kind is Kind.DECIMAL else None)


def _sum_type(type: Type) -> Type:
    return types.decimal(min(38, type.precision + 10), type.scale) if type.kind is Kind.DECIMAL else types.BIGINT


def _float_total(argument: Column) -> Accumulator:
    """A floating-point sum, with a bound on the rounding that it has gathered.

    `mass` is the sum of the group's magnitudes, and `turnover` that of all the magnitudes that were ever added
    or taken away. The error is about the turnover times 1e-16. When 1e16 leaves a group of small values, the
    turnover dwarfs the mass, and the group is summed again. So is a group that meets NaN or an infinity.
    """
    n = _non_null(argument)
    value = cast(argument, types.DOUBLE)
    total, mass, turnover = (_state_column(argument, part, types.DOUBLE) for part in ("sum", "mass", "turnover"))

    def unless_empty(fold: exp.Expr) -> exp.Expr:
        return sql("CASE WHEN n > 0 THEN fold END", n=n.fold, fold=fold)

    magnitude = sql("sum(abs(x))", x=value)
    states = (
        n,
        State(total, call("sum", value), unless_empty(call("sum", _signed(total)))),
        State(mass, magnitude, unless_empty(call("sum", _signed(mass)))),
        State(turnover, magnitude, unless_empty(sql("sum(t + m)", t=turnover, m=mass))),
    )
    unsure = sql("NOT (t <= 100000 * m AND t < CAST('Infinity' AS DOUBLE))", t=states[3].fold, m=states[2].fold)
    return Accumulator(states, total.ref, unsure, needs_real_rows=True)


def total(argument: Column, result: Type) -> Accumulator | None:
    if argument.type.kind in (Kind.INTEGER, Kind.DECIMAL):
        return _exact_total(argument, _sum_type(argument.type))
    return _float_total(argument) if result.kind is Kind.FLOAT else None


def average(argument: Column, result: Type) -> Accumulator | None:
    # Spark averages integers as doubles, so a sum of BIGINTs must not overflow.
    summed = _exact_total(argument, types.decimal(30, 0)) if argument.type == types.BIGINT else total(argument, result)
    if summed is None:
        return None
    n, whole = summed.states[:2]
    if result.kind is Kind.FLOAT:
        value = sql("s / nullif(n, 0)", s=cast(whole.column, types.DOUBLE), n=n.column)
        return Accumulator(summed.states, value, summed.unsure, summed.needs_real_rows)
    overflowed = sql("n > 0 AND mean IS NULL", n=n.fold, mean=_decimal_mean(whole.fold, n.fold, argument.type, result))
    unsure = exp.Or(this=summed.unsure, expression=overflowed)
    return Accumulator(summed.states, _decimal_mean(whole.column.ref, n.column.ref, argument.type, result), unsure)


def _decimal_mean(total: exp.Expr, n: exp.Expr, argument: Type, result: Type) -> exp.Expr:
    """The mean to its last digit as Spark's AVG gives it, or NULL if the sum is too wide to divide."""
    if argument.precision + 4 <= 15:
        # For a narrow decimal, Spark averages the unscaled integers as doubles.
        unit = 10**argument.scale
        unscaled = cast(sql("s * unit", s=total, unit=unit), types.DOUBLE)
        return try_cast(sql("u / nullif(n, 0) / unit", u=unscaled, n=n, unit=unit), result)
    # A quotient of 38 digits keeps the scale of its dividend if that is at least 6, and is rounded only once.
    shift = 10 ** max(0, 6 - result.scale)
    if shift > 1:
        total = sql("s * part", s=try_cast(total, types.decimal(34, argument.scale)), part=1 / shift)
    quotient = sql("s / nullif(n, 0)", s=try_cast(total, types.decimal(38, max(6, result.scale))), n=n)
    return try_cast(sql("q * shift", q=quotient, shift=shift) if shift > 1 else quotient, result)


def _extreme(name: str, reaches: str) -> Callable[[Column, Type], Accumulator]:
    """MIN or MAX. It is lost only if a row that went held it and no row that came matches it."""

    def accumulator(argument: Column, result: Type) -> Accumulator:
        n, column = _non_null(argument), _state_column(argument, name, argument.type)
        old, came, went = (
            call(name, sql("CASE WHEN w = tag THEN x END", w=WEIGHT, tag=tag, x=column)) for tag in (0, 1, -1)
        )
        replaced = sql(reaches, a=came, b=old)
        fold = sql(
            "CASE WHEN n = 0 THEN NULL WHEN replaced OR old IS NULL THEN came ELSE old END",
            n=n.fold,
            replaced=replaced,
            came=came,
            old=old,
        )
        lost = sql(
            "n > 0 AND left_ AND NOT coalesce(r, FALSE)",
            n=n.fold,
            left_=sql(reaches, a=went, b=old),
            r=replaced,
        )
        return Accumulator((n, State(column, call(name, argument), fold)), column.ref, lost, needs_real_rows=True)

    return accumulator


ACCUMULATORS: dict[str, Callable[[Column, Type], Accumulator | None]] = {
    "count": count,
    "sum": total,
    "avg": average,
    "mean": average,
    "min": _extreme("min", "a <= b"),
    "max": _extreme("max", "a >= b"),
}
"""The functions of one argument that pass over NULLs and can be kept as state. Any other rescans its group."""
