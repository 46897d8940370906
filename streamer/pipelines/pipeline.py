"""One streaming query over the change feeds of a pipeline's base sources.

Its checkpointed offsets are the cut. Its handler takes the tables that are due there, upstream first, and each
table's own change feed carries the change to the tables below it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from datetime import datetime, timezone

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from cdc.stream import Batch, open_stream
from checkpoints.frontier import Cut
from checkpoints.generations import Generation, Start
from streamer.catalog.graph import Component, Graph
from streamer.pipelines import policy
from streamer.refresh.refresher import Occasion, Outcomes, Refresher
from streamer.spark import failures, jvm
from streamer.workspace import Heads


class Pipeline:
    """Sources with no change feed are not streamed: the timer looks at their latest versions."""

    def __init__(self, refresher: Refresher, component: Component, heads: Heads, interval: int) -> None:
        self._refresher = refresher
        self._workspace = refresher.workspace
        self._component = component
        self._heads = {
            source.delta_id: head
            for source in component.sources
            if (head := heads.find(source.location)) and head.id == source.delta_id and head.has_change_feed
        }
        self.name = hashlib.sha256(" ".join(sorted(self._heads)).encode()).hexdigest()[:16]
        self.interval = interval
        self.cut: dict[str, int] = {source: head.version for source, head in self._heads.items()}
        """How far the stream has read. Until its first batch, how far the sources had got when it started."""
        self._query: StreamingQuery | None = None
        self._is_stopping = False

    @property
    def is_streamed(self) -> bool:
        return bool(self._heads)

    @property
    def is_running(self) -> bool:
        return self._query is not None and self._query.isActive

    @property
    def is_busy(self) -> bool:
        """Whether a batch is under way, or the first has yet to be tried."""
        status = self._query.status if self._query and self.is_running else {}
        return bool(status.get("isTriggerActive")) or str(status.get("message", "")).startswith("Initializing")

    @property
    def failure(self) -> str | None:
        error = self._query.exception() if self._query else None
        return failures.describe(error) if error else None

    def start(self, report: Callable[[Outcomes], None], *, once: bool, afresh: bool) -> None:
        """Resume from the checkpoint, or `afresh` from the sources' latest versions on a new one."""
        self._is_stopping = False
        files, home = self._workspace.files, self._workspace.home
        folder = home.location("checkpoints", self.name)
        generation = None if afresh else Generation.resume(files, folder)
        generation = generation or Generation.begin(
            files, folder, [self._start(s, afresh) for s in sorted(self._heads)]
        )
        locations = {source.delta_id: home.resolved(source.location) for source in self._component.sources}

        def handle(rows: DataFrame, batch_id: int) -> None:
            report(self._handle(generation, rows, batch_id, once=once))

        writer = open_stream(self._workspace.spark, generation, locations).writeStream.foreachBatch(handle)
        writer = writer.queryName(f"streamer-{self.name}-{generation.name}").option(
            "checkpointLocation", generation.location
        )
        trigger = (
            writer.trigger(availableNow=True) if once else writer.trigger(processingTime=f"{self.interval} seconds")
        )
        self._query = trigger.start()

    def wait(self) -> None:
        # A bounded wait lets the main thread see Ctrl-C.
        while self._query is not None and not self._query.awaitTermination(1):
            pass

    def stop(self) -> None:
        """Let the refresh that is under way finish, then end the query."""
        self._is_stopping = True
        with self._workspace.catalog.locks.writing():
            query = self._query
        if query is not None:
            query.stop()

    def _start(self, source: str, afresh: bool) -> Start:
        latest = self._heads[source].version
        reached = [t.frontier.cut[source] for t in self._component.tables if t.frontier and source in t.frontier.cut]
        first = latest + 1 if afresh else min(reached, default=latest) + 1
        return Start(source=source, version=min(first, latest), is_rewound=first > latest)

    def _handle(self, generation: Generation, rows: DataFrame, batch_id: int, *, once: bool) -> Outcomes:
        with self._workspace.working():
            if self._is_stopping:
                return {}
            after, through = generation.read_through(batch_id - 1), generation.read_through(batch_id)
            self.cut = {source: max(version, through[source]) for source, version in self.cut.items()}
            due = self._due(through, once=once)
            if not due:
                return {}
            shared = self._shared(generation, rows, batch_id)
            try:
                batch = Batch(shared, after, through) if shared is not None else None
                cause = f"batch {batch_id} of pipeline {self.name}"
                return self._refresher.refresh(due, Occasion("STREAM", cause, through, batch))
            finally:
                if shared is not None:
                    jvm.release(shared)

    def _due(self, cut: Cut, *, once: bool) -> list[str]:
        graph, now = Graph(self._workspace.catalog.tables()), datetime.now(timezone.utc)
        intervals = graph.intervals()
        return [
            uid
            for uid, table in graph.tables.items()
            if (own := {source: cut[source] for source in graph.base_sources(uid) & cut.keys()})
            and (once or policy.is_due(table, intervals[uid], now, batch_interval=self.interval))
            and policy.has_work(table, graph.ancestors(uid), own, now)
        ]

    def _shared(self, generation: Generation, rows: DataFrame, batch_id: int) -> DataFrame | None:
        """The batch's rows, read at most once however many tables use them. Without them, each reads its own range."""
        conf = rows.sparkSession.conf
        may_lose_rows = any(conf.get(f"spark.sql.files.ignore{kind}Files") == "true" for kind in ("Missing", "Corrupt"))
        # A rewound source's first commit may be a whole table that nobody needs.
        if may_lose_rows or (batch_id == 0 and any(start.is_rewound for start in generation.starts)):
            return None
        return jvm.adopt(self._workspace.session, rows).localCheckpoint(eager=False)
