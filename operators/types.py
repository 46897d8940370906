"""Column types, as far as planning needs to tell them apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    """The families of types that planning treats differently."""

    BOOLEAN = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    STRING = auto()
    COLLATED = auto()
    BINARY = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TIMESTAMP_NTZ = auto()
    VARIANT = auto()
    VOID = auto()
    ARRAY = auto()
    MAP = auto()
    STRUCT = auto()
    OTHER = auto()


NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)

_KINDS = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "BIGINT"), Kind.INTEGER),
    **dict.fromkeys(("FLOAT", "DOUBLE"), Kind.FLOAT),
    **{
        name: Kind[name]
        for name in ("BOOLEAN", "STRING", "BINARY", "DATE", "TIMESTAMP", "TIMESTAMP_NTZ", "VARIANT", "VOID")
    },
}


@dataclass(frozen=True)
class Type:
    """A type, with its spelling in Spark SQL. `parts` are a container's element, key and value, or fields."""

    kind: Kind
    sql: str
    precision: int = 0
    scale: int = 0
    parts: tuple[tuple[str, Type], ...] = ()

    def walk(self) -> Iterator[Type]:
        yield self
        for _, part in self.parts:
            yield from part.walk()

    def contains(self, *kinds: Kind) -> bool:
        return any(part.kind in kinds for part in self.walk())

    @property
    def element(self) -> Type:
        """The type of an array's elements."""
        return self.parts[0][1]

    @property
    def has_equality(self) -> bool:
        """Whether SQL can compare two values."""
        return not self.contains(Kind.MAP, Kind.VARIANT)

    @property
    def is_plain(self) -> bool:
        """Whether values can be grouped, and two that compare equal are the same value."""
        return self.has_equality and not self.contains(Kind.FLOAT, Kind.COLLATED)

    @property
    def is_storable(self) -> bool:
        """Whether Delta can hold a column of this type."""
        nested_void = self.kind is not Kind.VOID and self.contains(Kind.VOID)
        return not nested_void and not self.contains(Kind.COLLATED, Kind.OTHER)


def primitive(sql: str) -> Type:
    kind = Kind.COLLATED if sql.startswith("STRING COLLATE") else _KINDS.get(sql, Kind.OTHER)
    return Type(kind, sql)


def decimal(precision: int, scale: int) -> Type:
    return Type(Kind.DECIMAL, f"DECIMAL({precision},{scale})", precision, scale)


def array(element: Type) -> Type:
    return Type(Kind.ARRAY, f"ARRAY<{element.sql}>", parts=(("element", element),))


def mapping(key: Type, value: Type) -> Type:
    return Type(Kind.MAP, f"MAP<{key.sql}, {value.sql}>", parts=(("key", key), ("value", value)))


def struct(fields: Iterable[tuple[str, Type]]) -> Type:
    parts = tuple(fields)
    spelled = ", ".join(f"`{name.replace('`', '``')}`: {part.sql}" for name, part in parts)
    return Type(Kind.STRUCT, f"STRUCT<{spelled}>", parts=parts)


BOOLEAN = primitive("BOOLEAN")
INT = primitive("INT")
BIGINT = primitive("BIGINT")
DOUBLE = primitive("DOUBLE")
STRING = primitive("STRING")
