"""Key ranges for data skipping: measured while a relation is materialised, then written as literals into later scans.

Delta skips files, and Parquet row groups, only on literal conditions. One pair of least and greatest keys
is not enough, since a change often has old keys that go and new ones that come. So integers, dates and
timestamps are also sorted into buckets a thousandth of their own size wide. The set of buckets is bounded
whatever the number of rows, and it is cut into a few ranges at its widest gaps.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlglot import exp

from streamer.operators import types
from streamer.operators.expressions import all_of, any_of, call, cast, quoted, sql, struct_field
from streamer.operators.key_names import path_of
from streamer.operators.plan import NTH, Bounds
from streamer.operators.types import Kind, Type

MAX_RANGES = 16
LISTED_TOGETHER = 500
"""The most values in one IN. Parquet is given a chain of that many ORs, and a longer one would overflow its stack."""

_BUCKETS_PER_LOG = 1000
_MOST_LISTED, _NULL = 1000, "?"
# The functions that turn a value into an integer, and back.
_ORDINALS = {
    Kind.INTEGER: ("", ""),
    Kind.DATE: ("unix_date", "date_from_unix_date"),
    Kind.TIMESTAMP: ("unix_micros", "timestamp_micros"),
}
_TIMES = {Kind.DATE, Kind.TIMESTAMP}
_ORDERED = {*_ORDINALS, Kind.DECIMAL, Kind.TIMESTAMP_NTZ, Kind.STRING}
# Statistics do not order these as Spark does, so they have exact values and no ranges.
_UNORDERED = {Kind.FLOAT, Kind.BINARY}

Value = int | str
"""An integer for the kinds that have buckets, in days or microseconds for times. Else text, and hex for bytes."""


def can_bound(target: Type, keys: Type) -> bool:
    """Whether ranges of the keys are ranges of the target too. Under a coercion they need not be."""
    return keys.kind in _ORDERED | _UNORDERED and (target == keys or target.kind is keys.kind is Kind.INTEGER)


def measures(bounds: Bounds, *, with_values: bool = False) -> dict[str, exp.Expr]:
    """The aggregates that `Ranges.measured` reads. `with_values` adds the one that `listed` reads."""
    kind, among = bounds.column.type.kind, bounds.among or exp.true()
    value = sql("CASE WHEN among THEN v END", among=among, v=bounds.column)
    found = {
        "rows": sql("count(CASE WHEN among THEN 1 END)", among=among),
        "nulls": sql("count(CASE WHEN among AND v IS NULL THEN 1 END)", among=among, v=bounds.column),
    }
    if with_values:
        listed = sql(
            "CASE WHEN among AND n < most THEN coalesce(v, blank) END",
            among=among,
            n=NTH,
            most=_MOST_LISTED,
            v=as_text(bounds.column.ref, bounds.column.type),
            blank=_NULL,
        )
        found["values"] = sql("array_join(collect_list(v), ',')", v=listed)
    if kind in _UNORDERED:
        return found
    if kind in _ORDINALS:
        value = call(_ORDINALS[kind][0], value) if _ORDINALS[kind][0] else value
        bucket = sql(
            "CAST(signum(v) * floor(ln(abs(v) + 1) * per_log) AS INT)",
            v=cast(value, types.DOUBLE),
            per_log=_BUCKETS_PER_LOG,
        )
        found["buckets"] = sql("array_join(CAST(collect_set(b) AS ARRAY<STRING>), ',')", b=bucket)
    for name in ("min", "max"):
        found[name] = _as_text(call(name, value), kind)
    return found


def listed(values: Mapping[str, Any]) -> list[str | None] | None:
    """Each row's value as text, or None if some are missing. All `Bounds` of a relation list rows in one order."""
    texts = (values.get("values") or "").split(",")
    is_whole = len(texts) == values["rows"] and texts != [""]
    return [None if text == _NULL else text for text in texts] if is_whole else None


def as_text(value: exp.Expr, type: Type) -> exp.Expr:
    """SQL that encodes a value as the text that `from_text` decodes."""
    return _as_text(call(_ORDINALS[type.kind][0], value) if type.kind in _TIMES else value, type.kind)


def _as_text(value: exp.Expr, kind: Kind) -> exp.Expr:
    # A string may hold bytes that are not UTF-8, which would not survive the trip as text.
    return call("hex", value) if kind in (Kind.STRING, Kind.BINARY) else cast(value, types.STRING)


