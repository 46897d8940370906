"""How the tables stand, from the catalog alone."""

from __future__ import annotations

from datetime import datetime, timezone

from streamer.catalog.graph import Graph
from streamer.catalog.store import Catalog
from streamer.home import Home
from streamer.models import TableStatus


def statuses(catalog: Catalog, home: Home) -> list[TableStatus]:
    tables = catalog.tables()
    intervals, now = Graph(tables).intervals(), datetime.now(timezone.utc)
    return [
        TableStatus(
            name=table.name,
            status="ERROR" if table.consecutive_errors else "ACTIVE",
            refresh_mode=table.definition.refresh_mode,
            mode=table.binding.mode,
            reason=table.binding.reason,
            schedule=table.definition.schedule,
            effective_schedule_seconds=intervals[table.uid],
            is_populated=table.frontier is not None and table.frontier.is_populated,
            is_volatile=table.frontier is not None and table.frontier.is_volatile,
            data_timestamp=table.fresh_at,
            staleness_seconds=round((now - table.fresh_at).total_seconds(), 1) if table.fresh_at else None,
            consecutive_errors=table.consecutive_errors,
            last_error=table.last_error,
            sources=[dependency.title for dependency in table.binding.dependencies],
            location=home.shown(table.location),
            query=table.definition.query,
            options=table.definition.options,
            frontier=table.frontier,
        )
        for table in tables
    ]
