"""Changing when tables may move: settings, suspension, gates, watermarks and groups. It needs only the catalog."""

from __future__ import annotations

import getpass
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timezone
from typing import Any, TypeVar

from dateutil.parser import isoparse

from streamer.catalog.controls import HOME, Control, Gate, RefreshGroup, StoredSettings, Watermark, WatermarkGroup
from streamer.catalog.records import Dependency, StreamTable
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.cdc import secrets
from streamer.errors import DefinitionError, NotFoundError, invalid_option
from streamer.models.definitions import settings
from streamer.models.definitions.source_options import reporting_faults
from streamer.scheduling import holds, setbacks

logger = logging.getLogger("streamer")

C = TypeVar("C", bound=Control)

_LONGEST_NAME = 128


class Controls:
    """Checks and stores what a user sets to hold tables back, or to make them move together."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def configure(self, database: str, values: Mapping[str, Any]) -> None:
        given = settings.checked(values)
        with reporting_faults():
            secrets.refuse_plain({"alert_webhook": given.get("alert_webhook"), **given.get("alert_kafka_options", {})})
        if database != HOME and (wrong := [name for name in values if name not in settings.FOR_A_DATABASE]):
            raise invalid_option(
                f"{wrong[0]} is one for the whole home.", f"A database has {', '.join(settings.FOR_A_DATABASE)}."
            )
        with self._changing() as world:
            if database != HOME and all(table.database != database for table in world.graph.tables.values()):
                logger.warning("The database %s has no stream tables so far.", database)
            old = world.find(StoredSettings, database)
            kept = {name: value for name, value in (old.values if old else {}).items() if name not in values}
            self._catalog.put_controls(StoredSettings(name=database, values=kept | given))
        for name in given.keys() & world.overrides.keys() if database == HOME else ():
            logger.warning("%s is stored, but in this process an argument or the environment overrides it.", name)

    def set_status(self, table: StreamTable, status: str) -> None:
        if (wanted := str(status).strip().upper()) not in ("ACTIVE", "SUSPENDED"):
            raise invalid_option(f"status cannot be {status!r}.", "Use ACTIVE or SUSPENDED.")
        if wanted == "SUSPENDED":
            self._catalog.update(table.uid, suspension=table.suspension or f"{_user()} suspended it")
            if not table.suspension:
                self._catalog.alerts.send("suspended", table.name, f"{_user()} has suspended {table.name}.")
            return
        if table.blown_at and not table.suspension:
            raise DefinitionError("FUSE_BLOWN", f"The fuse of {table.name} has blown.", "Use reset_fuse.")
        retry = {"retry_at": _now()} if table.retry_at else {}
        self._catalog.update(table.uid, suspension=None, backoff=1, **setbacks.CLEARED | retry)
        if table.suspension:
            self._catalog.alerts.send("resumed", table.name, f"{table.name} is resumed.")

    def approve_rebuild(self, table: StreamTable) -> None:
        self._catalog.update(table.uid, rebuild_reason=None, is_rebuild_approved=True, retry_at=_now())

    def gate(self, name: str, source: Dependency) -> None:
        with self._changing() as world:
            old = world.find(Gate, name)
            if old is None or old.ungated_at or old.location != source.location:
                self._catalog.put_controls(Gate(name=name, location=source.location, gated_at=_now(), gated_by=_user()))

    def ungate(self, *, name: str, location: str | None = None) -> bool:
        """False if no gate has that name or that location."""
        with self._changing() as world:
            gates = [gate for gate in world.all(Gate) if gate.name == name or gate.location == location]
            self._catalog.put_controls(*(g.model_copy(update={"ungated_at": g.ungated_at or _now()}) for g in gates))
            return bool(gates)

    def advance_watermark(self, source: Dependency, version: int, watermark: datetime | date | str) -> None:
        moment = _utc_time(watermark)
        with self._changing() as world:
            old = next((mark for mark in world.all(Watermark) if mark.source.location == source.location), None)
            if old and moment < old.watermark:
                message = f"The watermark of {source.title} is {old.watermark}, and cannot go back to {moment}."
                raise DefinitionError("WATERMARK_BACKWARD", message, "Give a later time.")
            if old and (moment, source.delta_id) == (old.watermark, old.source.delta_id):
                return
            name, now = old.name if old else source.title, _now()
            mark = Watermark(
                name=name,
                source=source,
                version=version,
                watermark=moment,
                updated_at=now,
                advanced_by=_user(),
                replaces=tuple(id for id in world.graph.sources_at(source.location) if id != source.delta_id),
            )
            world = World(world.graph, controls=[*(control for control in world.controls if control is not old), mark])
            self._catalog.put_controls(mark, *holds.aligned(world, world.all(WatermarkGroup)))

    def add_watermark_group(
        self, name: str, sources: Sequence[Dependency], tolerance: float, *, replaces: bool = False
    ) -> None:
        distinct = tuple({source.location: source for source in sources}.values())
        if len(distinct) < 2:
            raise invalid_option("A watermark group needs at least two sources.", "Give more.")
        if not (isinstance(tolerance, (int, float)) and 0 <= tolerance < math.inf):
            raise invalid_option(f"tolerance_secs cannot be {tolerance!r}.", "Give a number of seconds from 0 on.")
        with self._changing() as world:
            _check_free(world, WatermarkGroup, name, replaces)
            group = WatermarkGroup(name=name, sources=distinct, tolerance_secs=tolerance, created_at=_now())
            others = (other for other in world.all(WatermarkGroup) if other.name != name)
            self._catalog.put_controls(*holds.aligned(world, [*others, group]))

    def add_refresh_group(
        self, name: str, members: Sequence[StreamTable], isolation: str, *, replaces: bool = False
    ) -> None:
        uids, level = tuple({table.uid: None for table in members}), str(isolation).strip().lower()
        if len(uids) < 2:
            raise invalid_option("A refresh group needs at least two stream tables.", "Give more.")
        if level not in ("read_committed", "repeatable_read"):
            raise invalid_option(f"isolation cannot be {isolation!r}.", "Use read_committed or repeatable_read.")
        with self._changing() as world:
            _check_free(world, RefreshGroup, name, replaces)
            for table in members:
                if (other := world.refresh_groups.get(table.uid)) and other.name != name:
                    message = f"{table.name} is already in the refresh group {other.name}."
                    raise invalid_option(message, "A table can be in only one.")
            group = {"name": name, "members": uids, "isolation": level, "created_at": _now()}
            self._catalog.put_group_cut(name, _common_cut([world.graph.tables[uid] for uid in uids]))
            self._catalog.put_controls(RefreshGroup.model_validate(group))

    def drop_group(self, kind: type[C], name: str) -> None:
        with self._changing() as world:
            if (group := world.find(kind, name)) is None:
                known = ", ".join(other.name for other in world.all(kind)) or "none"
                raise NotFoundError("GROUP_NOT_FOUND", f"There is no such group as {name}.", f"There are: {known}.")
            self._catalog.remove_control(group)
            self._catalog.put_controls(*holds.aligned(world, [g for g in world.all(WatermarkGroup) if g is not group]))

    @contextmanager
    def _changing(self) -> Iterator[World]:
        with self._catalog.locks.holding("controls"):
            yield self._catalog.world()


def _common_cut(tables: Sequence[StreamTable]) -> dict[str, tuple[str, int]]:
    """Each table's Delta id and version, by uid. Empty if two of them have read different versions of a source."""
    read = {item for table in tables if table.frontier for item in table.frontier.cut.items()}
    return {table.uid: (table.delta_id or "", table.version) for table in tables if len(read) == len(dict(read))}


def _check_free(world: World, kind: type[C], name: str, replaces: bool) -> None:
    if not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
        raise DefinitionError(
            "INVALID_NAME", f"{name!r} cannot name a group.", f"Give 1 to {_LONGEST_NAME} characters."
        )
    if world.find(kind, name) and not replaces:
        raise DefinitionError("NAME_TAKEN", f"There is already a group named {name}.", "Drop it first.")


def _utc_time(value: datetime | date | str) -> datetime:
    """A time with no zone is taken as UTC, so that loaders on different machines agree."""
    try:
        found = isoparse(value.strip().removesuffix(" UTC")) if isinstance(value, str) else value
        found = found if isinstance(found, datetime) else datetime.combine(found, time())
        return found.astimezone(timezone.utc) if found.tzinfo else found.replace(tzinfo=timezone.utc)
    except (ValueError, TypeError, OverflowError):
        raise invalid_option(
            f"The watermark cannot be {value!r}.", "Write a time such as 2026-03-01 12:00:00+00."
        ) from None


def _user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "someone"


def _now() -> datetime:
    return datetime.now(timezone.utc)
