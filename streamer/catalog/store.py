"""Reading and writing the catalog."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from checkpoints.frontier import Frontier
from streamer.catalog.database import open_database
from streamer.catalog.locks import Locks
from streamer.catalog.records import StreamTable
from streamer.catalog.schema import costs, header, notes, refreshes, spark_names, stream_tables
from streamer.errors import NotFoundError
from streamer.models import RefreshRecord

HISTORY_KEPT = 1000
"""The refreshes that are remembered for each table."""

_REVISED = header.update().values(revision=header.c.revision + 1)


class Catalog:
    def __init__(self, file: Path) -> None:
        self._engine = open_database(file)
        self.locks = Locks(file)

    def revision(self) -> int:
        return int(self._rows(sa.select(header.c.revision))[0]["revision"])

    def tables(self, *phases: str) -> list[StreamTable]:
        """The tables that are ready, or those in the given phases."""
        query = sa.select(stream_tables).where(stream_tables.c.phase.in_(phases or ["READY"]))
        return [StreamTable.model_validate(row) for row in self._rows(query.order_by(stream_tables.c.name))]

    def find(self, name: str) -> StreamTable | None:
        query = sa.select(stream_tables).where(stream_tables.c.name == name, stream_tables.c.phase == "READY")
        return next((StreamTable.model_validate(row) for row in self._rows(query)), None)

    def table(self, name: str) -> StreamTable:
        if (found := self.find(name)) is None:
            raise NotFoundError("STREAM_TABLE_NOT_FOUND", f"There is no stream table {name}.", "See `streamer list`.")
        return found

    def add(self, table: StreamTable) -> None:
        self._write(stream_tables.insert().values(_plain(dict(table))))

    def update(self, uids: str | Collection[str], **changes: Any) -> None:
        chosen = stream_tables.c.uid.in_([uids] if isinstance(uids, str) else uids)
        is_revision = changes.keys() & {"phase", "definition", "binding", "delta_id"}
        self._write(stream_tables.update().where(chosen).values(_plain(changes)), *([_REVISED] if is_revision else []))

    def remove(self, uid: str) -> None:
        self._write(
            *(table.delete().where(table.c.uid == uid) for table in (notes, costs, refreshes, stream_tables)), _REVISED
        )

    def note(self, delta_id: str) -> Frontier | None:
        rows = self._rows(sa.select(notes.c.frontier).where(notes.c.delta_id == delta_id))
        return Frontier.model_validate(rows[0]["frontier"]) if rows else None

    def put_note(self, uid: str, delta_id: str, frontier: Frontier) -> None:
        row = _plain({"uid": uid, "delta_id": delta_id, "frontier": frontier})
        self._write(notes.delete().where(notes.c.delta_id == delta_id), notes.insert().values(row))

    def costs(self, delta_id: str) -> dict[str, Any]:
        rows = self._rows(sa.select(costs.c.costs).where(costs.c.delta_id == delta_id))
        return dict(rows[0]["costs"]) if rows else {}

    def put_costs(self, uid: str, delta_id: str, known: BaseModel) -> None:
        row = _plain({"uid": uid, "delta_id": delta_id, "costs": known})
        self._write(costs.delete().where(costs.c.delta_id == delta_id), costs.insert().values(row))

    def record(self, uid: str, refresh: RefreshRecord) -> None:
        own = refreshes.c.uid == uid
        newest = sa.select(refreshes.c.refresh_id).where(own).order_by(refreshes.c.refresh_id.desc())
        last_dropped = newest.offset(HISTORY_KEPT).limit(1).scalar_subquery()
        row = {key: value for key, value in refresh if key not in ("refresh_id", "name")}
        self._write(
            refreshes.insert().values(uid=uid, **_plain(row)),
            refreshes.delete().where(own, refreshes.c.refresh_id <= last_dropped),
        )

    def history(self, uid: str | None, limit: int) -> list[RefreshRecord]:
        """The latest refreshes of one table or of all, newest first."""
        query = sa.select(refreshes, stream_tables.c.name).join(stream_tables, stream_tables.c.uid == refreshes.c.uid)
        query = query.where(sa.true() if uid is None else refreshes.c.uid == uid)
        rows = self._rows(query.order_by(refreshes.c.refresh_id.desc()).limit(limit))
        return [RefreshRecord.model_validate(row) for row in rows]

    def spark_names(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {(row["kind"], row["name"]): row["entry"] for row in self._rows(sa.select(spark_names))}

    def put_spark_names(self, entries: Mapping[tuple[str, str], dict[str, Any] | None]) -> None:
        """Save some entries. None removes one."""
        statements: list[sa.Executable] = []
        for (kind, name), entry in entries.items():
            statements.append(spark_names.delete().where(spark_names.c.kind == kind, spark_names.c.name == name))
            statements += [] if entry is None else [spark_names.insert().values(kind=kind, name=name, entry=entry)]
        if statements:
            self._write(*statements, _REVISED)

    def _rows(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def _write(self, *statements: sa.Executable) -> None:
        with self._engine.begin() as connection:
            for statement in statements:
                connection.execute(statement)


def _plain(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.model_dump(mode="json") if isinstance(value, BaseModel) else value for key, value in row.items()}