def from_text(text: str, type: Type) -> Value | None:
    """Decode the text of `as_text`. None for a value that a literal filter could fail to match."""
    match type.kind:
        case Kind.STRING:
            value = bytes.fromhex(text).decode(errors="ignore")
            return value if value.encode().hex() == text.lower() else None
        case Kind.DECIMAL:
            # Some writers clamp a decimal's statistics to a long's range, and Delta would then skip the file.
            return text if abs(Decimal(text)) < 2**63 - 1 else None
        case Kind.FLOAT:
            # There are two zeros, and many NaNs.
            return text if abs(float(text)) > 0 else None
    return int(text) if type.kind in _ORDINALS else text


def literal(value: Value, type: Type) -> exp.Expr:
    if type.kind is Kind.BINARY:
        return call("unhex", value)
    if isinstance(value, str) and not value.isprintable():
        return call("decode", call("unhex", value.encode().hex()), "UTF-8")
    if isinstance(value, str):
        return exp.convert(value) if type.kind is Kind.STRING else cast(value, type)
    return call(_ORDINALS[type.kind][1], value) if type.kind in _TIMES else sql("n", n=value)


@dataclass(frozen=True)
class Ranges:
    """Closed ranges that cover the values of a column. `spans` is None where none could be written.

    An end of None is open.
    """

    type: Type
    spans: tuple[tuple[Value | None, Value | None], ...] | None = ()
    has_nulls: bool = False

    @classmethod
    def measured(cls, type: Type, values: Mapping[str, Any]) -> Ranges:
        has_nulls = bool(values["nulls"])
        if type.kind in _UNORDERED:
            return cls(type, None if values["rows"] != values["nulls"] else (), has_nulls)
        if values["min"] is None:
            return cls(type, (), has_nulls)
        low, high = (from_text(values[name], type) for name in ("min", "max"))
        # Past ASCII, the order of Delta's and Parquet's statistics is not everywhere that of the bytes.
        if low is None or high is None or not f"{low}{high}".isascii():
            return cls(type, None, has_nulls)
        if type.kind in _ORDINALS:
            buckets = sorted(int(bucket) for bucket in values["buckets"].split(","))
            return cls(type, tuple(cover(buckets, int(low), int(high))), has_nulls)
        return cls(type, ((low, high),), has_nulls)

    @classmethod
    def of(cls, type: Type, values: Iterable[Value | None]) -> Ranges:
        """Ranges that hold exactly these values."""
        distinct = dict.fromkeys(values)
        return cls(type, tuple((value, value) for value in distinct if value is not None), None in distinct)

    def condition(self, field: str) -> exp.Expr:
        """True for each row whose field is in the ranges."""
        if self.spans is None:
            return exp.true()
        first, *inner = path_of(field)
        value: exp.Expr = exp.Column(this=quoted(first))
        for name in inner:
            value = struct_field(value, name)
        points = [literal(low, self.type) for low, high in self.spans if low is not None and low == high]
        arms: list[exp.Expr] = [
            exp.In(this=value, expressions=points[start : start + LISTED_TOGETHER])
            for start in range(0, len(points), LISTED_TOGETHER)
        ]
        for low, high in self.spans:
            ends = [(test, end) for test, end in (("v >= e", low), ("v <= e", high)) if end is not None]
            if low != high or not ends:
                arms.append(all_of(sql(test, v=value, e=literal(end, self.type)) for test, end in ends))
        return any_of([*arms, *([sql("v IS NULL", v=value)] if self.has_nulls else [])])


def cover(buckets: list[int], low: int, high: int) -> list[tuple[int, int]]:
    """At most `MAX_RANGES` ranges, from low to high, that hold every integer of the sorted buckets."""
    spans = [_span(bucket) for bucket in buckets]
    gaps = sorted(((spans[n + 1][0] - spans[n][1], n) for n in range(len(spans) - 1)), reverse=True)
    # A gap under a hundredth of the whole saves less than its two comparisons cost.
    cuts = sorted(n for gap, n in gaps[: MAX_RANGES - 1] if gap > max(1, (high - low) // 100))
    starts = [low, *(spans[n + 1][0] for n in cuts)]
    ends = [*(spans[n][1] for n in cuts), high]
    return [(max(start, low), min(end, high)) for start, end in zip(starts, ends, strict=True)]


def _span(bucket: int) -> tuple[int, int]:
    """The integers of a bucket, with a margin for the rounding of its logarithm."""
    near = math.floor(math.expm1(abs(bucket) / _BUCKETS_PER_LOG) * (1 - 1e-9))
    far = math.ceil(math.expm1((abs(bucket) + 1) / _BUCKETS_PER_LOG) * (1 + 1e-9))
    return (near, far) if bucket > 0 else (-far, -near) if bucket < 0 else (0, 0)
