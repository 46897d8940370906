"""Who may write a home. These are locks of the operating system, so a killed process holds none."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from streamer import progress


class Locks:
    def __init__(self, catalog_file: Path) -> None:
        self._writer, self._queue, self._service = (
            FileLock(catalog_file.with_suffix(f".{name}.lock"), thread_local=False)
            for name in ("writer", "queue", "service")
        )
        self._threads = threading.RLock()
        self._next_thread = threading.Lock()
        self._owner: int | None = None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the one thread, of all processes, that writes the home's tables."""
        if self._owner == threading.get_ident():
            yield
            return
        # A waiter holds the queue, so a busy service cannot take the lock again ahead of it.
        with self._next_thread:
            self._threads.acquire()
        try:
            with self._queue:
                if not _try(self._writer):
                    progress.report("Waiting for another process to finish its refresh")
                    self._writer.acquire()
            try:
                self._owner = threading.get_ident()
                yield
            finally:
                self._owner = None
                self._writer.release()
        finally:
            self._threads.release()

    def claim_streams(self) -> bool:
        """Become the owner of the home's checkpoints, if they have none."""
        return not self._service.is_locked and _try(self._service)

    def release_streams(self) -> None:
        self._service.release()


def _try(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
