"""Ending a refresh that has run out of time, or that someone has cancelled."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamer.catalog.activity import Activity
from streamer.errors import RefreshError
from streamer.spark import jvm
from streamer.spark.session import WorkSession

CANCELLED = "REFRESH_CANCELLED"

_LOOK_SECONDS = 0.5


@dataclass
class Watchdog:
    error: RefreshError | None = None
    """Why it has cancelled the refresh's Spark jobs, if it has."""


@contextmanager
def watching(work: WorkSession, activity: Activity, job_id: str, name: str, seconds: int) -> Iterator[Watchdog]:
    """The Spark jobs that this thread starts meanwhile are one group."""
    watchdog, has_ended, start = Watchdog(), threading.Event(), time.monotonic()

    def watch() -> None:
        while watchdog.error is None:
            if has_ended.wait(_LOOK_SECONDS):
                return
            if seconds and time.monotonic() - start > seconds:
                message = f"The refresh of {name} was stopped after {seconds} s."
                watchdog.error = RefreshError("REFRESH_TIMEOUT", message, "Raise refresh_timeout_seconds.")
            elif activity.is_cancelled(job_id):
                hint = "It is tried again by its schedule, unless you suspend it."
                watchdog.error = RefreshError(CANCELLED, f"The refresh of {name} was cancelled.", hint)
        jvm.cancel_group(work.spark, job_id)

    with jvm.job_group(work.spark, job_id, f"Refresh of {name}"), work.steps.of(name):
        threading.Thread(target=watch, name="streamer-watchdog", daemon=True).start()
        try:
            yield watchdog
        finally:
            has_ended.set()
