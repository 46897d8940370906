"""Intervals. PostgreSQL's have months, days and seconds at once, and are added to a moment in that order."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.values import (
    DURATION,
    ELAPSED,
    INTERVAL,
    TIMESTAMP,
    TIMESTAMPTZ,
    Span,
    Value,
    make,
    number,
)
from streamer.operators.lowering.syntax import sql
from streamer.operators.types import Kind

DAY = 86400
_UNITS: dict[str, tuple[int, int, Decimal]] = {
    name: (months, days, Decimal(micros) / 10**6)
    for names, (months, days, micros) in {
        "y yr yrs year years": (12, 0, 0),
        "mon mons month months": (1, 0, 0),
        "w week weeks": (0, 7, 0),
        "d day days": (0, 1, 0),
        "h hr hrs hour hours": (0, 0, 3600 * 10**6),
        "m min mins minute minutes": (0, 0, 60 * 10**6),
        "s sec secs second seconds": (0, 0, 10**6),
        "ms millisecond milliseconds": (0, 0, 1000),
        "us microsecond microseconds": (0, 0, 1),
    }.items()
    for name in names.split()
}
_PART = re.compile(r"\s*([+-]?)(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?|(\d+(?:\.\d+)?)\s*([a-z]+))\s*")


def interval(text: str) -> Value:
    """The constant `INTERVAL 'text'`."""
    parts = list(_PART.finditer(text.lower()))
    refused = Untranslatable(f"the interval {text!r} has no faithful translation")
    if not parts or "".join(part[0] for part in parts) != text.lower():
        raise refused
    months = days = seconds = Decimal(0)
    for minus, hours, minutes, rest, amount, unit in (part.groups() for part in parts):
        sign = -1 if minus == "-" else 1
        if hours:
            seconds += sign * (int(hours) * 3600 + int(minutes) * 60 + Decimal(rest or 0))
            continue
        if unit not in _UNITS:
            raise refused
        more_months, more_days, more_seconds = (sign * Decimal(amount) * field for field in _UNITS[unit])
        months, days = months + more_months, days + int(more_days)
        seconds += more_seconds + more_days % 1 * DAY
        if more_months % 1:
            raise refused
    return of_span(Span(int(months), int(days), round(seconds, 6)))


def of_span(span: Span) -> Value:
    length = number(f"{(span.months * 30 + span.days) * DAY + span.seconds:.6f}")
    return Value(_scaled(length.tree, span), INTERVAL if span.months else DURATION, span)


def multiplied(value: Value, factor: Value) -> Value:
    span = value.constant
    if factor.type.kind is not Kind.INTEGER:
        raise Untranslatable("an interval can be multiplied only by a whole number")
    if not isinstance(span, Span):
        return make(INTERVAL if value.type == INTERVAL else DURATION, "x * n", x=value, n=factor)
    if isinstance(n := factor.constant, int):
        return of_span(Span(span.months * n, span.days * n, span.seconds * n, span.times))
    return of_span(replace(span, times=_scaled(factor.tree, span)))


def spark_intervals(span: Span) -> list[exp.Expr]:
    """Spark's intervals for those of the months, days and seconds that are not zero."""
    fields = {"MONTH": Decimal(span.months), "DAY": Decimal(span.days), "SECOND": span.seconds.normalize()}
    return [
        _scaled(exp.Interval(this=exp.Literal.string(f"{amount:f}"), unit=exp.var(unit)), span)
        for unit, amount in fields.items()
        if amount
    ]


def shifted(moment: Value, by: Value, sign: str) -> Value:
    """`timestamp + interval`, or minus."""
    span = by.constant
    if not isinstance(span, Span):
        if moment.type != TIMESTAMP or by.type == INTERVAL:
            raise Untranslatable("a computed interval can be added only to a timestamp without time zone")
        return make(TIMESTAMP, f"x {sign} make_dt_interval(0, 0, 0, s)", x=moment, s=by)
    # Spark takes 24 hours for a day of the calendar, which is an hour off when the clocks change.
    by_clock = moment.type == TIMESTAMPTZ and span.seconds and (abs(span.seconds) >= DAY or span.times is not None)
    for part in spark_intervals(replace(span, seconds=Decimal(0)) if by_clock else span):
        moment = make(moment.type, f"x {sign} part", x=moment, part=part)
    if by_clock:
        micros = _scaled(sql("CAST(n AS BIGINT)", n=int(span.seconds * 10**6)), span)
        return make(TIMESTAMPTZ, f"timestamp_micros(unix_micros(x) {sign} n)", x=moment, n=micros)
    return moment


def elapsed(end: Value, start: Value) -> Value:
    """`timestamp - timestamp`. Spark's own subtracts the readings of the local clock."""
    if end.type == TIMESTAMPTZ:
        return make(ELAPSED, "(unix_micros(a) - unix_micros(b)) * 0.000001", a=end, b=start)
    return make(ELAPSED, "CAST(a - b AS DECIMAL(27, 6))", a=end, b=start)


def _scaled(amount: exp.Expr, span: Span) -> exp.Expr:
    return amount if span.times is None else sql("x * n", x=amount, n=span.times)
