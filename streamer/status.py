"""How the tables stand, from the catalog alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime, timezone

from streamer.catalog.graph import Graph
from streamer.catalog.records import Source, StreamTable
from streamer.catalog.store import Catalog
from streamer.home import Home
from streamer.models import PublicationStatus, TableStatus


def waiting_for(sources: Iterable[Source], bases: Collection[str]) -> str | None:
    """Why a table over these base sources cannot move, if it cannot."""
    return next((f"it waits for {s.name}, since {s.held}" for s in sources if s.held and s.delta_id in bases), None)


def publications(catalog: Catalog) -> list[PublicationStatus]:
    names = {table.uid: table.name for table in catalog.tables()}
    return [
        PublicationStatus(
            name=names[own.table],
            topic=own.destination.topic,
            bootstrap_servers=own.destination.bootstrap_servers,
            version=own.version,
            sent_at=own.sent_at,
            reason=own.reason,
            last_error=own.error,
        )
        for own in catalog.publications()
        if own.table in names
    ]


def statuses(catalog: Catalog, home: Home) -> list[TableStatus]:
    tables = catalog.tables()
    graph, sources, now = Graph(tables), catalog.sources(), datetime.now(timezone.utc)
    intervals = graph.intervals()

    def fresh_at(table: StreamTable) -> datetime | None:
        """No table is fresher than the mirrors above it."""
        above = [source.fresh_at for source in sources if source.delta_id in graph.base_sources(table.uid)]
        return table.fresh_at and min([table.fresh_at, *filter(None, above)])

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
            data_timestamp=(time := fresh_at(table)),
            staleness_seconds=round((now - time).total_seconds(), 1) if time else None,
            waiting_for=waiting_for(sources, graph.base_sources(table.uid)),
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
