"""The names of keys that are not a table's own fields: computed, or within a struct. Reading one needs no parser."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

_MARK, _IN_ZONE = "=", " @"
# Unicode keeps this code out of text for good, and a field's name may have a dot.
_WITHIN = "\uffff"


class ComputedKey(NamedTuple):
    """Its SQL over the table's fields, and the time zone if that matters."""

    sql: str
    zone: str = ""

    @classmethod
    def named(cls, name: str) -> ComputedKey | None:
        """None for the name of a field. No field whose name starts with the mark is indexed."""
        sql, _, zone = name.removeprefix(_MARK).rpartition(_IN_ZONE)
        return cls(sql, zone) if name.startswith(_MARK) else None

    @property
    def name(self) -> str:
        return f"{_MARK}{self.sql}{_IN_ZONE}{self.zone}"


def nested(*path: str) -> str:
    """The name of what lies within a field, by the names that lead to it."""
    return _WITHIN.join(path)


def path_of(name: str) -> list[str]:
    """The reverse of `nested`. The first name is the table's own field."""
    return name.split(_WITHIN)


def outermost(names: Iterable[str]) -> set[str]:
    """The table's own fields that these are, or lie within."""
    return {path_of(name)[0] for name in names}


def shown(name: str) -> str:
    """A field, or a computed key, as a user would write it."""
    return key.sql if (key := ComputedKey.named(name)) else ".".join(path_of(name))
