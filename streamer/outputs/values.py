"""The type of a file's column, and its values as Kafka Connect sends them. What could mean two things is refused."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any

from dateutil import parser

TYPES = ("string", "boolean", "int", "bigint", "double", "decimal", "date", "timestamp", "timestamp_ntz")

_NULLS = {"", "null", "\\n", "n/a", "na", "#n/a"}
_FLAGS = {"true": True, "false": False}
_WHOLE = r"0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\u00a0\u202f]\d{{3}})+"
_NUMBER = rf"[+-]?(?:(?:{_WHOLE})" + r"(?:[{point}]\d+)?|[{point}]\d+)(?:[eE][+-]?\d{{1,3}})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"(?P<iso>\d{{4}}[-/.]\d\d?[-/.]\d\d?)|(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?:\d{{4}}|\d\d)"
    rf"|(?:\w+, )?(?:\d\d?\w*\.?[- ]{_MONTH},?[- ]|{_MONTH} \d\d?\w*,? )(?:\d{{4}}|\d\d)"
)
_MOMENT = re.compile(rf"(?:{_DAY})(?P<time>,?[T ]\d\d?:\d\d.*)?", re.IGNORECASE)
_FIGURES = re.compile(r"[+-]?[\d.,]+")
_WHOLE_DIGITS, _MOST_DIGITS = 20, 38


class BadValue(Exception):
    """The arguments are the number of the value, what is wrong, and the fix."""


@dataclass(frozen=True)
class Habits:
    """What the user has said of a file. `prefers_comma` is only what its delimiter suggests."""

    is_text: bool
    day_first: bool | None = None
    decimal_comma: bool | None = None
    prefers_comma: bool = False


@dataclass(frozen=True)
class Column:
    schema: dict[str, Any]
    values: list[Any]


def column_of(values: Sequence[Any], declared: str | None, habits: Habits) -> Column:
    """`declared` is one of `TYPES`, and a decimal may have its sizes."""
    kind = (declared or "").partition("(")[0]
    given = {n: v.strip() if isinstance(v, str) else v for n, v in enumerate(values) if not _is_null(v)}
    readers: list[
        tuple[
            Sequence[str], Callable[[dict[int, Any], str | None, Habits], tuple[dict[str, Any], dict[int, Any]] | int]
        ]
    ] = [
        (("boolean",), _flags),
        (("int", "bigint", "double", "decimal"), _numbers),
        (("date", "timestamp", "timestamp_ntz"), _moments),
    ]
    for kinds, read in readers:
        if kind in kinds or (given and not kind):
            found = read(given, declared, habits)
            if not isinstance(found, int):
                return Column(found[0], [found[1].get(n) for n in range(len(values))])
            if kind:
                raise BadValue(found, f"is not of the type {kind.upper()}", "Correct it, or give another type.")
    if not kind and habits.is_text:
        _refuse_stray_text(given)
    return Column({"type": "string"}, [_text(value, habits) for value in values])


def _refuse_stray_text(given: dict[int, Any]) -> None:
    """A total, a unit or a spreadsheet's error would else turn a whole column into text."""
    stray = [n for n, value in given.items() if not (_FIGURES.fullmatch(value) or _MOMENT.fullmatch(value))]
    if stray and 2 * len(stray) < len(given):
        raise BadValue(stray[0], "stands among numbers or dates", "Correct it, or give its column the type STRING.")


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NULLS)


def _text(value: Any, habits: Habits) -> str | None:
    if isinstance(value, str):
        return (value.strip().replace("\r\n", "\n") or None) if habits.is_text else value
    return (
        None
        if value is None
        else str(value)
        if isinstance(value, Decimal)
        else json.dumps(value, default=float, ensure_ascii=False)
    )


def _flags(given: dict[int, Any], declared: str | None, habits: Habits) -> tuple[dict[str, Any], dict[int, Any]] | int:
    words = _FLAGS | ({"1": True, "0": False, "yes": True, "no": False, "t": True, "f": False} if declared else {})
    wrong = (
        n
        for n, v in given.items()
        if str(v).lower() not in words or not (habits.is_text or declared or isinstance(v, bool))
    )
    if (first := next(wrong, None)) is not None:
        return first
    return {"type": "boolean"}, {n: words[str(value).lower()] for n, value in given.items()}


