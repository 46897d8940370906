"""The type and the values of a file's column. What could mean two things is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any

from dateutil import parser

from streamer.sources.files.records import Records, unreadable

TYPES = ("string", "boolean", "int", "bigint", "double", "decimal", "date", "timestamp", "timestamp_ntz")

_NULLS = {"", "null", "\\n"}
# In a column of a stated type these may be mistakes, and so are errors.
_BLANKS = {*_NULLS, "n/a", "na", "#n/a"}
_ENDLESS = {"nan", "inf", "-inf", "infinity", "-infinity"}
_FLAGS = {"true": True, "false": False}
_WHOLE = r"0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\u00a0\u202f]\d{{3}})+"
_NUMBER = rf"[+-]?(?:(?:{_WHOLE})" + r"(?:[{point}]\d+)?|[{point}]\d+)(?:[eE][+-]?\d{{1,3}})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"(?P<iso>\d{{4}}[-/.]\d\d?[-/.]\d\d?)|(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?:\d{{4}}|\d\d)"
    rf"|(?:\w+, )?(?:\d\d?\w*\.?[- ]{_MONTH},?[- ]|{_MONTH} \d\d?\w*,? )(?:\d{{4}}|\d\d)"
)
_MOMENT = re.compile(rf"(?:{_DAY})(?P<time>,?[T ]\d\d?:\d\d.*)?", re.IGNORECASE)
_VERSION = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")
_FIGURES = re.compile(r"[+-]?[\d.,]+")
_WHOLE_DIGITS, _MOST_DIGITS = 20, 38
_AS_STRING = "Correct it, or give its column the type STRING."


class _BadValue(Exception):
    """The arguments are the number of the value, what is wrong, and the fix."""


@dataclass(frozen=True)
class ValueOptions:
    """What the user has said of how a file writes its values. With `has_flags`, that was on the command line."""

    day_first: bool | None = None
    decimal_comma: bool | None = None
    null_value: str | None = None
    has_flags: bool = False
    delimiter: str | None = None

    @property
    def is_text(self) -> bool:
        return self.delimiter is not None

    def ask(self, option: str, other: str) -> str:
        return (
            f"Give --{option.replace('_', '-')} or --{other}." if self.has_flags else f"Set {option} to true or false."
        )


@dataclass(frozen=True)
class Column:
    """A column's typed values. `type` is one of `TYPES`, and a decimal has its sizes. Timestamps are in UTC."""

    type: str
    values: list[Any]


Typed = tuple[str, dict[int, Any]] | int
"""A type and the values, or the number of one that is not of this kind."""


def column_of(records: Records, file: str, name: str, declared: str | None, value_options: ValueOptions) -> Column:
    values = [row.get(name) for _, row in records.rows]
    if value_options.null_value is not None:
        values = [None if value == value_options.null_value else value for value in values]
    try:
        return _column(values, declared, replace(value_options, delimiter=records.delimiter))
    except _BadValue as bad:
        number, problem, hint = bad.args
        line, value = records.rows[number][0], str(values[number])[:100]
        raise unreadable(file, f"line {line}: {name} {value!r} {problem}", hint) from None


