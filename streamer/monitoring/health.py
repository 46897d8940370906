"""What is wrong with a home, or soon will be, and what to do about it. It needs only the catalog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone

from streamer.catalog.records import LOADING, RELOADING, Source, StreamTable, Survey
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.errors import StreamerError
from streamer.models import HealthCheck, HealthSummary, Severity, TableStatus
from streamer.models.definitions.source_options import KafkaSource
from streamer.monitoring import diagnosis, overviews

Finding = tuple[str, str, str]
"""The name of a check, what is wrong, and its remedy."""

# Each check, with the severity of its findings. Lines of one severity come in this order.
_CHECKS: dict[str, Severity] = {
    "scheduler_running": "WARN",
    "error_tables": "ERROR",
    "error_sources": "ERROR",
    "held_sources": "WARN",
    "silent_sources": "WARN",
    "blown_fuses": "ERROR",
    "publications": "ERROR",
    "suspended_tables": "WARN",
    "needs_reinit": "WARN",
    "stale_tables": "WARN",
    "empty_tables": "WARN",
    "expectations": "WARN",
    "history_gaps": "WARN",
    "watermarks": "WARN",
    "alert_delivery": "WARN",
}
_SOURCE_REMEDY = (
    "It goes on by itself once the cause is gone, or a snapshot that it asks for has come. Where the error says so, "
    "run `streamer source alter {0} KEY=VALUE` or `streamer source resync {0}`."
)
_SILENCE, _GAP_SHOWN = timedelta(minutes=15), timedelta(days=7)


def summary(catalog: Catalog, statuses: Sequence[TableStatus]) -> HealthSummary:
    world, states = catalog.world(), [status.status for status in statuses]
    stale, stopped = sum(status.is_stale for status in statuses), sum(bool(source.error) for source in world.sources)
    waiting = sum(bool(table.rebuild_reason) for table in world.graph.tables.values())
    is_critical = stopped or any(table.consecutive_errors or table.blown_at for table in world.graph.tables.values())
    is_doubtful = stale or waiting or "SUSPENDED" in states or any(source.progress.gaps for source in world.sources)
    return HealthSummary(
        status="CRITICAL" if is_critical else "WARNING" if is_doubtful else "OK" if statuses else "EMPTY",
        total_stream_tables=len(statuses),
        active_count=states.count("ACTIVE"),
        error_count=states.count("ERROR"),
        suspended_count=states.count("SUSPENDED"),
        stale_count=stale,
        reinit_pending=waiting,
        source_errors=stopped,
        max_staleness_seconds=max(
            (s.staleness_seconds for s in statuses if s.staleness_seconds is not None), default=None
        ),
        scheduler_status="ACTIVE" if _is_served(catalog) else "STOPPED",
    )


def checks(
    catalog: Catalog, statuses: Sequence[TableStatus], survey: Survey | StreamerError | None
) -> list[HealthCheck]:
    """One line for each finding, and one for each check that has none. The gravest come first."""
    world, is_served = catalog.world(), _is_served(catalog)
    made, findings = dict(_CHECKS), list(_of_home(catalog, world, is_served))
    findings += (finding for table in world.graph.in_order(world.graph.tables) for finding in _of_table(table))
    findings += (finding for status in statuses for finding in _of_status(status, is_served))
    findings += (finding for source in world.sources for finding in _of_source(source))
    if isinstance(survey, StreamerError):
        made["source_logs"] = "ERROR"
        findings.append(("source_logs", f"They cannot be read: {survey.message}", survey.hint))
    elif survey:
        made |= {"backlog": "WARN", "source_retention": "WARN"}
        findings += _of_survey(survey, world.settings().backlog_alert_rows)
    lines: list[HealthCheck] = []
    for name, severity in made.items():
        found = [(what, how) for check, what, how in findings if check == name]
        lines += (HealthCheck(check_name=name, severity=severity, detail=what, remedy=how) for what, how in found)
        if not found:
            lines.append(HealthCheck(check_name=name, severity="OK", detail=None))
    return sorted(lines, key=lambda check: ("ERROR", "WARN", "OK").index(check.severity))


def _is_served(catalog: Catalog) -> bool:
    return any(service.role == "ACTIVE" for service in catalog.services.all())


def _of_home(catalog: Catalog, world: World, is_served: bool) -> Iterator[Finding]:
    if not is_served:
        yield "scheduler_running", "No service is running.", "Start one with `streamer run`."
    for publication in catalog.publications():
        if publication.error:
            what = f"The publication to {publication.destination.topic}: {publication.error}"
            yield "publications", what, "It is tried again by itself."
    for group in overviews.watermark_groups(world):
        for source in group.stuck:
            remedy = f"Run its loader, or `streamer watermark advance {source} TIME`."
            yield "watermarks", f"The watermark of {source} is stuck.", remedy
    for receiver, delivery in catalog.alerts.deliveries().items():
        if delivery.error:
            what = f"Alerts do not reach the {receiver} receiver: {delivery.error}"
            yield "alert_delivery", what, "Check it. They wait for a day."


def _of_table(table: StreamTable) -> Iterator[Finding]:
    name = table.name
    if table.consecutive_errors:
        yield "error_tables", f"{name}: {table.last_error}", diagnosis.remedy(table, table.last_error or "")[1]
    elif table.suspension:
        yield "suspended_tables", f"{name}: {table.suspension}.", f"Run `streamer resume {name}`."
    if table.blown_at:
        remedy = f"If the change is meant, run `streamer reset-fuse {name}`."
        yield "blown_fuses", f"{name}: {table.blow_reason}.", remedy
    if table.rebuild_reason:
        yield "needs_reinit", f"{name} waits for a rebuild: {table.rebuild_reason}.", f"Run `streamer approve {name}`."
    remedy = "Its versions from then show only what the changes came to. Keep the source's log and files for longer."
    for gap in table.frontier.gaps if table.frontier else ():
        if datetime.now(timezone.utc) - gap.end < _GAP_SHOWN:
            yield "history_gaps", f"{name} has a gap up to {gap.end:%Y-%m-%d %H:%M} UTC: {gap.reason}.", remedy


def _of_status(status: TableStatus, is_served: bool) -> Iterator[Finding]:
    name, wait = status.name, status.waiting_for
    if status.is_stale:
        what = f"{name} is {status.staleness_seconds:,.0f} s behind"
        if wait:
            yield "stale_tables", f"{what}: {wait}.", "It catches up once that is cleared."
        elif is_served:
            remedy = f"See `streamer history {name}`, `streamer jobs` and `streamer source list`."
            yield "stale_tables", f"{what}.", remedy
        else:
            yield "stale_tables", f"{what}.", "Start a service, or catch up with `streamer run --once`."
    if not status.is_populated and wait:
        yield "empty_tables", f"{name} was never filled: {wait}.", "It is filled once that is cleared."
    elif not status.is_populated:
        yield "empty_tables", f"{name} was never filled.", f"Run `streamer refresh {name}`."
    for expectation, count in status.violations.items():
        if count:
            yield "expectations", f"{count:,} rows of {name} break {expectation}.", f"See `streamer violations {name}`."


def _of_source(source: Source) -> Iterator[Finding]:
    name, heard_at = source.name, source.fresh_at
    if source.error:
        yield "error_sources", f"{name}: {source.error}", _SOURCE_REMEDY.format(name)
    elif source.held in (LOADING, RELOADING):
        remedy = "It goes on at the snapshot's end. If that was cut off, take another."
        yield "held_sources", f"{name} is held: {source.held}.", remedy
    for column, (why, cure) in source.progress.gaps.items():
        yield "held_sources", f"{name} lacks {column}: {why}.", f"{cure} Options are set with `streamer source alter`."
    # A Debezium source is silent if it is caught up, but has had neither an event nor a heartbeat for a while.
    is_read = isinstance(source.definition, KafkaSource) and not (source.error or source.lag or source.held)
    has_heartbeats = is_read and source.kafka.format == "debezium" and source.kafka.heartbeat_topic != ""
    if has_heartbeats and heard_at and datetime.now(timezone.utc) - heard_at > _SILENCE:
        remedy = "Check that it runs. With heartbeat.interval.ms, it is heard while its tables are quiet."
        yield "silent_sources", f"The connector of {name} was last heard at {heard_at:%Y-%m-%d %H:%M} UTC.", remedy


def _of_survey(survey: Survey, most_rows: int) -> Iterator[Finding]:
    for lag in survey.pending:
        if 0 < most_rows < lag.pending_rows:
            what = f"{lag.stream_table} has about {lag.pending_rows:,} changed rows of {lag.source_table} to apply."
            yield "backlog", what, f"See what holds it with `streamer status {lag.stream_table}`."
    keep = "Refresh it sooner, or raise the source's delta.deletedFileRetentionDuration and delta.logRetentionDuration."
    for why in survey.overtaken:
        yield "source_retention", why, keep
