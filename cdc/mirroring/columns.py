"""A mirror's columns, as the schemas of its messages change."""

from __future__ import annotations

from dataclasses import dataclass, field

from pyspark.sql import types as T

from cdc.messages.codecs import ddl, struct_type
from cdc.messages.decoder import Frames
from cdc.messages.layouts import Layout
from cdc.messages.reading import Reading
from cdc.mirroring.progress import Progress

_DIGITS = {T.ByteType(): 3, T.ShortType(): 5, T.IntegerType(): 10, T.LongType(): 19}
_WIDER = {
    (T.FloatType(), T.DoubleType()),
    (T.DateType(), T.TimestampNTZType()),
    *((small, T.DoubleType()) for small in (T.ByteType(), T.ShortType(), T.IntegerType())),
}


@dataclass
class Evolution:
    """`refused` is the first frame that the mirror cannot follow, and why. Those after it are not looked at."""

    columns: dict[str, T.DataType]
    progress: Progress
    refused: tuple[str, str] | None = None
    filled: list[str] = field(default_factory=list)

    @property
    def schema(self) -> T.StructType:
        return struct_type(list(self.columns.items()))


def evolve(
    stored: T.StructType, declared: T.StructType, reading: Reading, survey: Frames, progress: Progress
) -> Evolution:
    """The user's declarations come first, and then each schema that is new."""
    evolution = Evolution({own.name: own.dataType for own in stored.fields if reading.keeps(own.name)}, progress)
    carried = [name for layout in survey.values.values() if layout.schema for name in layout.fields]
    given = {own.name.lower(): own for own in declared.fields if reading.keeps(own.name)}
    if not carried or set(map(str.lower, carried)) <= given.keys() or evolution.columns:
        for own in given.values():
            evolution.columns[_spelled(evolution, own.name)] = own.dataType
    for frame, layout in survey.values.items():
        if layout.schema and frame not in progress.frames:
            if why := _obstacle(evolution, layout, reading):
                evolution.refused = frame, why
                break
            _follow(evolution, frame, layout)
        elif layout.schema:
            # A column that was left out may be wanted again.
            for name, codec in layout.fields.items():
                old = evolution.columns.get(column := _spelled(evolution, name), codec.type)
                evolution.columns[column] = wider(old, codec.type) or old
    return evolution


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


def _size(type: T.DataType) -> tuple[int, int] | None:
    if isinstance(type, T.DecimalType):
        return type.precision - type.scale, type.scale
    return next(((digits, 0) for known, digits in _DIGITS.items() if known == type), None)


def _obstacle(evolution: Evolution, layout: Layout, reading: Reading) -> str | None:
    own = {name.lower() for name in layout.fields}
    if len(own) < len(layout.fields):
        return "two of its columns differ only in letter case"
    dropped = [name for name in evolution.progress.carried if name.lower() not in own and reading.keeps(name)]
    if dropped and reading.format == "debezium":
        return f"it no longer has {', '.join(dropped)}"
    for name, codec in layout.fields.items():
        if wider(old := evolution.columns.get(_spelled(evolution, name), codec.type), codec.type) is None:
            return f"{name} was {ddl(old)}, and is now {ddl(codec.type)}"
    return None


def _follow(evolution: Evolution, frame: str, layout: Layout) -> None:
    progress, fills = evolution.progress, {}
    for name, codec in layout.fields.items():
        column = _spelled(evolution, name)
        if progress.frames and column not in progress.carried and name in layout.defaults:
            # A database gives a new column's default to the rows that it has, and sends no event for them.
            fills[column] = layout.defaults[name]
        evolution.columns[column] = wider(evolution.columns.get(column, codec.type), codec.type) or codec.type
    carried = dict.fromkeys([*progress.carried, *(_spelled(evolution, name) for name in layout.fields)])
    evolution.filled += fills
    evolution.progress = progress.changed(
        frames=(*progress.frames, frame), carried=tuple(carried), fills=progress.fills | fills
    )


def _spelled(evolution: Evolution, name: str) -> str:
    return next((column for column in evolution.columns if column.lower() == name.lower()), name)
