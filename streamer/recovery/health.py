"""What is wrong with a home, or soon will be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from typing import Literal

from streamer.catalog.records import Dependency, StreamTable
from streamer.models import HealthCheck
from streamer.scheduling.timing import timing_of
from streamer.workspace import Heads, Workspace


def check(workspace: Workspace) -> list[HealthCheck]:
    catalog = workspace.catalog
    world, services = catalog.world(), catalog.services.all()
    tables, timing = world.graph.in_order(world.graph.tables), timing_of(world)
    with workspace.working():
        heads = Heads(workspace)
        overtaken = [
            why
            for table in tables
            for source in table.binding.dependencies
            for why in _retention(heads, table, source, timedelta(seconds=timing.stretched(table) or 0))
        ]
    is_idle = not any(service.role == "ACTIVE" for service in services)
    return [
        _line("scheduler_running", "WARN", ["No service is running. Start one with `streamer run`."] * is_idle),
        _line("error_tables", "ERROR", (f"{t.name}: {t.last_error}" for t in tables if t.consecutive_errors)),
        _line("error_sources", "ERROR", (f"{s.name}: {s.error}" for s in world.sources if s.error)),
        _line(
            "needs_reinit",
            "WARN",
            (
                f"{t.name} waits for `streamer approve {t.name}`: {t.rebuild_reason}."
                for t in tables
                if t.rebuild_reason
            ),
        ),
        _line("source_retention", "WARN", overtaken),
    ]


def _line(name: str, severity: Literal["WARN", "ERROR"], findings: Iterable[str]) -> HealthCheck:
    detail = "\n".join(findings)
    return HealthCheck(check_name=name, severity=severity if detail else "OK", detail=detail or None)


def _retention(heads: Heads, table: StreamTable, source: Dependency, interval: timedelta) -> Iterator[str]:
    """Warn at half the time for which a source keeps its changes."""
    head, log = heads.find(source.location), heads.workspace.log(source.location)
    if head is None or table.binding.mode == "FULL" or not table.frontier or head.id not in table.frontier.inputs:
        return
    kept, unread = min(head.retention, head.log_retention), table.frontier.inputs[head.id] + 1
    if unread <= head.version and not log.has_commit(unread):
        yield f"{source.title} has lost changes that {table.name} has not read, so that will be recomputed."
    elif unread <= head.version and (time := log.entry(unread).info.get("timestamp")):
        made = datetime.fromtimestamp(time / 1000, timezone.utc)
        if datetime.now(timezone.utc) > made + kept / 2:
            yield (
                f"{source.title} keeps the changes that {table.name} has not read until {made + kept:%Y-%m-%d %H:%M} "
                "UTC. Refresh it by then, or it will be recomputed."
            )
    elif interval > kept / 2:
        yield f"{table.name} is refreshed every {interval}, and {source.title} keeps its changes for only {kept}."
