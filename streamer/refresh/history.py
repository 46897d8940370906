"""Writing down how a refresh went."""

from __future__ import annotations

from datetime import datetime

from streamer.catalog.records import StreamTable
from streamer.catalog.store import Catalog
from streamer.errors import StreamerError
from streamer.models import Initiator, RefreshRecord, RefreshResult


def record(
    catalog: Catalog,
    table: StreamTable,
    outcome: RefreshResult | StreamerError,
    initiated_by: Initiator,
    cause: str | None,
    start: datetime,
    duration_ms: float,
) -> None:
    line = RefreshRecord(
        name=table.name, start_time=start, duration_ms=duration_ms, initiated_by=initiated_by, cause=cause
    )
    if isinstance(outcome, StreamerError):
        message = f"[{outcome.code}] {outcome.message}"
        catalog.record(table.uid, line.model_copy(update={"status": "FAILED", "error_message": message}))
        catalog.update(
            table.uid, attempted_at=start, consecutive_errors=table.consecutive_errors + 1, last_error=message
        )
        return
    # A timer that finds nothing to do every second would push all else out of the history.
    if outcome.frontier.is_populated and (outcome.action != "NO_DATA" or initiated_by == "MANUAL"):
        catalog.record(table.uid, line.model_copy(update=dict(outcome)))
    catalog.update(
        table.uid,
        frontier=outcome.frontier,
        fresh_at=start if outcome.frontier.is_populated else None,
        attempted_at=start if outcome.frontier.is_populated else None,
        consecutive_errors=0,
        last_error=None,
    )
