"""Showing other processes which refreshes are waiting or running."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone

from streamer.catalog.graph import Unit
from streamer.catalog.records import JobRecord
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.errors import StreamerError
from streamer.models import JobState, RefreshResult
from streamer.refresh.inputs import UPSTREAM_FAILED
from streamer.refresh.rounds import Outcome
from streamer.refresh.watchdog import CANCELLED
from streamer.scheduling.board import kind_of
from streamer.scheduling.timing import timing_of


def queue(catalog: Catalog, world: World, units: Sequence[Unit]) -> list[str]:
    jobs = [
        JobRecord(
            job_id=uuid.uuid4().hex,
            members=list(unit),
            kind=kind_of(world, timing_of(world), unit[0]),
            status="QUEUED",
            attempt=world.graph.tables[unit[0]].retries + 1,
            pid=os.getpid(),
            enqueued_at=datetime.now(timezone.utc),
        )
        for unit in units
    ]
    catalog.activity.add_jobs(jobs)
    return [job.job_id for job in jobs]


@contextmanager
def running(catalog: Catalog, job_id: str, outcome: Callable[[], Outcome | None]) -> Iterator[None]:
    worker = threading.current_thread().name
    catalog.activity.note_job(
        job_id, status="RUNNING", worker=worker, finished_at=None, started_at=datetime.now(timezone.utc)
    )
    try:
        yield
    finally:
        catalog.activity.note_job(job_id, status=_state(outcome()), finished_at=datetime.now(timezone.utc))


def _state(outcome: Outcome | None) -> JobState:
    if isinstance(outcome, RefreshResult):
        return "SKIPPED" if outcome.action == "NO_DATA" and outcome.reason else "SUCCEEDED"
    if isinstance(outcome, StreamerError):
        return "CANCELLED" if outcome.code == CANCELLED else "SKIPPED" if outcome.code == UPSTREAM_FAILED else "FAILED"
    return "FAILED" if outcome is None else "SKIPPED"
