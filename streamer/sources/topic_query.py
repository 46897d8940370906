"""One streaming query over the topics that a home mirrors from one cluster.

Each mirror's commit says where it stands, so the query always starts from there, on a new checkpoint.
"""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from streamer.catalog.records import RELOADING, Source
from streamer.cdc.kafka import broker
from streamer.cdc.kafka.broker import Extent, Offsets
from streamer.cdc.kafka.connection import Connection
from streamer.cdc.kafka.topics import open_stream, read_through
from streamer.models.definitions.source_options import seconds
from streamer.sources import ledger, losses, topics
from streamer.sources.batches import Ingestion, TopicBatch
from streamer.sources.mirror import Mirror
from streamer.sources.session import mirroring
from streamer.spark import jvm, launch
from streamer.spark.workspace import Workspace


class TopicQuery:
    """Runs the query, and hands each micro-batch to its `Ingestion`."""

    def __init__(self, workspace: Workspace, connection: Connection, sources: Sequence[Source]) -> None:
        self._workspace = workspace
        self._connection = connection
        self.sources = sources
        self.ingestion = Ingestion(workspace, connection)
        self.topics: set[str] = set()
        """The topics that existed when it started."""
        self.query: StreamingQuery | None = None
        self._name = hashlib.sha256(repr(connection).encode()).hexdigest()[:16]
        self._is_stopping = False

    def extents(self) -> dict[str, Extent]:
        with broker.connected(self._connection) as cluster:
            pairs = [(s.kafka.topic, topics.transaction_topic(s.kafka, cluster.topics)) for s in self.sources]
            return cluster.extents({topic for pair in pairs for topic in pair if topic})

    def start(self, *, once: bool) -> None:
        """There is no query if no topic exists, or if `once` and nothing is new."""
        workspace, extents = self._workspace, self.extents()
        launch.check_kafka()
        self.topics = set(extents)
        with mirroring(workspace):
            starts = self._starts(extents)
            is_idle = all(extents[topic].end == start for topic, start in starts.items())
            # A process may have died between a mirror's commit and lifting its hold, and no message may ever come.
            if is_idle and any(source.held or source.is_left_behind for source in self._current()):
                self.ingestion.take(self._current(), TopicBatch(starts, starts, extents))
        if not starts or (once and is_idle):
            return
        folder = workspace.home.location("feeds", self._name)
        workspace.files.delete(folder)
        checkpoint, after = f"{folder}/{uuid.uuid4().hex[:8]}", dict(starts)

        def handle(rows: DataFrame, batch_id: int) -> None:
            through, found = read_through(workspace.files, checkpoint, batch_id), self.extents()
            with mirroring(workspace):
                if not (self._is_stopping or self.ingestion.is_outdated):
                    batch = TopicBatch(dict(after), through, found, jvm.adopt(workspace.session, rows))
                    self.ingestion.take(self._current(), batch)
            after.update(through)

        most = min(source.kafka.max_events_per_batch for source in self.sources)
        writer = open_stream(workspace.spark, self._connection, starts, most).writeStream.foreachBatch(handle)
        name = f"streamer-topics-{self._name}-{checkpoint[-8:]}"
        writer = writer.queryName(name).option("checkpointLocation", checkpoint)
        interval = f"{round(1000 * min(seconds(source.kafka) for source in self.sources))} milliseconds"
        self.query = (writer.trigger(availableNow=True) if once else writer.trigger(processingTime=interval)).start()

    def wait(self) -> None:
        # A bounded wait lets the main thread see Ctrl-C.
        while self.query is not None and not self.query.awaitTermination(1):
            pass

    def stop(self) -> None:
        """Let the batch that is under way finish, then end the query."""
        self._is_stopping = True
        with self._workspace.lock():
            query = self.query
        if query is not None:
            query.stop()

    def _current(self) -> list[Source]:
        """The sources as they stand. One that was dropped or altered meanwhile is left to the next query."""
        known = {source.uid: source.definition for source in self.sources}
        return [source for source in self._workspace.catalog.sources() if known.get(source.uid) == source.definition]

    def _starts(self, extents: dict[str, Extent]) -> dict[str, Offsets]:
        """The earliest offsets that any source needs, by topic. A source that cannot go on is recorded as failed."""
        starts: dict[str, Offsets] = {}

        def reach_back(topic: str, offsets: Offsets) -> None:
            extent = extents[topic]
            needed = {p: min(max(n, extent.first[p]), extent.end[p]) for p, n in extent.start(offsets).items()}
            starts[topic] = {p: min(offset, starts.get(topic, needed)[p]) for p, offset in needed.items()}

        for source in self._current():
            try:
                mirror, topic = Mirror(self._workspace, source), source.kafka.topic or ""
                losses.check_readable(mirror, extents.get(topic, Extent({}, {})))
            except ledger.FAILURES as failure:
                self.ingestion.errors[source.name] = ledger.failed(self._workspace, source, failure)
                continue
            lag = extents[topic].lag(mirror.progress.offsets) if topic in extents else 0
            ledger.succeeded(mirror, lag=lag, error=source.error if lag else None)
            if source.held == RELOADING:
                continue
            if topic in extents:
                reach_back(topic, mirror.progress.offsets)
            if (other := topics.transaction_topic(source.kafka, extents)) and other in extents:
                reach_back(other, mirror.progress.transactions.offsets)
        return starts
