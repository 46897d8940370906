"""Positions: the values of an ordered column as integers, so that window frames and range joins can add distances.

A position never falls as its value rises. Several values may share one: a local time counts in seconds, and a decimal
in whole units. A date counts in days, and an instant in microseconds.
"""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta
from decimal import Decimal

from sqlglot import exp

from streamer.operators import types
from streamer.operators.bounds import Value
from streamer.operators.expressions import call, cast, sql
from streamer.operators.functions import name_of
from streamer.operators.types import Kind, Type

LAST = 2**61
"""The largest magnitude of a position. Larger values are clamped to it, so that a sum of a few cannot overflow."""

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_PER_DAY = {Kind.DATE: 1, Kind.TIMESTAMP: _DAY * 10**6, Kind.TIMESTAMP_NTZ: _DAY}
# The days of the years 2 to 9998, within which every reader and writer agrees on times.
_DAYS = range(-718_797, 2_932_531)
_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": _DAY, "WEEK": 7 * _DAY}
_MONTHS = {"MONTH": 1, "YEAR": 12}

Shift = tuple[int, int]
"""The least and the most that something adds to a position."""


def has_positions(type: Type) -> bool:
    return type.kind in (*_PER_DAY, Kind.INTEGER) or (type.kind is Kind.DECIMAL and type.precision - type.scale <= 18)


def usual_spacing(type: Type) -> int:
    """A first guess at the distance between neighbouring rows of a series."""
    return _PER_DAY.get(type.kind, 1)


def of_column(value: exp.Expr, type: Type) -> exp.Expr:
    """SQL for the position of a value. NULL has none."""
    match type.kind:
        case Kind.DATE | Kind.TIMESTAMP:
            value = call("unix_date" if type.kind is Kind.DATE else "unix_micros", value)
        case Kind.DECIMAL:
            value = call("floor", value)
        case Kind.TIMESTAMP_NTZ:
            day = cast(call("unix_date", cast(value, types.primitive("DATE"))), types.BIGINT)
            value = sql("d * 86400 + hour(v) * 3600 + minute(v) * 60 + second(v)", d=day, v=value)
    return clamped(cast(value, types.BIGINT))


def clamped(position: exp.Expr) -> exp.Expr:
    return sql("CASE WHEN p < -n THEN -n WHEN p > n THEN n ELSE p END", p=position, n=LAST)


def of_value(value: Value, type: Type) -> int | None:
    """The position of a measured value. None for a local time whose year does not have four digits."""
    if isinstance(value, int):
        return value
    if type.kind is Kind.DECIMAL:
        return math.floor(Decimal(value))
    found = re.match(r"(?!0000)\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", value)
    return found and (datetime.fromisoformat(found[0]) - _EPOCH) // timedelta(seconds=1)


def span(low: int | None, high: int | None, type: Type) -> tuple[Value | None, Value | None]:
    """The range of values that covers two positions. An end that the type cannot express is left open."""

    def end(position: int | None, past: int) -> Value | None:
        if position is None or abs(position) >= LAST:
            return None
        if type.kind in _PER_DAY and position // _PER_DAY[type.kind] not in _DAYS:
            return None
        if type.kind is Kind.DECIMAL:
            return str(position + past) if abs(position + past) < 10 ** (type.precision - type.scale) else None
        return str(_EPOCH + timedelta(seconds=position + past)) if type.kind is Kind.TIMESTAMP_NTZ else position

    return end(low, 0), end(high, 1)


def distance(amount: exp.Expr, type: Type) -> Shift | None:
    """What adding a constant does to a position. None unless it is a plain number, or an interval of one unit."""
    if isinstance(amount, exp.Interval) and type.kind in _PER_DAY and isinstance(amount.this, exp.Literal):
        unit, text = amount.text("unit").upper().removesuffix("S"), amount.this.name
        if not re.fullmatch(r"\d{1,9}", text) or unit not in _SECONDS | _MONTHS:
            return None
        count, per_day = int(text), _PER_DAY[type.kind]
        seconds = (
            [count * _SECONDS[unit]] * 2 if unit in _SECONDS else [count * _MONTHS[unit] * n * _DAY for n in (28, 31)]
        )
        # Spark adds whole days in local time, and a date that gains hours is rounded.
        margin = per_day * (seconds[1] >= _DAY if type.kind is Kind.TIMESTAMP else type.kind is Kind.DATE)
        return seconds[0] * per_day // _DAY - margin, seconds[1] * per_day // _DAY + margin
    if isinstance(amount, exp.Literal) and not amount.is_string and re.fullmatch(r"\d{1,15}", amount.name):
        return (int(amount.name),) * 2 if type.kind in (Kind.INTEGER, Kind.DATE) else None
    return None


def shifted(value: exp.Expr, known: dict[str, Type], *, is_ansi: bool) -> tuple[exp.Column, Shift] | None:
    """Recognise `column ± constant` over a `known` column, and give the column and the shift.

    Without ANSI mode, integer arithmetic may wrap around, so it is not recognised.
    """
    if isinstance(value, exp.Column):
        return (value, (0, 0)) if value.name in known and has_positions(known[value.name]) else None
    signs = {"date_add": 1, "date_sub": -1}
    if isinstance(value, (exp.Add, exp.Sub)):
        sign, (column, amount) = 1 if isinstance(value, exp.Add) else -1, (value.this, value.expression)
    elif name_of(value) in signs and len(value.expressions) == 2:
        sign, (column, amount) = signs[name_of(value)], value.expressions
    else:
        return None
    type = known.get(column.name) if isinstance(column, exp.Column) else None
    if (
        type is None
        or (type.kind is Kind.INTEGER and not is_ansi)
        or (name_of(value) in signs and type.kind is not Kind.DATE)
    ):
        return None
    found = distance(amount, type)
    return found and (column, found if sign > 0 else (-found[1], -found[0]))
