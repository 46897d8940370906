"""Operators and functions on numbers, and + and - on dates."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres import intervals
from streamer.operators.lowering.postgres.casts import coerce, convert, plain_cast, unify
from streamer.operators.lowering.postgres.values import (
    DATE,
    DURATION,
    INEXACT,
    INTERVAL,
    INTERVALS,
    LITERAL,
    MOMENTS,
    NUMERIC,
    REAL,
    TIMESTAMP,
    UNKNOWN,
    Function,
    Span,
    Value,
    apply,
    digits_of,
    make,
    number,
    numeric,
    title,
)
from streamer.operators.types import DOUBLE, INT, Kind, Type


def add(a: Value, b: Value, sign: str = "+") -> Value:
    if sign == "+" and b.type in MOMENTS:
        a, b = b, a
    if a.type in MOMENTS:
        return _from_moment(a, b, sign)
    (a, b), type = unify([a, b])
    if type in INTERVALS:
        x, y, k = a.constant, b.constant, int(f"{sign}1")
        if isinstance(x, Span) and isinstance(y, Span) and x.times is y.times is None:
            return intervals.of_span(Span(x.months + k * y.months, x.days + k * y.days, x.seconds + k * y.seconds))
        return make(INTERVAL if type == INTERVAL else DURATION, f"a {sign} b", a=a, b=b)
    return _operate(sign, a, b, lambda p, s, q, t: numeric(max(p, q) + 1, max(s, t)))


def _from_moment(moment: Value, other: Value, sign: str) -> Value:
    if other.type == LITERAL:
        other = convert(other, INTERVAL if sign == "+" else moment.type)
    if other.type in INTERVALS:
        return intervals.shifted(convert(moment, TIMESTAMP) if moment.type == DATE else moment, other, sign)
    if moment.type == DATE and other.type.kind is Kind.INTEGER:
        return apply(DATE, "date_add" if sign == "+" else "date_sub", moment, convert(other, INT))
    if sign == "-" and other.type in MOMENTS:
        (end, start), type = unify([moment, other])
        return apply(INT, "datediff", end, start) if type == DATE else intervals.elapsed(end, start)
    raise _refusal(sign, moment, other)


def multiply(a: Value, b: Value) -> Value:
    if a.type in INTERVALS or b.type in INTERVALS:
        return intervals.multiplied(*((a, b) if a.type in INTERVALS else (b, a)))
    return _operate("*", a, b, lambda p, s, q, t: numeric(p + q + 1, s + t))


def divide(a: Value, b: Value) -> Value:
    (a, b), type = unify([a, b])
    if type.kind is Kind.INTEGER:
        return plain_cast(make(type, "a DIV b", a=a, b=b), type)
    if type == UNKNOWN and not {a.type.kind, b.type.kind} & {Kind.DECIMAL, Kind.FLOAT}:
        raise _refusal("/", a, b)
    if type.kind is Kind.DECIMAL and b.type != NUMERIC and sum(digits := digits_of(b.type)) < 16:
        # Spark gives a quotient as many places as its divisor has digits, and PostgreSQL gives at least 16.
        b = plain_cast(b, numeric(16 - digits[1], digits[1]))
    quotient = _operate("/", a, b, lambda *_: NUMERIC)
    return plain_cast(quotient, REAL) if type == REAL else quotient


def modulo(a: Value, b: Value) -> Value:
    return _operate("%", a, b, lambda p, s, q, t: numeric(max(p, q), max(s, t)))


def negate(x: Value) -> Value:
    if x.type in INTERVALS:
        return intervals.multiplied(x, number("-1"))
    return number(str(-x.constant)) if isinstance(x.constant, int) else make(x.type, "-x", x=x)


def bitwise(symbol: str, a: Value, b: Value) -> Value:
    return _operate(symbol, a, b, lambda *_: NUMERIC)


def _operate(symbol: str, a: Value, b: Value, decimal: Callable[[int, int, int, int], Type]) -> Value:
    (a, b), type = unify([a, b])
    if not ((a.is_number and b.is_number) or (type == UNKNOWN and (a.is_number or b.is_number or symbol != "-"))):
        raise _refusal(symbol, a, b)
    if type.kind is Kind.DECIMAL and NUMERIC not in (a.type, b.type):
        type = decimal(*digits_of(a.type), *digits_of(b.type))
    return make(type, f"a {symbol} b", a=a, b=b)


def _refusal(symbol: str, a: Value, b: Value) -> Untranslatable:
    return Untranslatable(f"{symbol} between {title(a.type)} and {title(b.type)} has no faithful translation")


def _number(name: str, x: Value) -> Value:
    """The argument of a function that PostgreSQL has for numeric and for double precision, which it prefers."""
    if x.type.kind in (Kind.INTEGER, Kind.VOID) or x.type == REAL:
        return convert(x, DOUBLE)
    if not x.is_number:
        raise Untranslatable(f"{name}() of {title(x.type)} has no faithful translation")
    return x


def _round(x: Value, places: Value | None = None) -> Value:
    x = _number("round", x if places is None or x.type == UNKNOWN else convert(x, NUMERIC))
    if x.type == DOUBLE:
        return apply(DOUBLE, "rint", x)
    n = 0 if places is None else places.integer("the second argument of round()")
    return _with_places(apply(x.type, "round", x, n), n)


def _truncate(x: Value, places: Value | None = None) -> Value:
    if places is None:
        down, up = _whole("floor", x), _whole("ceil", x)
        return make(down.type, "CASE WHEN x < 0 THEN up ELSE down END", x=x, up=up, down=down)
    x, n = _number("trunc", convert(x, NUMERIC)), places.integer("the second argument of trunc()")
    return _with_places(
        make(x.type, "x - x % unit", x=plain_cast(x, NUMERIC) if x.type == INEXACT else x, unit=number(f"1e{-n}")), n
    )


def _with_places(x: Value, places: int) -> Value:
    places = max(places, 0)
    whole = 38 if x.type in (NUMERIC, INEXACT) else digits_of(x.type)[0] + 1
    if places > 18:
        raise Untranslatable("rounding to more than 18 places has no faithful translation")
    return plain_cast(x, numeric(min(whole, 38 - places), places))


def _whole(name: str, x: Value) -> Value:
    x = _number(name, x)
    if x.type.kind is Kind.DECIMAL:
        return _with_places(apply(x.type, name, x), 0)
    # Spark's result is a BIGINT, which holds neither NaN nor the large doubles. Those are whole already.
    return make(x.type, f"CASE WHEN abs(x) < 1e16 THEN CAST({name}(x) AS DOUBLE) ELSE x END", x=x)


def _real(name: str, *arguments: Value) -> Value:
    found = {argument.type for argument in arguments}
    is_numeric = any(type.kind is Kind.DECIMAL or type == INEXACT for type in found) and not found & {REAL, DOUBLE}
    type = UNKNOWN if UNKNOWN in found else INEXACT if is_numeric else DOUBLE
    return apply(type, name, *(coerce(argument, DOUBLE) for argument in arguments))


def _sign(x: Value) -> Value:
    x = _number("sign", x)
    return plain_cast(apply(DOUBLE, "signum", x), numeric(1, 0) if x.type.kind is Kind.DECIMAL else x.type)


def _quotient(a: Value, b: Value) -> Value:
    return plain_cast(make(NUMERIC, "a DIV b", a=convert(a, NUMERIC), b=convert(b, NUMERIC)), numeric(19, 0))


power = partial(_real, "power")

FUNCTIONS: dict[str, Function] = {
    **{name: partial(_real, name) for name in ("sqrt", "exp", "ln", "log10")},
    **{
        name: partial(apply, DOUBLE, name)
        for name in "acos asin atan atan2 cbrt cos cosh degrees pi radians sin sinh tan tanh".split()  # noqa: SIM905
    },
    "abs": lambda x: apply(x.type, "abs", x),
    "ceil": partial(_whole, "ceil"),
    "ceiling": partial(_whole, "ceil"),
    "div": _quotient,
    "floor": partial(_whole, "floor"),
    "log": lambda a, b=None: _real("log10", a) if b is None else Value(_real("log", a, b).tree, INEXACT),
    "mod": modulo,
    "pow": power,
    "power": power,
    "random": lambda: apply(DOUBLE, "rand"),
    "round": _round,
    "sign": _sign,
    "trunc": _truncate,
}
