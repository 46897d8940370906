"""The names of stream tables and sources."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from streamer.errors import DefinitionError
from streamer.sql_text import quote

SESSION_CATALOG = "spark_catalog"
DEFAULT_NAMESPACE = (SESSION_CATALOG, "default")
_PART = re.compile(r"(`?)([A-Za-z0-9_]{1,128})\1")


@dataclass(frozen=True)
class TableName:
    """A full name, in lower case."""

    catalog: str
    database: str
    table: str

    @classmethod
    def parse(cls, text: str, namespace: tuple[str, ...] = DEFAULT_NAMESPACE) -> TableName:
        """Read `[catalog.][database.]table`. The parts that are left out come from the namespace."""
        found = [_PART.fullmatch(part.strip()) for part in text.split(".")] if isinstance(text, str) else []
        parts = [match[2].lower() for match in found if match]
        if not 0 < len(parts) == len(found) <= 3 or parts[-1].startswith("_st_"):
            raise DefinitionError(
                "INVALID_NAME",
                f"{text!r} is not a valid table name.",
                "A name is [catalog.][database.]table. Each part has up to 128 ASCII letters, digits and "
                "underscores, and the last does not start with _st_.",
            )
        return cls.of(parts, namespace)

    @classmethod
    def of(cls, parts: Sequence[str], namespace: Sequence[str]) -> TableName:
        """The name that some parts of a query mean."""
        missing = (*namespace, "default")[: max(0, 3 - len(parts))]
        return cls(*(part.lower() for part in (*missing, *parts)[-3:]))

    @property
    def sql(self) -> str:
        return quote(self.catalog, self.database, self.table)

    def __str__(self) -> str:
        """The shortest spelling that means this table in a new session."""
        if self.catalog != SESSION_CATALOG:
            return f"{self.catalog}.{self.database}.{self.table}"
        return self.table if self.database == "default" else f"{self.database}.{self.table}"
