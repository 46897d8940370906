"""Who may write what in a home. These are locks of the operating system, so a killed process holds none.

Only the holder of `writing` waits for one table while it holds another, so no two can wait for each other.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from streamer import progress


class Lock:
    """One thread of all processes holds it, and may take it again. A waiter comes before the holder's next turn."""

    def __init__(self, file: Path) -> None:
        self.files = file, file.with_suffix(".queue")
        self._file, self._queue = (FileLock(path, thread_local=False) for path in self.files)
        self._threads, self._next_thread = threading.Lock(), threading.Lock()
        self._owner: int | None = None
        self._depth = 0

    def take(self, *, wait: bool) -> bool:
        if self._owner != threading.get_ident():
            if not self._take_among_threads(wait):
                return False
            try:
                if self._take_among_processes(wait):
                    self._owner = threading.get_ident()
            finally:
                if self._owner is None:
                    self._threads.release()
            if self._owner != threading.get_ident():
                return False
        self._depth += 1
        return True

    def give(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._owner = None
            self._file.release()
            self._threads.release()

    def _take_among_threads(self, wait: bool) -> bool:
        if not self._next_thread.acquire(wait):
            return False
        try:
            return self._threads.acquire(wait)
        finally:
            self._next_thread.release()

    def _take_among_processes(self, wait: bool) -> bool:
        if not _acquire(self._queue, wait):
            return False
        try:
            if _acquire(self._file, wait=False):
                return True
            if wait:
                progress.report("Waiting for another process to finish its refresh")
            return wait and _acquire(self._file, wait)
        finally:
            self._queue.release()


class Locks:
    def __init__(self, catalog_file: Path) -> None:
        self._folder = catalog_file.with_suffix(".locks")
        self._service = FileLock(self._folder / "service.lock", thread_local=False)
        self._locks: dict[str, Lock] = {}

    def named(self, name: str) -> Lock:
        """A table's goes by its uid."""
        return self._locks.get(name) or self._locks.setdefault(name, Lock(self._folder / f"{name}.lock"))

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        (lock := self.named(name)).take(wait=True)
        try:
            yield
        finally:
            lock.give()

    def writing(self) -> AbstractContextManager[None]:
        """Be the one that changes definitions, or refreshes tables by hand."""
        return self.holding("writer")

    def is_held(self, name: str) -> bool:
        if is_free := (lock := self.named(name)).take(wait=False):
            lock.give()
        return not is_free

    def forget(self, uid: str) -> None:
        for file in self.named(uid).files:
            file.unlink(missing_ok=True)
        self._locks.pop(uid, None)

    def claim_streams(self) -> bool:
        """Become the owner of the home's checkpoints, if they have none."""
        return not self._service.is_locked and _acquire(self._service, wait=False)

    def release_streams(self) -> None:
        self._service.release()


class Claims:
    """The tables that one thread holds. It gives them all back at the end."""

    def __init__(self, locks: Locks) -> None:
        self._locks = locks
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
                lock.give()


def _acquire(lock: FileLock, wait: bool) -> bool:
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        return False
    return True
