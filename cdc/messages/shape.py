"""A mirror's columns, as events have them.

A column whose value is unknown in some rows is *held*: hidden from readers under a helper name. It stores a one-element
array, so that NULL (unknown) differs from `[NULL]`. A *fill* is SQL from the user for the unknown values. A column that
was dropped or retyped in the same change is kept as a *former* column, for a fill to read.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from pyspark.sql import types as T

from streamer.sql_text import quote

HELD, FORMER = "_st_held_", "_st_former_"


def field_of(column: str) -> str:
    """The source's own name for a column."""
    return column.removeprefix(HELD) if column.startswith(HELD) else column.removeprefix(FORMER)


def value_type(column: str, stored: T.DataType) -> T.DataType:
    """The type of a column's values, without the array that wraps a held one."""
    return stored.elementType if column.startswith(HELD) and isinstance(stored, T.ArrayType) else stored


def is_hidden(column: str) -> bool:
    return column != field_of(column)


@dataclass(frozen=True)
class Shape:
    """The columns and key that events are decoded into. Its conditions are SQL over events."""

    schema: T.StructType
    key: tuple[str, ...]
    kinds: Mapping[str, str] = field(default_factory=dict)
    since: Mapping[str, str] = field(default_factory=dict)
    """For a held column, which events are late enough to have its value."""
    is_older: str = "FALSE"
    """Whether an event is from before the last change of schema."""
    was_seen: str = "FALSE"
    """Whether the mirror has already had an event."""

    @property
    def values(self) -> list[str]:
        return [f"c{number}" for number in range(len(self.schema))]

    @property
    def keys(self) -> list[str]:
        return [f"c{self.schema.names.index(name)}" for name in self.key]

    def is_key(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.key)

    def numbered(self) -> list[str]:
        """The SQL that gives a row of the mirror the columns of an event."""
        return [f"{quote(name)} AS {value}" for name, value in zip(self.schema.names, self.values, strict=True)]

    def named(self) -> list[str]:
        return [f"{value} AS {quote(name)}" for name, value in zip(self.schema.names, self.values, strict=True)]
