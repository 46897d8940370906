"""What each aggregate function keeps for a group, and how that state takes a change.

A group's state is computed three times by the same aggregates: it is stored for the old rows, and
taken of the rows that came and of those that went. `WEIGHT` tags these 0, +1 and -1, and a fold is an
aggregate over the tagged states.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import Column, Item, Operand, call, cast, sql, try_cast
from streamer.operators.plan import WEIGHT
from streamer.operators.types import NUMBERS, Kind, Type

INFINITY, NAN = cast("Infinity", types.DOUBLE), cast("NaN", types.DOUBLE)


@dataclass(frozen=True)
class State:
    """One stored column of a group's state.

    `of_rows` is the aggregate that computes it from input rows, and `fold` the one that merges the tagged states. There
    is no `fold` if the accumulator's `steps` compute it.
    """

    column: Column
    of_rows: exp.Expr
    fold: exp.Expr | None = None


@dataclass(frozen=True)
class Accumulator:
    """How one aggregate call is maintained: the `states` that it stores, and its `value` over them.

    `unsure` is a fold that is true where only a rescan can give the value. With `needs_real_rows`, the delta is netted
    first.

    A state too involved for one fold is computed in `steps`. The first step's items are folds, and each later step
    reads the ones before. `doubts` are like `unsure`, but over the last step.
    """

    states: tuple[State, ...]
    value: exp.Expr
    unsure: exp.Expr | None = None
    needs_real_rows: bool = False
    steps: tuple[tuple[Item, ...], ...] = ()
    doubts: tuple[exp.Expr, ...] = ()
    doubts_only_overflow: bool = False
    """Whether `unsure` only detects overflow, and so is not needed in ANSI mode."""


def counter(column: Column, counted: exp.Expr) -> State:
    return State(column, call("count", counted), cast(call("sum", _signed(column)), types.BIGINT))


def _signed(column: Column) -> exp.Expr:
    negated: exp.Expr = exp.Neg(this=column.ref)
    if column.type.precision > 34:
        # Spark rounds the negation of a decimal to 34 digits. Its text has them all.
        text = cast(column, types.STRING)
        negated = cast(sql("CASE WHEN x < 0 THEN substr(t, 2) ELSE concat('-', t) END", x=column, t=text), column.type)
    return sql("CASE WHEN w < 0 THEN negated ELSE x END", w=WEIGHT, negated=negated, x=column)


def state_column(argument: Column, part: str, type: Type) -> Column:
    return Column(f"{argument.name}_{part}", type)


ROWS = counter(Column("_st_rows", types.BIGINT), sql("1"))


def non_null(argument: Column) -> State:
    return counter(state_column(argument, "count", types.BIGINT), argument.ref)


def tagged(column: Column, tag: int, function: str = "max") -> exp.Expr:
    """A fold that picks a state of the old rows (0), of those that came (+1) or of those that went (-1)."""
    return call(function, sql("CASE WHEN w = tag THEN x END", w=WEIGHT, tag=tag, x=column))


def count(argument: Column, result: Type) -> Accumulator:
    state = non_null(argument)
    return Accumulator((state,), state.column.ref)


def _trues(argument: Column) -> State:
    return counter(state_column(argument, "true", types.BIGINT), sql("CASE WHEN x THEN 1 END", x=argument))


def truth(template: str) -> Callable[[Column, Type], Accumulator | None]:
    """A function of how many values there are, `n`, and how many are true, `t`."""

    def accumulator(argument: Column, result: Type) -> Accumulator | None:
        n, trues = non_null(argument), _trues(argument)
        value = sql(template, n=n.column, t=trues.column)
        return Accumulator((n, trues), value) if argument.type == types.BOOLEAN else None

    return accumulator


def parity(argument: Column, result: Type) -> Accumulator:
    """BIT_XOR is its own inverse, so the rows that went are folded in like those that came."""
    n, column = non_null(argument), state_column(argument, "xor", result)
    fold = sql("CASE WHEN n > 0 THEN bit_xor(x) END", n=n.fold, x=column)
    return Accumulator((n, State(column, call("bit_xor", argument), fold)), column.ref)


def _exact_total(argument: Column, type: Type) -> Accumulator:
    """The sum of integers or decimals, and NULL when there are none."""
    n = non_null(argument)
    column = state_column(argument, type.kind.name.lower(), type)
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
    return Accumulator(
        (n, total), column.ref, overflowed if type.kind is Kind.DECIMAL else None, doubts_only_overflow=True
    )


def _sum_type(type: Type) -> Type:
    return types.decimal(min(38, type.precision + 10), type.scale) if type.kind is Kind.DECIMAL else types.BIGINT


def _float_total(argument: Column) -> Accumulator:
    """A floating-point sum, with a bound on the rounding that it has gathered.

    `mass` is the sum of the group's magnitudes, and `turnover` that of all the magnitudes that were ever added
    or taken away. The error is about the turnover times 1e-16. When 1e16 leaves a group of small values, the
    turnover dwarfs the mass, and the group is summed again.

    Infinities are counted and not summed. NaN counts as one of each sign, since that is what their sum is.
    """
    number = cast(argument, types.DOUBLE)
    # Without ANSI mode, a string that is no number becomes NULL.
    n = (
        counter(state_column(argument, "numbers", types.BIGINT), number)
        if argument.type.kind not in NUMBERS
        else non_null(argument)
    )
    above, below = (
        counter(state_column(argument, part, types.BIGINT), sql(template, x=number, inf=INFINITY))
        for part, template in (
            ("above", "CASE WHEN x >= inf THEN 1 END"),
            ("below", "CASE WHEN -x >= inf THEN 1 END"),
        )
    )
    value = finite(number)
    total, mass, turnover = (state_column(argument, part, types.DOUBLE) for part in ("sum", "mass", "turnover"))

    def unless_empty(fold: exp.Expr) -> exp.Expr:
        return sql("CASE WHEN n > 0 THEN fold END", n=n.fold, fold=fold)

    magnitude = sql("sum(abs(x))", x=value)
    states = (
        n,
        State(total, call("sum", value), unless_empty(call("sum", _signed(total)))),
        State(mass, magnitude, unless_empty(call("sum", _signed(mass)))),
        State(turnover, magnitude, unless_empty(sql("sum(t + m)", t=turnover, m=mass))),
        above,
        below,
    )
    unsure = sql("NOT (t <= 100000 * m AND t < inf)", t=states[3].fold, m=states[2].fold, inf=INFINITY)
    result = sql(
        "CASE WHEN a > 0 AND b > 0 THEN nan WHEN a > 0 THEN inf WHEN b > 0 THEN -inf ELSE s END",
        a=above.column,
        b=below.column,
        s=total,
        inf=INFINITY,
        nan=NAN,
    )
    return Accumulator(states, result, unsure, needs_real_rows=True)


def finite(number: exp.Expr) -> exp.Expr:
    """Zero in place of an infinity, or of NaN, which SQL takes to be greater than every number."""
    return sql("CASE WHEN abs(x) >= inf THEN 0 ELSE x END", x=number, inf=INFINITY)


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
        value = sql("s / nullif(n, 0)", s=cast(summed.value, types.DOUBLE), n=n.column)
        return Accumulator(summed.states, value, summed.unsure, summed.needs_real_rows)
    overflowed = sql("n > 0 AND mean IS NULL", n=n.fold, mean=_decimal_mean(whole.fold, n.fold, argument.type, result))
    unsure = exp.Or(this=summed.unsure, expression=overflowed)
    return Accumulator(summed.states, _decimal_mean(whole.column.ref, n.column.ref, argument.type, result), unsure)


def _decimal_mean(total: Operand, n: Operand, argument: Type, result: Type) -> exp.Expr:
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


def extreme(name: str, reaches: str) -> Callable[[Column, Type], Accumulator]:
    """MIN or MAX. It is lost only if a row that went held it and no row that came matches it."""

    def accumulator(argument: Column, result: Type) -> Accumulator:
        n, column = non_null(argument), state_column(argument, name, argument.type)
        old, came, went = (tagged(column, tag, name) for tag in (0, 1, -1))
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
