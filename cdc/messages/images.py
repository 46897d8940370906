"""The parts of an update's old row (its before image) that can be checked against the mirror's row.

A database that logs only some of the old columns leaves NULLs or zeros in the rest, so those say nothing. Floats, JSON
and a CHAR's padding are spelled in one way by a snapshot and in another by the log, so they say nothing either.
"""

from __future__ import annotations

from pyspark.sql import types as T

from streamer.cdc.messages.shape import Shape, is_hidden

_ZEROS: dict[type[T.DataType], str] = {
    **dict.fromkeys((T.ByteType, T.ShortType, T.IntegerType, T.LongType, T.DecimalType), "0"),
    T.BooleanType: "FALSE",
    T.StringType: "''",
    T.DateType: "DATE'1970-01-01'",
    T.TimestampType: "timestamp_micros(0)",
    T.TimestampNTZType: "TIMESTAMP_NTZ'1970-01-01 00:00:00'",
}


def compared(shape: Shape) -> dict[str, T.StructField]:
    """The columns that an event's `image` has, by their names there."""
    return {
        value: field
        for value, field in zip(shape.values, shape.schema.fields, strict=True)
        if shape.key and type(field.dataType) in _ZEROS and not (shape.is_key(field.name) or is_hidden(field.name))
    }


def first_difference(shape: Shape, row: str) -> str:
    """SQL for the name, in `compared`, of a column in which an event's `image` disagrees with a struct."""
    arms = []
    for value, field in compared(shape).items():
        said, had, is_plain = f"image.{value}", f"{row}.{value}", "TRUE"
        if isinstance(field.dataType, T.StringType):
            said, had, is_plain = f"rtrim({said})", f"rtrim({had})", f"left({said}, 1) NOT IN ('{{', '[')"
        arms.append(
            f"WHEN NOT {said} <=> {had} AND {said} <> {_ZEROS[type(field.dataType)]} AND {is_plain} THEN '{value}'"
        )
    return f"CASE {' '.join(arms)} END"
