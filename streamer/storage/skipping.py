"""Choosing a table's files by their statistics, on the driver. Delta would run two jobs for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from checkpoints.entries import DataFile
from operators.bounds import Ranges
from operators.types import Kind

Keys = Sequence[tuple[str, Ranges]]
"""Fields, each with the ranges that it must lie in."""

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
# Statistics are cut to milliseconds, and some writers drop the seconds of a zone's offset.
_TIMESTAMP_MARGIN = 61_000_000
# A condition that keeps more of the range of the files than this costs more to test than it saves.
_USEFUL_SHARE = 0.5


@dataclass(frozen=True)
class _Extent:
    """What is known of one field in one file. `ends` is None if the values may be any."""

    ends: tuple[Any, Any] | None
    has_values: bool = True
    has_nulls: bool = True


def choose(files: Sequence[DataFile], keys: Keys, stored_as: Mapping[str, str]) -> tuple[list[DataFile], Keys]:
    """The files that may have a row within all the keys, and the keys that are still worth testing in them.

    `stored_as` gives the name that the statistics know a field by. One that it lacks has none that can be trusted.
    """
    chosen = list(files)
    for field, ranges in keys:
        if field in stored_as:
            chosen = [file for file in chosen if _overlaps(_extent(file, stored_as[field], ranges.type.kind), ranges)]
    return chosen, [(f, ranges) for f, ranges in keys if f not in stored_as or _narrows(chosen, stored_as[f], ranges)]


def _overlaps(extent: _Extent, ranges: Ranges) -> bool:
    if ranges.spans is None or (ranges.has_nulls and extent.has_nulls):
        return True
    if not extent.has_values or extent.ends is None:
        return extent.has_values and bool(ranges.spans)
    least, greatest = extent.ends
    if ranges.type.kind is Kind.STRING:
        # A long string's statistics are cut short.
        return any(least <= high and str(low)[: len(greatest)] <= greatest for low, high in ranges.spans)
    return any(least <= Decimal(high) and Decimal(low) <= greatest for low, high in ranges.spans)


def _narrows(files: Sequence[DataFile], name: str, ranges: Ranges) -> bool:
    known = [_extent(file, name, ranges.type.kind).ends for file in files]
    if ranges.spans is None or ranges.type.kind is Kind.STRING or None in known or not known:
        return ranges.spans is not None
    ends = [pair for pair in known if pair is not None]
    spans = [(Decimal(low), Decimal(high)) for low, high in ranges.spans]
    covered = sum(max(0, min(high, last) - max(low, first) + 1) for first, last in ends for low, high in spans)
    return bool(covered <= _USEFUL_SHARE * float(sum(last - first + 1 for first, last in ends)))


def _extent(file: DataFile, name: str, kind: Kind) -> _Extent:
    if name in file.partition:
        value = file.partition[name]
        if value == "":
            return _Extent(None)
        # A partition's timestamp is in the zone of whoever wrote it.
        ends = None if kind is Kind.TIMESTAMP else _ends(value, value, kind)
        return _Extent(ends, has_values=value is not None, has_nulls=value is None)
    least, greatest, nulls = ((file.statistics.get(part) or {}).get(name) for part in _PARTS)
    return _Extent(_ends(least, greatest, kind), nulls is None or nulls != file.written_rows, nulls != 0)


_PARTS = ("minValues", "maxValues", "nullCount")


def _ends(least: Any, greatest: Any, kind: Kind) -> tuple[Any, Any] | None:
    if least is None or greatest is None:
        return None
    try:
        match kind:
            case Kind.INTEGER:
                return int(least), int(greatest)
            case Kind.DECIMAL:
                # Some writers keep these as doubles.
                margin = max(abs(Decimal(least)), abs(Decimal(greatest))) / 10**14
                return Decimal(least) - margin, Decimal(greatest) + margin
            case Kind.DATE:
                return _days(least), _days(greatest)
            case Kind.TIMESTAMP:
                return _micros(least) - _TIMESTAMP_MARGIN, _micros(greatest) + _TIMESTAMP_MARGIN
            case Kind.STRING if isinstance(least, str) and isinstance(greatest, str):
                return least, greatest
    except (ValueError, TypeError, ArithmeticError, AttributeError):
        pass
    return None


def _days(text: str) -> int:
    return (date.fromisoformat(text) - _EPOCH.date()).days


def _micros(text: str) -> int:
    return (datetime.fromisoformat(text.replace("Z", "+00:00")) - _EPOCH) // timedelta(microseconds=1)
