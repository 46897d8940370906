"""Upserts, as statements that SQLite and PostgreSQL both take. They cannot race, since writers take turns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel


def plain(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with each model in it as the value of a JSON column."""
    return {key: value.model_dump(mode="json") if isinstance(value, BaseModel) else value for key, value in row.items()}


def replace_row(table: sa.Table, row: Mapping[str, Any], *key: str) -> list[sa.UpdateBase]:
    """Put a row in the place of those that match it in the `key` columns. With no key, it replaces all rows."""
    return [table.delete().where(*_matching(table, row, key)), table.insert().values(plain(row))]


def insert_if_absent(table: sa.Table, row: Mapping[str, Any], *key: str) -> sa.UpdateBase:
    values = sa.select(*(sa.literal(value, table.c[name].type) for name, value in row.items()))
    return table.insert().from_select(list(row), values.where(~sa.exists().where(*_matching(table, row, key))))


def increment(table: sa.Table, key: Mapping[str, Any], amounts: Mapping[str, Any]) -> list[sa.UpdateBase]:
    """Add to the counters in a row. One that is missing starts at zero."""
    sums = {name: table.c[name] + amount for name, amount in amounts.items()}
    return [
        insert_if_absent(table, {**key, **dict.fromkeys(amounts, 0)}, *key),
        table.update().where(*_matching(table, key, key)).values(sums),
    ]


def _matching(table: sa.Table, row: Mapping[str, Any], columns: Iterable[str]) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == row[name] for name in columns]
