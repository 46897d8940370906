"""Writing down how a refresh went."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from streamer.catalog.records import StreamTable
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.checkpoints.delta import Head
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshRecord, RefreshResult
from streamer.refresh.inputs import UPSTREAM_FAILED
from streamer.refresh.watchdog import CANCELLED
from streamer.scheduling import setbacks
from streamer.scheduling.holds import rebuild_wait
from streamer.scheduling.request import RefreshRequest
from streamer.scheduling.timing import timing_of
from streamer.spark import failures

_SEVERITY = ("NO_DATA", "DIFFERENTIAL", "FULL", "REINITIALIZE")
_BEHIND, _NOT_AGAIN = "scheduler_falling_behind", timedelta(minutes=10)


def combined(results: Sequence[RefreshResult]) -> RefreshResult:
    """The last result, under the most drastic action of all."""
    worst = max(reversed(results), key=lambda result: _SEVERITY.index(result.action))
    rescanned = [operator for result in results for operator in result.rescanned]
    ratio = next((result.change_ratio for result in results if result.change_ratio is not None), None)
    whole = {"action": worst.action, "reason": worst.reason, "rescanned": rescanned, "change_ratio": ratio}
    return results[-1].model_copy(update=whole | {"rows_kept_out": sum(result.rows_kept_out for result in results)})


def held(table: StreamTable, why: str) -> RefreshResult | StreamerError:
    if table.frontier is None:
        return RefreshError(UPSTREAM_FAILED, f"{table.name} cannot be filled now: {why}.", "See `streamer status`.")
    return RefreshResult(name=table.name, action="NO_DATA", reason=why, frontier=table.frontier)


def skipped(catalog: Catalog, table: StreamTable, why: str, now: datetime) -> None:
    line = RefreshRecord(
        name=table.name, start_time=now, duration_ms=0, status="SKIPPED", initiated_by="SCHEDULER", cause=None
    )
    catalog.refreshes.add(table.uid, line.model_copy(update={"reason": why}))


@dataclass(frozen=True)
class Recorder:
    """Records one refresh of one table, which began at `start`: in the history, the table's row, and alerts."""

    catalog: Catalog
    world: World
    table: StreamTable
    request: RefreshRequest
    start: datetime
    seconds: float
    is_in_the_way: bool
    """Whether another table has had to wait for its worker."""

    def succeeded(
        self, result: RefreshResult, head: Head, fresh_at: datetime, oldest: datetime | None, iterations: int | None
    ) -> None:
        """`oldest` is the time of the first source commit that it took in."""
        table, is_populated = self.table, result.frontier.is_populated
        result.duration_ms = self._line.duration_ms
        # A timer that finds nothing to do every second would push all else out of the history.
        if is_populated and (result.action != "NO_DATA" or self.request.initiated_by == "MANUAL"):
            delay = oldest and round(max(0, (datetime.now(timezone.utc) - oldest).total_seconds()) * 1000, 1)
            self.catalog.refreshes.add(table.uid, self._line.model_copy(update=dict(result) | {"delay_ms": delay}))
        times = {"fresh_at": fresh_at, "attempted_at": self.start}
        changes = setbacks.CLEARED | {"frontier": result.frontier, "version": head.version}
        changes |= {"rebuild_reason": None, "is_rebuild_approved": False}
        changes |= times if is_populated else dict.fromkeys(times)
        changes |= {"delta_id": head.id} if head.id != table.delta_id else {}
        changes |= {"iterations": iterations} if iterations else {}
        changes |= {"blown_at": None, "blow_reason": None} if self.request.fuse else {}
        if self.request.is_scheduled and self.world.settings().auto_backoff:
            factor = setbacks.backoff(self._interval, self.seconds, table.backoff, is_in_the_way=self.is_in_the_way)
            changes["backoff"] = factor
            if factor > table.backoff and not self.catalog.alerts.was_sent(_BEHIND, table.name, _NOT_AGAIN):
                message = f"{table.name} took {self.seconds:.1f} s, so its interval of {self._interval} s is now "
                self.catalog.alerts.send(_BEHIND, table.name, f"{message}{factor} times as long.")
        self.catalog.note_refresh(table.uid, changes)
        for name, count in result.violations.items():
            if count and not (table.frontier and table.frontier.violations.get(name)):
                message = f"{count:,} rows of {table.name} break the expectation {name}."
                self.catalog.alerts.send("expectation_broken", table.name, message)
        for gap in result.frontier.gaps[len(table.frontier.gaps) :] if table.frontier else ():
            self.catalog.alerts.send("history_gap", table.name, f"{table.name} has a gap: {gap.reason}.")
        if result.action == "REINITIALIZE":
            self.catalog.alerts.send("rebuilt", table.name, f"{table.name} was rebuilt: {result.reason}.")

    def failed(self, error: StreamerError) -> None:
        """A table that only waits for another has done nothing wrong."""
        if error.code == UPSTREAM_FAILED:
            return
        table, message = self.table, f"[{error.code}] {error.message}"
        self.catalog.refreshes.add(
            table.uid, self._line.model_copy(update={"status": "FAILED", "error_message": message})
        )
        changes = setbacks.cancelled(self._interval, self._end)
        if error.code != CANCELLED:
            changes = setbacks.failed(
                table,
                self.world.settings(table.database),
                self._interval,
                self._end,
                is_passing=failures.is_passing(error),
                is_scheduled=self.request.is_scheduled,
                jitter=random.random(),
            )
        self.catalog.update(table.uid, attempted_at=self.start, last_error=message, **changes)
        if not table.retries and table.phase == "READY" and error.code != CANCELLED:
            self.catalog.alerts.send("refresh_failed", table.name, f"A refresh of {table.name} failed: {message}")
        if "suspension" in changes:
            self.catalog.alerts.send(
                "auto_suspended", table.name, f"{table.name} is suspended. Its last error was {message}"
            )

    def needs_rebuild(self, reason: str) -> str:
        """Give the reason for which the table waits."""
        name, why = self.table.name, rebuild_wait(reason)
        if self.table.rebuild_reason is None:
            self.catalog.refreshes.add(
                self.table.uid, self._line.model_copy(update={"status": "SKIPPED", "reason": why})
            )
            self.catalog.alerts.send(
                "rebuild_waiting", name, f"{name} stays stale: {why}. Run `streamer approve {name}`."
            )
        self.catalog.update(self.table.uid, rebuild_reason=reason)
        return why

    def overloaded(self, why: str) -> str:
        """Give the reason for which the table waits."""
        table = self.table
        self.catalog.update(table.uid, **(changes := setbacks.overloaded(table, why, self._interval, self._end)))
        if "blown_at" not in changes:
            left = table.definition.options.fuse_sensitivity - changes["strikes"]
            return f"{why}, and its fuse blows after {left} more tries"
        self.catalog.alerts.send("fuse_blown", table.name, f"The fuse of {table.name} has blown: {why}.")
        return f"its fuse has blown: {why}"

    @property
    def _interval(self) -> float | None:
        return timing_of(self.world).intervals[self.table.uid]

    @property
    def _end(self) -> datetime:
        return self.start + timedelta(seconds=self.seconds)

    @property
    def _line(self) -> RefreshRecord:
        return RefreshRecord(
            name=self.table.name,
            start_time=self.start,
            duration_ms=round(self.seconds * 1000, 1),
            initiated_by=self.request.initiated_by,
            cause=self.request.cause,
        )
