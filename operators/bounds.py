"""Key ranges: measured while a relation is materialised, then written as literals into later scans.

Delta skips files, and Parquet row groups, only on literal conditions. One pair of least and greatest keys
is not enough, since a change often has old keys that go and new ones that come. So integers, dates and
timestamps are also sorted into buckets a thousandth of their own size wide. The set of buckets is bounded
whatever the number of rows, and it is cut into a few ranges at its widest gaps.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlglot import exp

from operators import types
from operators.expressions import any_of, call, cast, quoted, sql
from operators.plan import Bounds
from operators.types import Kind, Type

MAX_RANGES = 16
_BUCKETS_PER_LOG = 1000
# The functions that turn a value into an integer, and back.
_ORDINALS = {
    Kind.INTEGER: ("", ""),
    Kind.DATE: ("unix_date", "date_from_unix_date"),
    Kind.TIMESTAMP: ("unix_micros", "timestamp_micros"),
}
_ORDERED = {*_ORDINALS, Kind.DECIMAL, Kind.TIMESTAMP_NTZ, Kind.STRING}


def can_bound(target: Type, keys: Type) -> bool:
    """Whether ranges of the keys are ranges of the target too. Under a coercion they need not be."""
    return keys.kind in _ORDERED and (target == keys or target.kind is keys.kind is Kind.INTEGER)


def measures(bounds: Bounds) -> dict[str, exp.Expr]:
    """The aggregates from which `Ranges.measured` is made."""
    kind, among = bounds.column.type.kind, bounds.among or exp.true()
    value = sql("CASE WHEN among THEN v END", among=among, v=bounds.column)
    found = {"nulls": sql("count(CASE WHEN among AND v IS NULL THEN 1 END)", among=among, v=bounds.column)}
    if kind in _ORDINALS:
        value = call(_ORDINALS[kind][0], value) if _ORDINALS[kind][0] else value
        bucket = sql(
            "CAST(signum(v) * floor(ln(abs(v) + 1) * per_log) AS INT)",
            v=cast(value, types.DOUBLE),
            per_log=_BUCKETS_PER_LOG,
        )
        found["buckets"] = sql("array_join(CAST(collect_set(b) AS ARRAY<STRING>), ',')", b=bucket)
    for name in ("min", "max"):
        extreme = call(name, value)
        # A string may hold bytes that are not UTF-8, which would not survive the trip as text.
        found[name] = call("hex", extreme) if kind is Kind.STRING else cast(extreme, types.STRING)
    return found


@dataclass(frozen=True)
class Ranges:
    """Closed ranges that cover the values of a column. `spans` is None where none could be written.

    An end is an integer for the kinds that have buckets, in days or microseconds for times, and else it is text.
    """

    type: Type
    spans: tuple[tuple[int, int], ...] | tuple[tuple[str, str]] | None = ()
    has_nulls: bool = False

    @classmethod
    def measured(cls, type: Type, values: Mapping[str, Any]) -> Ranges:
        low, high, has_nulls = values["min"], values["max"], bool(values["nulls"])
        if low is None:
            return cls(type, (), has_nulls)
        if type.kind in _ORDINALS:
            buckets = sorted(int(bucket) for bucket in values["buckets"].split(","))
            return cls(type, tuple(cover(buckets, int(low), int(high))), has_nulls)
        if type.kind is Kind.STRING:
            low, high = (bytes.fromhex(text).decode(errors="replace") for text in (low, high))
            # Past ASCII, the order of Delta's and Parquet's statistics is not everywhere that of the bytes.
            if not all(text.isascii() and text.isprintable() for text in (low, high)):
                return cls(type, None, has_nulls)
        # Some writers clamp a decimal's statistics to a long's range, and Delta would then skip the file.
        if type.kind is Kind.DECIMAL and max(abs(Decimal(low)), abs(Decimal(high))) >= 2**63 - 1:
            return cls(type, None, has_nulls)
        return cls(type, ((low, high),), has_nulls)

    def condition(self, field: str) -> exp.Expr:
        """True for each row whose field is in the ranges."""
        if self.spans is None:
            return exp.true()
        value = exp.Column(this=quoted(field))
        arms = [
            sql("v >= low AND v <= high", v=value, low=self._literal(low), high=self._literal(high))
            for low, high in self.spans
        ]
        return any_of([*arms, *([sql("v IS NULL", v=value)] if self.has_nulls else [])])

    def _literal(self, end: int | str) -> exp.Expr:
        if isinstance(end, str):
            return exp.convert(end) if self.type.kind is Kind.STRING else cast(end, self.type)
        restore = _ORDINALS[self.type.kind][1]
        return call(restore, end) if restore else sql("n", n=end)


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
