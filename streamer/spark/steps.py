"""The steps of the refresh that a session is doing: named in Spark's UI, and timed."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from streamer.models import StepTiming
from streamer.spark import jvm

logger = logging.getLogger("streamer.steps")


class Steps:
    """Names and times the steps of whichever table `of` has set. Timings are kept only inside `recording`."""

    def __init__(self) -> None:
        self._table: str | None = None
        self._recorded: dict[str | None, list[StepTiming]] = {}

    @property
    def is_recording(self) -> bool:
        return bool(self._recorded)

    @contextmanager
    def of(self, table: str) -> Iterator[None]:
        before, self._table = self._table, table
        try:
            yield
        finally:
            self._table = before

    @contextmanager
    def running(self, name: str) -> Iterator[StepTiming]:
        """Time one step. The caller fills in its count of rows."""
        step, start = StepTiming(step=name, rows=0, duration_ms=0), time.monotonic()
        if self._table:
            jvm.describe_jobs(f"Refresh of {self._table}: {name}")
        yield step
        step.duration_ms = round((time.monotonic() - start) * 1000, 1)
        logger.debug("%s: %d rows in %.2f s", name, step.rows, step.duration_ms / 1000)
        if self._table in self._recorded:
            self._recorded[self._table].append(step)

    @contextmanager
    def recording(self, table: str) -> Iterator[list[StepTiming]]:
        try:
            yield self._recorded.setdefault(table, [])
        finally:
            del self._recorded[table]
