"""The catalog, as Prometheus metrics. Every process on a home gives the same, but for `streamer_service_active`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timezone
from functools import partial

from prometheus_client import Metric
from prometheus_client.registry import Collector

from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.models import TableStatus
from streamer.monitoring import overviews, statistics, watch, workers
from streamer.monitoring.statuses import publications, statuses
from streamer.release import VERSION

Sample = tuple[Mapping[str, str], float | None]

_OF_A_TABLE: dict[str, tuple[str, Callable[[TableStatus], float | None]]] = {
    "staleness_seconds": ("The time since it last held every commit of its sources", lambda t: t.staleness_seconds),
    "stale": ("Whether it is further behind than its schedule allows", lambda t: t.is_stale),
    "schedule_seconds": ("Its interval, after tiers and back-off", lambda t: t.effective_schedule_seconds),
    "consecutive_errors": ("Its refreshes in a row that failed", lambda t: t.consecutive_errors),
    "suspended": ("Whether it is suspended, or its fuse has blown", lambda t: t.status == "SUSPENDED"),
    "backoff": ("The factor by which its interval is stretched", lambda t: t.backoff),
}


class Metrics(Collector):
    """Reads the catalog anew for each scrape."""

    def __init__(self, catalog: Catalog, home: Home) -> None:
        self._catalog = catalog
        self._home = home

    def collect(self) -> Iterator[Metric]:
        yield from self._of_the_service()
        yield from self._of_tables()
        yield from self._of_refreshes()
        yield from self._of_sources()

    def _of_the_service(self) -> Iterator[Metric]:
        catalog, pool = self._catalog, workers.pool(self._catalog)
        yield _gauge("build_info", "The release", [({"version": VERSION}, 1)])
        yield _gauge("service_active", "Whether this process runs the pipelines", [({}, catalog.services.is_leading())])
        yield _gauge("workers_busy", "The refreshes that are running", [({}, pool.active_workers)])
        yield _gauge("workers_max", "The most that can run at once", [({}, pool.max_workers)])
        yield _gauge("jobs_queued", "The refreshes that wait for a worker", [({}, pool.queued_jobs)])
        failing = (({"receiver": name}, bool(last.error)) for name, last in catalog.alerts.deliveries().items())
        yield _gauge("alert_delivery_failing", "Whether the last alert did not reach it", failing)
        unsent = (({"table": each.name, "topic": each.topic}, bool(each.last_error)) for each in publications(catalog))
        yield _gauge("publication_failing", "Whether its last sending failed", unsent)

    def _of_tables(self) -> Iterator[Metric]:
        found, tables = statuses(self._catalog, self._home), self._catalog.world().graph.tables.values()
        for name, (meaning, value) in _OF_A_TABLE.items():
            yield _gauge(f"table_{name}", meaning, (({"table": status.name}, value(status)) for status in found))
        broken = (({"table": t.name, "expectation": name}, n) for t in found for name, n in t.violations.items())
        yield _gauge("table_violations", "The rows that break an expectation now", broken)
        blown = (({"table": table.name}, bool(table.blown_at)) for table in tables)
        yield _gauge("table_fuse_blown", "Whether its fuse has blown", blown)
        waiting = (({"table": table.name}, bool(table.rebuild_reason)) for table in tables)
        yield _gauge("table_rebuild_waiting", "Whether it waits for approval of a rebuild", waiting)
        survey = watch.recent_survey(self._catalog)
        # Two sources of a table can have one title.
        backlogs = survey.pending if survey else []
        pending = {(backlog.stream_table, backlog.source_table): backlog.pending_rows for backlog in backlogs}
        samples = (({"table": table, "source": source}, rows) for (table, source), rows in pending.items())
        yield _gauge("table_pending_rows", "About how many changed rows of a source it has yet to apply", samples)

    def _of_refreshes(self) -> Iterator[Metric]:
        tallies = [
            ({"table": name, "outcome": outcome}, tally)
            for name, by_outcome in statistics.tallies_by_name(self._catalog).items()
            for outcome, tally in by_outcome.items()
        ]
        yield _counter("refreshes", "Refreshes", [(key, tally.refreshes) for key, tally in tallies])
        yield _counter("refresh_seconds", "Their time", [(key, tally.duration_ms / 1000) for key, tally in tallies])
        yield _counter("rows_inserted", "The rows that they added", [(key, t.rows_inserted) for key, t in tallies])
        yield _counter("rows_deleted", "The rows that they removed", [(key, t.rows_deleted) for key, t in tallies])
        late = [(key, tally.rows_kept_out) for key, tally in tallies]
        yield _counter("rows_kept_out", "The changed rows that an immutable region kept out", late)
        lasts = self._catalog.refreshes.last_of_each().items()
        delays = (({"table": name}, last.delay_ms and last.delay_ms / 1000) for name, last in lasts)
        yield _gauge("table_delay_seconds", "From a source commit until its last refresh showed that", delays)

    def _of_sources(self) -> Iterator[Metric]:
        world, now = self._catalog.world(), datetime.now(timezone.utc)
        sources = [({"source": source.name}, source) for source in world.sources if not source.is_pattern]
        yield _gauge("source_lag_messages", "What its topic has and it lacks", ((key, s.lag) for key, s in sources))
        ages = ((key, (now - source.fresh_at).total_seconds()) for key, source in sources if source.fresh_at)
        yield _gauge("source_staleness_seconds", "The time since its mirror was whole", ages)
        yield _gauge("source_failing", "Whether it has stopped", ((key, bool(s.error)) for key, s in sources))
        yield _counter("source_events", "The events that it has read", [(k, s.progress.events) for k, s in sources])
        aside = [(key, source.progress.quarantined) for key, source in sources]
        yield _counter("source_quarantined", "The messages that it has put aside", aside)
        stuck = (({"group": group.group_name}, bool(group.stuck)) for group in overviews.watermark_groups(world))
        yield _gauge("watermark_stuck", "Whether a watermark of the group is stuck", stuck)


def _metric(kind: str, suffix: str, name: str, meaning: str, samples: Iterable[Sample]) -> Metric:
    metric = Metric(f"streamer_{name}", f"{meaning}.", kind)
    for labels, value in samples:
        if value is not None:
            metric.add_sample(metric.name + suffix, dict(labels), float(value))
    return metric


_gauge = partial(_metric, "gauge", "")
_counter = partial(_metric, "counter", "_total")
