"""Reading and writing the catalog."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from streamer.catalog import schema
from streamer.catalog.activity import Activity
from streamer.catalog.alerts import Alerts
from streamer.catalog.controls import CONTROL, Control, Watermark
from streamer.catalog.database import Database
from streamer.catalog.indexes import Indexes
from streamer.catalog.leases import Leases
from streamer.catalog.locks import Locks
from streamer.catalog.records import HALF_DONE, Header, Publication, Source, StreamTable
from streamer.catalog.refreshes import Refreshes
from streamer.catalog.schema import costs, header, notes, publications, refreshes, sources, spark_names, stream_tables
from streamer.catalog.services import Services
from streamer.catalog.statements import plain, replace_row
from streamer.catalog.world import World
from streamer.cdc.secrets import without_plain
from streamer.checkpoints.frontier import Frontier
from streamer.errors import NotFoundError, SourceError, nearest

_SOURCE_COLUMNS = ("uid", "name", "fresh_at", "lag")
_DEFINING = {"phase", "definition", "binding", "delta_id", "bulk", "name"}
_STAMPED = header.update().values(stamp=header.c.stamp + 1)
_REVISED = _STAMPED.values(revision=header.c.revision + 1)
_STAMP = sa.select(header.c.stamp).scalar_subquery()
_COUNTERS = sa.select(header.c.revision, header.c.stamp)


class Catalog:
    """A home's definitions and state, shared by all processes that use the home.

    `location` is a URL or a SQLite file. `overrides` and `defaults` are this process's settings, as in `World`.
    """

    def __init__(
        self,
        location: str | Path,
        overrides: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        database = Database(location)
        self._rows, self._read, self._write = database.rows, database.read, database.write
        self._defer = database.defer
        # The settings as they were last read: a lease must not wait for whoever is loading them.
        leases = Leases(database, lambda: self._world.settings().lease_seconds)
        self.title = database.title
        self.locks = Locks(leases)
        self.services = Services(database, leases)
        database.guard = self.locks.sure_until
        self.activity = Activity(database)
        self.alerts = Alerts(database)
        self.indexes = Indexes(database)
        self.refreshes = Refreshes(database)
        self._local_settings = overrides, defaults
        self._world = World.of((), (), (), overrides, defaults)
        self._seen = {"revision": -1, "stamp": -1}
        self._loading = threading.Lock()

    def world(self) -> World:
        """The very same object for as long as nothing changes. Only the tables that did are read again."""
        with self._loading:
            seen, (counters,) = self._seen, self._rows(_COUNTERS)
            if counters["revision"] != seen["revision"]:
                self._world = World.of(self.tables(), self.sources(), self._controls(), *self._local_settings)
            elif counters != seen:
                changed = self._tables(stream_tables.c.phase == "READY", stream_tables.c.stamp > seen["stamp"])
                self._world = self._world.updated(changed, self.sources(), self._controls())
            self._seen = counters
            return self._world

    def revision(self) -> int:
        # No new revision is deferred.
        return int(self._rows(sa.select(header.c.revision), sees_deferred=False)[0]["revision"])

    def header(self) -> Header:
        return self._read(Header, sa.select(header))[0]

    def note_copying(self, revision: int) -> None:
        self._write(header.update().values(copied=revision))

    def note_copied(self) -> None:
        self._write(header.update().values(is_copied=True))

    def note_home(self, root: str) -> None:
        self._write(header.update().values(home=root))

    def note_upgraded(self, is_upgraded: bool) -> None:
        self._write(header.update().values(is_upgraded=is_upgraded))

    def forget_versions(self) -> None:
        self._write(notes.delete(), schema.group_cuts.delete())

    def group_cut(self, name: str) -> dict[str, tuple[str, int]]:
        """By uid, each member's Delta id and version."""
        rows = self._rows(sa.select(schema.group_cuts).where(schema.group_cuts.c.name == name))
        return {uid: (id, version) for row in rows for uid, (id, version) in row["versions"].items()}

    def put_group_cut(self, name: str, versions: Mapping[str, tuple[str, int]]) -> None:
        self._write(*replace_row(schema.group_cuts, {"name": name, "versions": versions}, "name"))

    def adopt(self, identity: str, revision: int) -> None:
        """Become the successor of the catalog that a home's copy was made from."""
        later = max(revision, self.revision()) + 1
        self._write(_STAMPED.values(identity=identity, revision=later, copied=later, is_copied=False))

    def tables(self, *phases: str) -> list[StreamTable]:
        """The tables that are ready, or those in the given phases."""
        return self._tables(stream_tables.c.phase.in_(phases or ["READY"]))

    def find(self, name: str) -> StreamTable | None:
        return next(iter(self._tables(stream_tables.c.name == name, stream_tables.c.phase == "READY")), None)

    def table(self, name: str) -> StreamTable:
        if (found := self.find(name)) is None:
            hint = nearest(name, (table.name for table in self.tables()), "See `streamer list`.")
            raise NotFoundError("STREAM_TABLE_NOT_FOUND", f"There is no stream table {name}.", hint)
        return found

    def add(self, table: StreamTable) -> None:
        self._write(stream_tables.insert().values(stamp=0, **plain(dict(table))), _REVISED)

    def rename(self, uid: str, name: str, others: Mapping[str, Mapping[str, Any]]) -> None:
        """Give a table another name, and change the tables that read it, all at once."""
        changes = {**others, uid: {**others.get(uid, {}), "name": name}}
        updates = (stream_tables.update().where(stream_tables.c.uid == u).values(plain(c)) for u, c in changes.items())
        self._write(_REVISED, *updates)

    def update(self, uids: str | Collection[str], **changes: Any) -> None:
        self._write(*_updating([uids] if isinstance(uids, str) else uids, changes))

    def note_refresh(self, uid: str, changes: Mapping[str, Any]) -> None:
        """An `update` by the holder of the table's lock. Other processes see it once that is given back."""
        (self._write if changes.keys() & _DEFINING else self._defer)(*_updating([uid], changes))

    def note_fresh(self, uids: Collection[str], time: datetime) -> None:
        update = stream_tables.update().where(stream_tables.c.uid.in_(uids), stream_tables.c.fresh_at < time)
        self._write(_STAMPED, update.values(stamp=_STAMP, fresh_at=time))

    def put_controls(self, *controls: Control) -> None:
        rows = (plain({"kind": control.kind, "name": control.name, "record": control}) for control in controls)
        counted = _STAMPED if any(isinstance(control, Watermark) for control in controls) else _REVISED
        self._write(*map(_removal, controls), *(schema.controls.insert().values(row) for row in rows), counted)

    def remove_control(self, control: Control) -> None:
        self._write(_removal(control), _REVISED)

    def remove(self, uid: str) -> None:
        self._write(
            *(
                table.delete().where(table.c.uid == uid)
                for table in (notes, costs, refreshes, schema.tallies, publications, stream_tables)
            ),
            _REVISED,
        )
        self.locks.forget(uid)

    def note(self, delta_id: str) -> Frontier | None:
        rows = self._rows(sa.select(notes.c.frontier).where(notes.c.delta_id == delta_id))
        return Frontier.model_validate(rows[0]["frontier"]) if rows else None

    def put_note(self, uid: str, delta_id: str, frontier: Frontier) -> None:
        self._defer(*replace_row(notes, {"uid": uid, "delta_id": delta_id, "frontier": frontier}, "delta_id"))

    def costs(self, delta_id: str) -> dict[str, Any]:
        rows = self._rows(sa.select(costs.c.costs).where(costs.c.delta_id == delta_id))
        return dict(rows[0]["costs"]) if rows else {}

    def put_costs(self, uid: str, delta_id: str, known: BaseModel) -> None:
        self._defer(*replace_row(costs, {"uid": uid, "delta_id": delta_id, "costs": known}, "delta_id"))

    def sources(self, name: str | None = None) -> list[Source]:
        query = sa.select(sources).where(sa.true() if name is None else sources.c.name == name).order_by(sources.c.name)
        return [Source.model_validate(row.pop("record") | row) for row in self._rows(query)]

    def find_source(self, name: str) -> Source | None:
        return next(iter(self.sources(name)), None)

    def source(self, name: str) -> Source:
        if (found := self.find_source(name)) is None:
            hint = nearest(name, (source.name for source in self.sources()), "See `streamer source list`.")
            raise NotFoundError("SOURCE_NOT_FOUND", f"There is no source {name}.", hint)
        return found

    def location(self, name: str) -> str:
        """The location of a stream table, or of a source's mirror."""
        if (source := self.find_source(name)) is None or source.is_pattern:
            return self.table(name).location
        if source.delta_id is None:
            message = f"{name} has no columns so far: {source.error or 'it has had no message, and no file with rows'}."
            raise SourceError("SOURCE_NOT_READY", message, 'Run the sources, or give it schema="id INT, ...".')
        return source.location

    def put_source(self, source: Source) -> None:
        """The caller must hold the sources' lock. The mirrors of a group are released together."""
        old, columns = self.find_source(source.name), {name: getattr(source, name) for name in _SOURCE_COLUMNS}
        record = source.model_dump(mode="json", exclude={*columns, "released"})
        is_revision = old is None or _defining(old) != _defining(source)
        others = self.sources() if source.group else []
        group = [source, *(other for other in others if other.group == source.group and other.uid != source.uid)]
        whole = [] if any(each.held == HALF_DONE for each in group) else group
        self._write(
            *replace_row(sources, {**columns, "record": record, "released": old and old.released}, "uid"),
            *(
                sources.update().where(sources.c.uid == each.uid).values(released=each.version)
                for each in whole
                if not each.progress.snapshots.is_loading
            ),
            _REVISED if is_revision else _STAMPED,
        )

    def note_freshness(self, uid: str, fresh_at: datetime | None, lag: int) -> None:
        self._write(sources.update().where(sources.c.uid == uid).values(fresh_at=fresh_at, lag=lag), _STAMPED)

    def remove_source(self, uid: str) -> None:
        self._write(sources.delete().where(sources.c.uid == uid), _REVISED)

    def publications(self) -> list[Publication]:
        return [Publication.model_validate(row["record"]) for row in self._rows(sa.select(publications))]

    def put_publication(self, publication: Publication, *, is_defined: bool = False) -> None:
        """`is_defined` says that its definition has changed, and not only its progress."""
        row = {"id": publication.uid, "uid": publication.table, "record": publication}
        self._write(*replace_row(publications, row, "id"), *([_REVISED] if is_defined else []))

    def remove_publication(self, uid: str) -> None:
        self._write(publications.delete().where(publications.c.id == uid), _REVISED)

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

    def _tables(self, *conditions: sa.ColumnElement[bool]) -> list[StreamTable]:
        return self._read(StreamTable, sa.select(stream_tables).where(*conditions).order_by(stream_tables.c.name))

    def _controls(self) -> list[Control]:
        query = sa.select(schema.controls.c.record).order_by(schema.controls.c.name)
        return [CONTROL.validate_python(row["record"]) for row in self._rows(query)]


def _updating(uids: Collection[str], changes: Mapping[str, Any]) -> tuple[sa.Update, sa.Update]:
    update = stream_tables.update().where(stream_tables.c.uid.in_(uids)).values(stamp=_STAMP, **plain(changes))
    return _REVISED if changes.keys() & _DEFINING else _STAMPED, update


def _defining(source: Source) -> object:
    return source.definition, source.progress.epoch, source.dropped, source.delta_id, source.group


def _removal(control: Control) -> sa.Executable:
    table = schema.controls
    return table.delete().where(table.c.kind == control.kind, table.c.name == control.name)


def names_without_secrets(catalog: Catalog) -> list[tuple[str, str, dict[str, Any]]]:
    """The entries of `spark_names`, less any plain secret in a table's options, such as a password for JDBC."""
    found = sorted(catalog.spark_names().items())
    return [(*key, e | {"options": without_plain(e["options"])} if "options" in e else e) for key, e in found]
