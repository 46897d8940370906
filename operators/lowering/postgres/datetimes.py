"""Functions of dates and timestamps.

Several of Spark's take a timestamp without time zone through the session's zone, which moves a time that the
clocks skip. These forms keep it as it is.
"""

from __future__ import annotations

import re

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.casts import convert, plain_cast
from streamer.operators.lowering.postgres.intervals import elapsed
from streamer.operators.lowering.postgres.values import (
    DATE,
    DURATION,
    ELAPSED,
    MOMENTS,
    TIMESTAMP,
    TIMESTAMPTZ,
    Function,
    Value,
    apply,
    make,
    numeric,
    string,
    title,
)
from streamer.operators.types import DOUBLE, INT, STRING

_DATE_FIELDS = {
    "year": "year(x)",
    "quarter": "quarter(x)",
    "month": "month(x)",
    "week": "weekofyear(x)",
    "day": "day(x)",
    "doy": "dayofyear(x)",
    "dow": "dayofweek(x) - 1",
    "isodow": "weekday(x) + 1",
    "isoyear": "year(date_add(x, 3 - weekday(x)))",
    "decade": "year(x) DIV 10",
}
_ELAPSED_FIELDS = {"day": "x DIV 86400", "hour": "x % 86400 DIV 3600", "minute": "x % 3600 DIV 60"}
_CLOCK_TRUNCATIONS = {"hour": "0, 0", "minute": "minute(x), 0", "second": "minute(x), second(x)"}
_DATE_PATTERNS = {"YYYY": "yyyy", "YY": "yy", "MM": "MM", "DDD": "DDD", "DD": "dd", "Mon": "MMM", "Dy": "EEE"}
_DATE_PATTERNS |= {"FMMonth": "MMMM", "FMDay": "EEEE", "FMMM": "M", "FMDD": "d", "Q": "Q"}
_CLOCK_PATTERNS = {"HH24": "hour", "MI": "minute", "SS": "second"}
_PATTERN = re.compile(
    "|".join(["(?!Month|SSSS)(?:" + "|".join([*_DATE_PATTERNS, *_CLOCK_PATTERNS]) + ")", r"[-/:., ]", '"[^"\\\\]*"'])
)
_UNIX_EPOCH = "1970-01-01 00:00:00"


def extract(field: str, x: Value) -> Value:
    field = field.lower().removesuffix("s")
    whole, exact = numeric(10, 0), numeric(21, 6)
    if field == "epoch" and x.type in (ELAPSED, DURATION):
        return plain_cast(x, exact)
    if x.type == ELAPSED and field in _ELAPSED_FIELDS:
        return plain_cast(make(whole, _ELAPSED_FIELDS[field], x=x), whole)
    if x.type == ELAPSED and field == "second":
        return plain_cast(make(exact, "x % 60", x=x), exact)
    if x.type in MOMENTS and field in _DATE_FIELDS:
        return plain_cast(make(whole, _DATE_FIELDS[field], x=convert(x, DATE)), whole)
    if x.type == DATE and field == "epoch":
        return plain_cast(make(whole, "CAST(unix_date(x) AS BIGINT) * 86400", x=x), numeric(19, 0))
    if x.type in (TIMESTAMP, TIMESTAMPTZ):
        if field in ("hour", "minute"):
            return plain_cast(apply(whole, field, x), whole)
        if field == "second":
            return plain_cast(apply(exact, "date_part", "SECOND", x), numeric(2, 6))
        if field == "epoch":
            return plain_cast(_since_epoch(x), exact)
    raise Untranslatable(f"extract({field}) from {title(x.type)} has no faithful translation")


def at_time_zone(x: Value, zone: Value) -> Value:
    name = zone.text("the zone of AT TIME ZONE")
    is_utc = name.upper() == "UTC"
    if x.type == TIMESTAMP and is_utc:
        return _from_seconds(_since_epoch(x))
    # An offset or an abbreviation is read by other rules in PostgreSQL, and so is an hour that the clocks repeat.
    if x.type != TIMESTAMPTZ or not (is_utc or re.fullmatch(r"[A-Za-z_]+(/[A-Za-z_-]+)+", name)):
        raise Untranslatable(f"{title(x.type)} AT TIME ZONE {name!r} has no faithful translation")
    start = plain_cast(string(_UNIX_EPOCH), TIMESTAMP)
    in_utc = make(TIMESTAMP, "epoch + make_dt_interval(0, 0, 0, s)", epoch=start, s=_since_epoch(x))
    return in_utc if is_utc else apply(TIMESTAMP, "convert_timezone", "UTC", name, in_utc)


