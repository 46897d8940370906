"""Who may write what in a home. Each lock is a lease, so a process that dies or freezes loses its locks.

Only the holder of `writing` waits for one table while it holds another, so no two can wait for each other.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager

from streamer import progress
from streamer.catalog.leases import Leases
from streamer.errors import SetupError

LEASE_LOST = "LEASE_LOST"

_LOOK_SECONDS = 0.05
_WRITER, _QUEUE = "writer", "next for "
_MOST_RESERVED = 100


class Lock:
    """A re-entrant lock across threads and processes. A waiter gets it before its last holder can take it again."""

    def __init__(self, leases: Leases, name: str) -> None:
        self._leases = leases
        self.name, self._queue = name, _QUEUE + name
        self._threads, self._next_thread = threading.Lock(), threading.Lock()
        self.owner: int | None = None
        self._depth = 0

    def take(self, *, wait: bool) -> bool:
        if self.owner != threading.get_ident():
            if not self._take_among_threads(wait):
                return False
            try:
                if self._take_among_processes(wait):
                    self.owner = threading.get_ident()
            finally:
                if self.owner is None:
                    self._threads.release()
            if self.owner != threading.get_ident():
                return False
        self._depth += 1
        return True

    def give(self, *, defers: bool = False) -> None:
        self._depth -= 1
        if self._depth:
            self._leases.flush()
            return
        self.owner = None
        try:
            self._leases.give(self.name, defers=defers)
        finally:
            self._threads.release()

    def _take_among_threads(self, wait: bool) -> bool:
        if not self._next_thread.acquire(wait):
            return False
        try:
            return self._threads.acquire(wait)
        finally:
            self._next_thread.release()

    def _take_among_processes(self, wait: bool) -> bool:
        if not self._leases.live(name=self._queue) and self._leases.take(self.name):
            return True
        if not wait:
            return False
        progress.report("Waiting for another process to finish its refresh")
        try:
            for name in (self._queue, self.name):
                while not self._leases.take(name):
                    time.sleep(_LOOK_SECONDS)
        finally:
            self._leases.give(self._queue)
        return True


class Locks:
    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._locks: dict[str, Lock] = {}

    def named(self, name: str) -> Lock:
        """A table's lock is named by its uid."""
        return self._locks.get(name) or self._locks.setdefault(name, Lock(self._leases, name))

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        (lock := self.named(name)).take(wait=True)
        try:
            yield
        finally:
            lock.give()

    def writing(self) -> AbstractContextManager[None]:
        """Be the one that changes definitions, or refreshes tables by hand."""
        return self.holding(_WRITER)

    @contextmanager
    def about_to_write(self, uids: Collection[str]) -> Iterator[None]:
        """If `writing` and these tables' locks are all free, one write to the catalog takes them for this process."""
        if len(names := [_WRITER, *uids]) <= _MOST_RESERVED:
            self._leases.reserve(names, unless=[_QUEUE + name for name in names])
        try:
            yield
        finally:
            self._leases.give_reserved()

    def is_held(self, name: str) -> bool:
        return bool(self._leases.live(name=name))

    def fence(self) -> None:
        """Raise if another process has taken over a lock that this thread holds. It comes before every write."""
        self.sure_until()

    def sure_until(self) -> float:
        """The `fence`, which also gives the time before which no other process can have any of those locks."""
        thread = threading.get_ident()
        if not self._leases.holds(names := [lock.name for lock in list(self._locks.values()) if lock.owner == thread]):
            message = "This process stood still for longer than lease_seconds, and another has taken over its work."
            raise SetupError(LEASE_LOST, message, "It has written nothing since. Try again.")
        return self._leases.sure_until(names)

    def forget(self, uid: str) -> None:
        if (lock := self._locks.get(uid)) and lock.owner is None:
            del self._locks[uid]


class Claims:
    """The table locks that one thread holds. Leaving the `with` block releases them all.

    Within another lock, it `defers` telling the catalog until that is given back too.
    """

    def __init__(self, locks: Locks, *, defers: bool = False) -> None:
        self._locks, self._defers = locks, defers
        self._held: dict[str, Lock] = {}

    def __enter__(self) -> Claims:
        return self

    def __exit__(self, *_: object) -> None:
        self.give(list(self._held))

    def take(self, uids: Collection[str], *, wait: bool) -> bool:
        for uid in (uid for uid in uids if uid not in self._held):
            if not (lock := self._locks.named(uid)).take(wait=wait):
                return False
            self._held[uid] = lock
        return True

    def give(self, uids: Collection[str]) -> None:
        for uid in uids:
            if lock := self._held.pop(uid, None):
                lock.give(defers=self._defers)
