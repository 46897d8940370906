"""A column's *kind*: its Spark type together with its Connect logical type, which stands in for its database type.

A database sends no events when ALTER TABLE changes a type. Kinds tell whether the stored values are still right.
"""

from __future__ import annotations

import json

from pyspark.sql import types as T

from streamer.cdc.messages.codecs import ddl

UNSTATED = ""
"""The kind of a field that has no schema."""

_DIGITS = {T.ByteType(): 3, T.ShortType(): 5, T.IntegerType(): 10, T.LongType(): 19}
_WIDER = {
    (T.FloatType(), T.DoubleType()),
    (T.DateType(), T.TimestampNTZType()),
    *((small, T.DoubleType()) for small in (T.ByteType(), T.ShortType(), T.IntegerType())),
}
_FINER = ("", "Micro", "Nano")


def kind_of(type: T.DataType, logical: str | None) -> str:
    """A kind, as text. `logical` is the name of the field's Connect schema, or None where that is not known."""
    return json.dumps([logical and logical.rpartition(".")[2], type.jsonValue()])


def keeps_values(old: str, new: str) -> bool:
    """Whether a database leaves each value as it was, when a column goes from one kind to another."""
    if UNSTATED in (old, new) or old == new:
        return True
    (was, one), (now, other) = (
        (name, T._parse_datatype_json_value(type)) for name, type in map(json.loads, (old, new))
    )
    if ddl(one) != ddl(other) or _size(one) or isinstance(one, T.StructType):
        return _holds(one, other)
    finer = [f"{unit}{base}" for base in ("Time", "Timestamp") if (was or "").endswith(base) for unit in _FINER]
    return was in (None, now) or (was in finer and now in finer[finer.index(was) :])


def wider(one: T.DataType, other: T.DataType) -> T.DataType | None:
    """The narrowest type that holds every value of both, if there is one."""
    # A stored struct's fields may carry Delta's metadata.
    if ddl(one) == ddl(other) or (other, one) in _WIDER:
        return one
    if (one, other) in _WIDER:
        return other
    if one in _DIGITS and other in _DIGITS:
        return max(one, other, key=lambda type: _DIGITS[type])  # type: ignore[index]
    if isinstance(one, T.ArrayType) and isinstance(other, T.ArrayType):
        return (item := wider(one.elementType, other.elementType)) and T.ArrayType(item)
    sizes = [size for type in (one, other) if (size := _size(type))]
    whole, places = (max(size[part] for size in sizes) if len(sizes) == 2 else 39 for part in (0, 1))
    return T.DecimalType(whole + places, places) if whole + places <= 38 else None


def _holds(old: T.DataType, new: T.DataType) -> bool:
    """Whether a change of type keeps every value. A database refuses a number that is too large, but rounds places."""
    if isinstance(old, T.ArrayType) and isinstance(new, T.ArrayType):
        return _holds(old.elementType, new.elementType)
    if (was := _size(old)) and (now := _size(new)):
        return now[1] >= was[1] and wider(old, new) is not None
    return ddl(old) == ddl(new) or (old, new) in _WIDER


def _size(type: T.DataType) -> tuple[int, int] | None:
    if isinstance(type, T.DecimalType):
        return type.precision - type.scale, type.scale
    return next(((digits, 0) for known, digits in _DIGITS.items() if known == type), None)
