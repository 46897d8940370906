"""Names that one process at a time holds in the catalog, for as long as it keeps renewing them.

Another process can take over a lease that has expired. With SQLite it need not wait for that: each holder also locks a
file beside the catalog, and the operating system frees that lock as soon as the holder dies.
"""

from __future__ import annotations

import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError

from streamer.catalog.database import Database
from streamer.catalog.schema import leases
from streamer.errors import StreamerError

logger = logging.getLogger("streamer")

_RENEWALS = 4
_PAUSE_SECONDS = 0.25
_FORGOTTEN_SECONDS = 3600


class Lease(BaseModel):
    name: str
    holder: str
    seconds_left: float
    about: dict[str, Any]


class Leases:
    """Takes this process's leases, and renews them in a thread. `seconds` gives the period of a lease."""

    def __init__(self, database: Database, seconds: Callable[[], float]) -> None:
        self.holder = uuid.uuid4().hex
        self.answered_at: float | None = None
        """When a service's JVM last answered. Renewals count from then, so a hung JVM loses the leases."""
        self._database = database
        self._seconds = seconds
        self._folder = database.file.with_suffix(".locks") if database.file else None
        self._process_lock: FileLock | None = None
        self._held: dict[str, float] = {}
        """By name, the time up to which this process can rely on a lease without asking the catalog."""
        self._reserved: set[str] = set()
        """Those of the held ones that no `take` has asked for so far."""
        self._lock = threading.RLock()
        self._renewer: threading.Thread | None = None

    def take(self, name: str, about: Mapping[str, Any] | None = None) -> bool:
        """False if someone has it, this process included."""
        seconds = self._seconds()
        with self._lock:
            if name in self._reserved and self.holds([name]):
                self._reserved.remove(name)
                return True
            # The caller may go on to wait, and perhaps for a process that waits for one of these.
            self.give_reserved()
            found = self._read(leases.c.name == name)
            if any(map(self._is_live, found)):
                return False
            self._lock_process_file()
            start, is_named = time.time(), leases.c.name == name
            # The delete checks the expiry again, since the holder may have renewed its lease after the read above.
            ended = [
                leases.delete().where(is_named, leases.c.holder == old.holder, self._is_over(old)) for old in found
            ]
            row = sa.select(
                sa.literal(name),
                sa.literal(self.holder),
                self._database.now + seconds,
                sa.literal(dict(about or {}), sa.JSON),
            )
            insert = leases.insert().from_select(list(leases.c), row.where(~sa.exists().where(is_named)))
            self._database.write_unguarded(*ended, insert)
            if not self._read(is_named, leases.c.holder == self.holder):
                return False
            self._note_held([name], start + seconds / 2)
            return True

    def reserve(self, names: Collection[str], unless: Collection[str]) -> None:
        """Take some leases in one write, for the `take` of each that is to follow. None if any of either is held."""
        seconds = self._seconds()
        with self._lock, suppress(IntegrityError):
            if not self._read(leases.c.name.in_([*names, *unless])):
                self._lock_process_file()
                start = time.time()
                row = {"holder": self.holder, "expires_at": self._database.now + seconds, "about": {}}
                self._database.write_unguarded(*(leases.insert().values(name=name, **row) for name in names))
                self._reserved.update(names)
                self._note_held(names, start + seconds / 2)

    def give_reserved(self) -> None:
        with self._lock:
            names, self._reserved = self._reserved, set()
            if names:
                self.give(*names)

    def give(self, *names: str, defers: bool = False) -> None:
        """One that cannot be given back is left to expire. If it `defers`, another lease's return is to follow."""
        with self._lock:
            for name in names:
                self._held.pop(name, None)
            self._database.defer_unguarded(
                leases.delete().where(leases.c.name.in_(names), leases.c.holder == self.holder)
            )
            try:
                if not defers:
                    self.flush()
            except StreamerError as error:
                logger.warning("A lease was not given back, and its work is not yet noted: %s", error.message)

    def flush(self) -> None:
        self._database.flush()

    def holds(self, names: Collection[str]) -> bool:
        """Whether none of them has been taken over. After a pause, the catalog is asked."""
        if any(self._held.get(name, float("inf")) < time.time() for name in names):
            self._renew()
        return all(name in self._held for name in names)

    def sure_until(self, names: Collection[str]) -> float:
        """The time at which the first of these leases, unless it is renewed, has a quarter of its period left."""
        return min((self._held.get(name, 0) for name in names), default=float("inf")) + self._seconds() / _RENEWALS

    def live(self, *, name: str | None = None, prefix: str = "") -> list[Lease]:
        chosen = leases.c.name.startswith(prefix) if name is None else leases.c.name == name
        return [lease for lease in self._read(chosen) if self._is_live(lease)]

    def _note_held(self, names: Collection[str], until: float) -> None:
        self._held |= dict.fromkeys(names, until)
        if self._renewer is None:
            self._renewer = threading.Thread(target=self._keep_renewing, name="streamer-leases", daemon=True)
            self._renewer.start()

    def _read(self, *conditions: sa.ColumnElement[bool]) -> list[Lease]:
        left = (leases.c.expires_at - self._database.now).label("seconds_left")
        query = sa.select(leases.c.name, leases.c.holder, leases.c.about, left).where(*conditions)
        return self._database.read(Lease, query)

    def _is_live(self, lease: Lease) -> bool:
        if lease.holder == self.holder:
            return lease.name in self._held
        return lease.seconds_left > 0 and not self._has_died(lease.holder)

    def _is_over(self, lease: Lease) -> sa.ColumnElement[bool]:
        is_given_up = lease.holder == self.holder or self._has_died(lease.holder)
        return sa.true() if is_given_up else leases.c.expires_at <= self._database.now

    def _renew(self) -> None:
        seconds = self._seconds()
        with self._lock:
            start, is_held = time.time(), (leases.c.holder == self.holder, leases.c.name.in_(self._held))
            silence = start - (self.answered_at or start)
            self._database.write_unguarded(
                leases.update().where(*is_held).values(expires_at=self._database.now + (seconds - silence)),
                leases.delete().where(leases.c.expires_at < self._database.now - _FORGOTTEN_SECONDS),
            )
            self._held = {lease.name: start - silence + seconds / 2 for lease in self._read(*is_held)}

    def _keep_renewing(self) -> None:
        while True:
            with self._lock:
                if not self._held:
                    self._renewer = None
                    return
                # A lease is relied on for half its period, and is renewed halfway through that.
                left = min(self._held.values()) - time.time()
            try:
                if (wait := left - self._seconds() / _RENEWALS) > 0:
                    time.sleep(min(wait, 1))
                else:
                    self._renew()
                    time.sleep(_PAUSE_SECONDS)
            except StreamerError as error:
                logger.warning("A lease could not be renewed: %s", error.message)
                time.sleep(1)

    def _lock_process_file(self) -> None:
        if self._folder is None or self._process_lock is not None:
            return
        for file in self._folder.glob("*.lock"):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > _FORGOTTEN_SECONDS and self._has_died(file.stem):
                    file.unlink()
        file = self._folder / f"{self.holder}.lock"
        self._process_lock = FileLock(file, thread_local=False)
        self._process_lock.acquire()
        weakref.finalize(self, _remove, file)

    def _has_died(self, holder: str) -> bool:
        if self._folder is None:
            return False
        if not (file := self._folder / f"{holder}.lock").exists():
            return True
        try:
            with FileLock(file, blocking=False):
                return True
        except (Timeout, PermissionError):
            return False


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