def as_json(value: Any) -> str:
    """With every digit of its numbers."""
    match value:
        case dict():
            return "{" + ", ".join(f"{as_json(key)}: {as_json(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(map(as_json, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def _column(values: Sequence[Any], declared: str | None, value_options: ValueOptions) -> Column:
    kind, nulls = (declared or "").partition("(")[0], _NULLS if declared else _BLANKS
    stripped = (value.strip() if isinstance(value, str) else value for value in values if kind != "string")
    given = {n: v for n, v in enumerate(stripped) if v is not None and not (isinstance(v, str) and v.lower() in nulls)}
    readers: dict[tuple[str, ...], Callable[[dict[int, Any], str | None, ValueOptions], Typed]] = {
        ("boolean",): _flags,
        ("int", "bigint", "double", "decimal"): _numbers,
        ("date", "timestamp", "timestamp_ntz"): _moments,
    }
    for kinds, read in readers.items():
        if kind in kinds or (given and not kind):
            found = read(given, declared, value_options)
            if not isinstance(found, int):
                return Column(found[0], [found[1].get(n) for n in range(len(values))])
            if kind:
                is_serial = kind in ("date", "timestamp", "timestamp_ntz") and _FIGURES.fullmatch(str(given[found]))
                hint = "Format the spreadsheet's cells as dates." if is_serial else "Correct it, or give another type."
                raise _BadValue(found, f"is not of the type {(declared or '').upper()}", hint)
    if not kind and value_options.is_text:
        _refuse_stray_text(given)
    return Column("string", [_text(value, value_options) for value in values])


def _refuse_stray_text(given: dict[int, Any]) -> None:
    """A total, a unit or a spreadsheet's error would else turn a whole column into text."""
    stray = [n for n, value in given.items() if not (_FIGURES.fullmatch(value) or _MOMENT.fullmatch(value))]
    if stray and 2 * len(stray) < len(given):
        raise _BadValue(stray[0], "stands among numbers or dates", _AS_STRING)


def _text(value: Any, value_options: ValueOptions) -> str | None:
    if isinstance(value, str):
        return (value.strip().replace("\r\n", "\n") or None) if value_options.is_text else value
    return None if value is None else as_json(value)


def _flags(given: dict[int, Any], declared: str | None, value_options: ValueOptions) -> Typed:
    words = _FLAGS | ({"1": True, "0": False, "yes": True, "no": False, "t": True, "f": False} if declared else {})
    for n, value in given.items():
        if str(value).lower() not in words or not (value_options.is_text or declared or isinstance(value, bool)):
            return n
    return "boolean", {n: words[str(value).lower()] for n, value in given.items()}


def _numbers(given: dict[int, Any], declared: str | None, value_options: ValueOptions) -> Typed:
    readings: list[dict[int, Decimal]] = []
    furthest = 0
    for point in ".," if value_options.decimal_comma is None else "," if value_options.decimal_comma else ".":
        pattern, found = re.compile(_NUMBER.format(point=point, group=",."[point == ","])), {}
        marks = re.compile(rf"[^\deE+{point}-]")
        for n, value in given.items():
            text = value.replace("\u2212", "-") if isinstance(value, str) else ""
            text = re.sub(r"^([+-]?)0+(?=\d)", r"\1", text) if declared and "0" in text[:2] else text
            if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
                found[n] = Decimal(value)
            elif (value_options.is_text or declared) and pattern.fullmatch(text):
                found[n] = Decimal(text if text.isdecimal() else marks.sub("", text).replace(point, "."))
            elif declared == "double" and text.lower() in _ENDLESS:
                found[n] = Decimal(text)
            else:
                furthest = max(furthest, n)
                break
        else:
            readings.append(found)
    if not readings:
        return furthest
    n = next((n for n, value in readings[0].items() if value.is_finite() and value != readings[-1][n]), -1)
    # With commas between its fields, a file's bare 1.234 has a decimal point.
    if n >= 0 and (value_options.delimiter == ";" or "," in given[n]):
        hint = value_options.ask("decimal_comma", "decimal-point")
        raise _BadValue(n, "could have a decimal mark or a thousands mark", hint)
    return _typed(readings[0], declared)


def _typed(numbers: dict[int, Decimal], declared: str | None) -> Typed:
    if declared is None:
        places = max((max(0, -int(v.as_tuple().exponent)) for v in numbers.values() if v.is_finite()), default=0)
        largest = max(value.copy_abs() if value.is_finite() else Decimal("1e99") for value in numbers.values())
        if not places and largest < 2**63:
            declared = "bigint"
        elif places <= _MOST_DIGITS and largest < 10 ** (_MOST_DIGITS - places):
            is_usual = places and largest < 10**_WHOLE_DIGITS
            declared = f"decimal({min(places + _WHOLE_DIGITS, _MOST_DIGITS) if is_usual else _MOST_DIGITS},{places})"
        elif len(largest.as_tuple().digits) > _MOST_DIGITS:
            # No type has all its digits, so it is a code.
            return next(iter(numbers))
        else:
            declared = "double"
    if declared == "double":
        return declared, {n: float(value) for n, value in numbers.items()}
    precision, scale = [*map(int, re.findall(r"\d+", declared) or ["10"]), 0][:2]
    limit, unit = {"int": 2**31, "bigint": 2**63}.get(declared, 10**precision), 10**scale
    for n, value in numbers.items():
        above, below = value.as_integer_ratio() if value.is_finite() and abs(value.adjusted()) < 99 else (1, 3)
        if above * unit % below or not -limit + declared.startswith("decimal") <= above * unit // below < limit:
            return n
    if declared.startswith("decimal"):
        return f"decimal({precision},{scale})", numbers
    return declared, {n: int(value) for n, value in numbers.items()}


@lru_cache(1 << 14)
def _parsed(text: str, day_first: bool, year_first: bool) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # dateutil would turn the sign of GMT+2 round, and pass over a zone's name that it does not know.
    plain = re.sub(r"(?i)(?:GMT|UTC)(?=[+-])", "", text)
    return parser.parse(plain, dayfirst=day_first, yearfirst=year_first, tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is None and name:
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _moments(given: dict[int, Any], declared: str | None, value_options: ValueOptions) -> Typed:
    forms = {}
    for n, value in given.items():
        if not (form := _MOMENT.fullmatch(str(value))) or (not declared and _VERSION.fullmatch(form[0])):
            return n
        forms[n] = form
    day_first = value_options.day_first if value_options.day_first is not None else _day_first(forms, value_options)
    times = {}
    for n, form in forms.items():
        try:
            times[n] = time = _parsed(form[0], day_first and not form["iso"], bool(form["iso"]))
            if form["a"] and time.day != int(form["a" if day_first else "b"]):
                raise ValueError
            times[n] = time.astimezone(timezone.utc) if time.tzinfo else time
        except (ValueError, OverflowError):
            raise _BadValue(n, "is not a date of the calendar, or has a zone that is no offset", _AS_STRING) from None
    zoned = [n for n, time in times.items() if time.tzinfo]
    if zoned and len(zoned) < len(times) and declared is None:
        raise _BadValue(zoned[0], "has a time zone, and others of its column have none", "Give all or none a zone.")
    timed = [n for n, time in times.items() if time.time() != datetime.min.time() or time.tzinfo]
    kind = declared or ("timestamp" if zoned else "timestamp_ntz" if timed else "date")
    if kind == "date":
        return timed[0] if timed else (kind, {n: time.date() for n, time in times.items()})
    return kind, {n: t.replace(tzinfo=None) for n, t in times.items()}


def _day_first(forms: dict[int, re.Match[str]], value_options: ValueOptions) -> bool:
    pairs = {n: (int(form["a"]), int(form["b"]), form["mark"]) for n, form in forms.items() if form["a"]}
    if any(b > 12 for _, b, _ in pairs.values()):
        return False
    if any(a > 12 or mark == "." for a, _, mark in pairs.values()):
        return True
    if (n := next((n for n, (a, b, _) in pairs.items() if a != b), None)) is not None:
        raise _BadValue(n, "could have the day or the month first", value_options.ask("day_first", "month-first"))
    return False
