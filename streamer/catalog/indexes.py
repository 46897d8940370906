"""The indexes that refreshes have asked for. An index's own commits are the truth of what it holds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streamer.catalog.database import Database
from streamer.catalog.records import FrozenRecord
from streamer.catalog.schema import indexes
from streamer.catalog.statements import insert_if_absent

FOLDER = "./indexes"


class Index(FrozenRecord):
    """A copy of some `columns` of the Delta table `source`, sorted by a `key`. It is built if it has a `version`."""

    id: str
    source: str
    source_location: str
    title: str
    key: tuple[str, ...]
    columns: tuple[str, ...]
    users: tuple[str, ...]
    """The uids of the tables that have read it, or asked for it."""
    used_at: datetime
    misses: int = 0
    """How many refreshes have asked for it since a build was last considered."""
    sought: int = 0
    """How many keys the last of those refreshes looked up."""
    rows_per_key: float | None = None
    version: int | None = None
    """The source's version that it holds."""
    size: int = 0
    note: str | None = None
    """Why it is not built."""

    @property
    def location(self) -> str:
        return f"{FOLDER}/{self.id}"

    @staticmethod
    def id_of(source: str, key: Sequence[str], columns: Sequence[str]) -> str:
        return hashlib.sha256(json.dumps([source, key, sorted(columns)]).encode()).hexdigest()[:32]


class Indexes:
    def __init__(self, database: Database) -> None:
        self._read, self._write = database.read, database.write

    def all(self) -> list[Index]:
        return self._read(Index, sa.select(indexes).order_by(indexes.c.title, indexes.c.id))

    def add(self, index: Index) -> None:
        self._write(insert_if_absent(indexes, index.model_dump(), "id"))

    def update(self, id: str, **changes: Any) -> None:
        self._write(indexes.update().where(indexes.c.id == id).values(**changes))

    def remove(self, id: str) -> None:
        self._write(indexes.delete().where(indexes.c.id == id))