def _since_epoch(x: Value) -> Value:
    if x.type == TIMESTAMPTZ:
        return make(ELAPSED, "unix_micros(x) * 0.000001", x=x)
    return elapsed(x, plain_cast(string(_UNIX_EPOCH), TIMESTAMP))


def _from_seconds(seconds: Value) -> Value:
    return make(TIMESTAMPTZ, "timestamp_micros(CAST(round(s * 1000000) AS BIGINT))", s=seconds)


def _truncate(unit: Value, x: Value) -> Value:
    name = unit.text("the unit of date_trunc()").lower().removesuffix("s")
    if x.type not in MOMENTS or name not in (*_CLOCK_TRUNCATIONS, "day", "week", "month", "quarter", "year"):
        raise Untranslatable(f"date_trunc({name!r}) of {title(x.type)} has no faithful translation")
    if x.type != TIMESTAMP:
        result = apply(TIMESTAMPTZ, "date_trunc", name, convert(x, TIMESTAMPTZ))
    elif name in _CLOCK_TRUNCATIONS:
        fields = f"year(x), month(x), day(x), hour(x), {_CLOCK_TRUNCATIONS[name]}"
        result = make(TIMESTAMP, f"make_timestamp_ntz({fields})", x=x)
    else:
        day = convert(x, DATE)
        result = convert(day if name == "day" else apply(DATE, "trunc", day, name), TIMESTAMP)
    result.tree.meta["starts_month"] = name in ("month", "quarter", "year")
    return result


def is_early_in_month(x: Value) -> bool:
    """Whether every month is known to have this moment's day."""
    if isinstance(x.constant, str) and (day := re.match(r"\d+-\d+-(\d+)", x.constant)):
        return int(day[1]) <= 28
    return bool(x.tree.meta.get("starts_month"))


def _to_char(x: Value, pattern: Value) -> Value:
    text = pattern.text("the format of to_char()")
    tokens = _PATTERN.findall(text)
    if x.type not in MOMENTS or not tokens or "".join(tokens) != text:
        raise Untranslatable(f"to_char() of {title(x.type)} with the format {text!r} has no faithful translation")
    clock = convert(x, TIMESTAMP) if x.type == DATE else x
    parts = []
    for token in tokens:
        if token in _DATE_PATTERNS:
            parts.append(apply(STRING, "date_format", convert(x, DATE), _DATE_PATTERNS[token]))
        elif token in _CLOCK_PATTERNS:
            parts.append(make(STRING, f"lpad(CAST({_CLOCK_PATTERNS[token]}(x) AS STRING), 2, '0')", x=clock))
        else:
            parts.append(string(token.strip('"')))
    return apply(STRING, "concat", *parts)


def _to_date(x: Value, pattern: Value) -> Value:
    text = pattern.text("the format of to_date()")
    if sorted(re.split("[-/. ]", text)) == ["DD", "MM", "YYYY"]:
        return apply(DATE, "to_date", x, text.replace("YYYY", "yyyy").replace("MM", "M").replace("DD", "d"))
    if text == "YYYYMMDD":
        return apply(DATE, "to_date", x, "yyyyMMdd")
    raise Untranslatable(f"to_date() with the format {text!r} has no faithful translation")


FUNCTIONS: dict[str, Function] = {
    "date": lambda x: convert(x, DATE),
    "date_part": lambda field, x: convert(extract(field.text("the field of date_part()"), x), DOUBLE),
    "date_trunc": _truncate,
    "make_date": lambda year, month, day: apply(DATE, "make_date", *(convert(x, INT) for x in (year, month, day))),
    "now": lambda: apply(TIMESTAMPTZ, "now"),
    "timezone": lambda zone, x: at_time_zone(x, zone),
    "to_char": _to_char,
    "to_date": _to_date,
    "to_timestamp": lambda x: _from_seconds(plain_cast(x, numeric(13, 6))),
    "transaction_timestamp": lambda: apply(TIMESTAMPTZ, "now"),
}