def _numbers(
    given: dict[int, Any], declared: str | None, habits: Habits
) -> tuple[dict[str, Any], dict[int, Any]] | int:
    readings: list[dict[int, Decimal]] = []
    furthest = 0
    for point in ".," if habits.decimal_comma is None else "," if habits.decimal_comma else ".":
        pattern, found = re.compile(_NUMBER.format(point=point, group=",."[point == ","])), {}
        for n, value in given.items():
            text = value.replace("\u2212", "-") if isinstance(value, str) else ""
            text = re.sub(r"^([+-]?)0+(?=\d)", r"\1", text) if declared else text
            if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
                found[n] = Decimal(value)
            elif (habits.is_text or declared) and pattern.fullmatch(text):
                found[n] = Decimal(re.sub(rf"[^\deE+{point}-]", "", text).replace(point, "."))
            else:
                furthest = max(furthest, n)
                break
        else:
            readings.append(found)
    if not readings:
        return furthest
    if habits.is_text and readings[0] != readings[-1]:
        n = next(n for n in given if readings[0][n] != readings[-1][n])
        # With commas between its fields, a file's bare 1.234 has a decimal point.
        if habits.prefers_comma or "," in given[n]:
            raise BadValue(
                n, "could have a decimal mark or a thousands mark", "Give --decimal-comma or --decimal-point."
            )
    return _typed(readings[0], declared)


def _typed(numbers: dict[int, Decimal], declared: str | None) -> tuple[dict[str, Any], dict[int, Any]] | int:
    places = max((max(0, -int(v.as_tuple().exponent)) for v in numbers.values() if v.is_finite()), default=0)
    if declared is None:
        largest = max((abs(value) if value.is_finite() else Decimal("1e99") for value in numbers.values()), default=0)
        fits = places + _WHOLE_DIGITS <= _MOST_DIGITS and largest < 10**_WHOLE_DIGITS
        if not places and largest < 2**63:
            declared = "bigint"
        elif not places and largest < 10**_MOST_DIGITS:
            declared = f"decimal({_MOST_DIGITS},0)"
        else:
            declared = f"decimal({places + _WHOLE_DIGITS},{places})" if fits else "double"
    if declared == "double":
        return {"type": "double"}, {n: float(value) for n, value in numbers.items()}
    precision, scale = [*map(int, re.findall(r"\d+", declared) or ["10"]), 0][:2]
    limit = {"int": 2**31, "bigint": 2**63}.get(declared, 10**precision)
    scaled = {n: Fraction(value) * 10**scale if value.is_finite() else Fraction(1, 2) for n, value in numbers.items()}
    if (wrong := next((n for n, v in scaled.items() if v.denominator != 1 or abs(v) >= limit), None)) is not None:
        return wrong
    if not declared.startswith("decimal"):
        return {"type": "int32" if declared == "int" else "int64"}, {n: int(value) for n, value in scaled.items()}
    sizes = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    encoded = {
        n: base64.b64encode(int(v).to_bytes(int(v).bit_length() // 8 + 1, "big", signed=True)).decode()
        for n, v in scaled.items()
    }
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": sizes}, encoded


def _moments(
    given: dict[int, Any], declared: str | None, habits: Habits
) -> tuple[dict[str, Any], dict[int, Any]] | int:
    forms = {}
    for n, value in given.items():
        if not (form := _MOMENT.fullmatch(str(value))):
            return n
        forms[n] = form
    day_first = habits.day_first if habits.day_first is not None else _day_first(forms)
    times = {}
    for n, form in forms.items():
        try:
            times[n] = time = parser.parse(form[0], dayfirst=day_first and not form["iso"], yearfirst=bool(form["iso"]))
            if form["a"] and time.day != int(form["a" if day_first else "b"]):
                raise ValueError
        except (ValueError, OverflowError):
            raise BadValue(
                n, "is not a date of the calendar", "Correct it, or give its column the type STRING."
            ) from None
    zoned = [n for n, time in times.items() if time.tzinfo]
    if zoned and len(zoned) < len(times) and declared is None:
        raise BadValue(zoned[0], "has a time zone, and others of its column have none", "Give all or none a zone.")
    timed = [n for n, time in times.items() if time.time() != datetime.min.time() or time.tzinfo]
    kind = declared or ("timestamp" if zoned else "timestamp_ntz" if timed else "date")
    if kind == "date":
        return (
            timed[0]
            if timed
            else ({"type": "string", "name": "io.debezium.time.IsoDate"}, {n: f"{t.date()}Z" for n, t in times.items()})
        )
    name = "ZonedTimestamp" if kind == "timestamp" else "IsoTimestamp"
    plain = {n: (t.astimezone(timezone.utc) if t.tzinfo else t).replace(tzinfo=None) for n, t in times.items()}
    return {"type": "string", "name": f"io.debezium.time.{name}"}, {n: f"{t.isoformat()}Z" for n, t in plain.items()}


def _day_first(forms: dict[int, re.Match[str]]) -> bool:
    pairs = {n: (int(form["a"]), int(form["b"]), form["mark"]) for n, form in forms.items() if form["a"]}
    if any(b > 12 for _, b, _ in pairs.values()):
        return False
    if any(a > 12 or mark == "." for a, _, mark in pairs.values()):
        return True
    if (n := next((n for n, (a, b, _) in pairs.items() if a != b), None)) is not None:
        raise BadValue(n, "could have the day or the month first", "Give --day-first or --month-first.")
    return False
