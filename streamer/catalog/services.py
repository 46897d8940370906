"""The services of a home: which is active, which stand by, and the calls that other processes hand over."""

from __future__ import annotations

import os
import socket
import time
import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from streamer.catalog.database import Database
from streamer.catalog.leases import Leases
from streamer.catalog.schema import requests
from streamer.errors import KINDS, StreamerError
from streamer.models import ServiceStatus
from streamer.release import VERSION

_LEADER, _MEMBER = "service", "member "
_REQUESTS_KEPT = timedelta(days=1)


class Handover(BaseModel, extra="allow"):
    """A call handed to the service. Its other fields are the arguments.

    It ends with a `result`, as JSON, or with an error's kind, code, message and hint.
    """

    id: str
    call: str = "refresh"
    result: JsonValue = None
    error: tuple[str, str, str, str] | None = None

    def outcome(self) -> JsonValue:
        """None until it has ended."""
        if self.error:
            kind, *parts = self.error
            raise KINDS.get(kind, StreamerError)(*parts)
        return self.result


class Services:
    def __init__(self, database: Database, leases: Leases) -> None:
        self._database = database
        self._leases = leases
        self._membership = _MEMBER + leases.holder

    def join(self) -> None:
        """Be listed as a service. It can be repeated, as it must be after a long pause."""
        if not self._leases.holds([self._membership]):
            self._leases.take(self._membership, {"host": socket.gethostname(), "pid": os.getpid(), "version": VERSION})

    def has_joined(self) -> bool:
        return self._leases.holds([self._membership])

    def silence(self) -> float:
        """The seconds since this service's Spark last answered."""
        return time.time() - (self._leases.answered_at or time.time())

    def note_answer(self, moment: float | None) -> None:
        """Spark has answered at this time. With None, it is no longer asked."""
        self._leases.answered_at = moment

    def leave(self) -> None:
        self._leases.give(self._membership)

    def lead(self) -> bool:
        """Become the owner of the home's checkpoints, if they have none. A catch-up does so too."""
        return self._leases.take(_LEADER)

    def is_leading(self) -> bool:
        return self._leases.holds([_LEADER])

    def resign(self) -> None:
        self._leases.give(_LEADER)

    def all(self) -> list[ServiceStatus]:
        leaders = {lease.holder for lease in self._leases.live(name=_LEADER)}
        found = (
            ServiceStatus(role="ACTIVE" if lease.holder in leaders else "STANDBY", **lease.about)
            for lease in self._leases.live(prefix=_MEMBER)
        )
        return sorted(found, key=lambda service: (service.role, service.host, service.pid))

    def is_led_by_another(self) -> bool:
        leaders = [lease.holder for lease in self._leases.live(name=_LEADER) if lease.holder != self._leases.holder]
        return any(self._leases.live(name=_MEMBER + holder) for holder in leaders)

    def ask(self, call: str, arguments: Mapping[str, Any]) -> str:
        request = Handover(id=uuid.uuid4().hex, call=call, **arguments)
        now, record = datetime.now(timezone.utc), request.model_dump(mode="json")
        self._database.write(
            requests.delete().where(requests.c.made_at < now - _REQUESTS_KEPT, requests.c.is_answered),
            requests.insert().values(id=request.id, made_at=now, is_answered=False, record=record),
        )
        return request.id

    def request(self, id: str) -> Handover | None:
        return self._first(requests.c.id == id)

    def next_request(self) -> Handover | None:
        return self._first(~requests.c.is_answered)

    def answer(self, request: Handover, outcome: object) -> None:
        if isinstance(outcome, StreamerError):
            request.error = type(outcome).__name__, outcome.code, outcome.message, outcome.hint
        else:
            request.result = to_jsonable_python(outcome)
        update = requests.update().where(requests.c.id == request.id)
        self._database.write(update.values(is_answered=True, record=request.model_dump(mode="json")))

    def withdraw(self, id: str) -> None:
        self._database.write(requests.delete().where(requests.c.id == id))

    def _first(self, condition: sa.ColumnElement[bool]) -> Handover | None:
        rows = self._database.rows(sa.select(requests.c.record).where(condition).order_by(requests.c.made_at).limit(1))
        return Handover.model_validate(rows[0]["record"]) if rows else None
