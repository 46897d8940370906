"""Keeping the mirrors fresh: once to catch up, or for as long as the service runs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timezone

from streamer.catalog.records import RELOADING, Source
from streamer.cdc.kafka import broker
from streamer.cdc.kafka.connection import Connection
from streamer.errors import StreamerError
from streamer.models.definitions.source_options import PolledSource, seconds
from streamer.sources import ledger, polling, topics
from streamer.sources.freshness import fresh_at
from streamer.sources.lifecycle import SourceLifecycle
from streamer.sources.mending import Mender, may_need_mending
from streamer.sources.session import mirroring
from streamer.sources.topic_query import TopicQuery
from streamer.spark.workspace import Workspace

_REVIEW_SECONDS = 5
# A source that has stopped is tried again this often, in case its cause has passed.
_RETRY_SECONDS = 30


class SourceRunner:
    """Runs a `TopicQuery` for each cluster, polls the other sources, and mends those that have stopped."""

    def __init__(self, workspace: Workspace, lifecycle: SourceLifecycle) -> None:
        self._workspace = workspace
        self._catalog = workspace.catalog
        self._lifecycle = lifecycle
        self._feeds: dict[Connection, tuple[TopicQuery, float]] = {}
        self._reviewed = -1, 0.0

    def catch_up(self, *, owns_streams: bool) -> dict[str, StreamerError]:
        """Give the errors by source. Beside a running service, the topics are left to that."""
        errors: dict[str, StreamerError] = {}
        for connection in self._clusters() if owns_streams else ():
            errors |= self.read_topics(connection)
        for source in self._catalog.sources():
            if isinstance(source.definition, PolledSource):
                errors |= self._poll(source)
        return errors

    def read_topics(self, connection: Connection) -> dict[str, StreamerError]:
        """All that a cluster has now. The caller owns the home's streams."""
        sources = self._clusters()[connection]
        try:
            self._expand(connection, sources)
            while True:
                errors = self._drain(connection)
                if not self._mend(connection, errors):
                    break
            self._check_freshness(connection)
        except ledger.FAILURES as failure:
            return self._fail(sources, failure)
        return errors

    def read_unless_served(self, connection: Connection) -> None:
        """Read all that a cluster has now, unless a running service does that."""
        if not (services := self._catalog.services).is_leading() and services.lead():
            try:
                self.read_topics(connection)
            finally:
                services.resign()

    def tick(self) -> None:
        revision, now = self._catalog.revision(), datetime.now(timezone.utc)
        is_outdated = any(feed.ingestion.is_outdated for feed, _ in self._feeds.values())
        if is_outdated or revision != self._reviewed[0] or time.monotonic() - self._reviewed[1] >= _REVIEW_SECONDS:
            self._review()
            self._reviewed = revision, time.monotonic()
        for source in self._catalog.world().sources:
            if isinstance(source.definition, PolledSource):
                waited = (now - source.attempted_at).total_seconds() if source.attempted_at else float("inf")
                if waited >= min(seconds(source.definition), _RETRY_SECONDS if source.error else float("inf")):
                    self._poll(source)

    def stop(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1][0].stop()

    def _drain(self, connection: Connection) -> dict[str, StreamerError]:
        while sources := self._mirrored(connection):
            feed = TopicQuery(self._workspace, connection, sources)
            try:
                feed.start(once=True)
                feed.wait()
            finally:
                feed.stop()
            if not feed.ingestion.is_outdated:
                return feed.ingestion.errors
        return {}

    def _review(self) -> None:
        clusters = self._clusters()
        for connection in self._feeds.keys() - clusters.keys():
            self._feeds.pop(connection)[0].stop()
        for connection, sources in clusters.items():
            try:
                self._expand(connection, sources)
                self._mend(connection, {})
                self._keep_running(connection)
                self._check_freshness(connection)
            except ledger.FAILURES as failure:
                self._fail(sources, failure)
                if running := self._feeds.pop(connection, None):
                    running[0].stop()

    def _keep_running(self, connection: Connection) -> None:
        sources = self._mirrored(connection)
        if running := self._feeds.get(connection):
            feed, since = running
            if feed.query and (error := feed.query.exception()):
                raise error
            is_same = _identities(sources) == _identities(feed.sources) and feed.extents().keys() == feed.topics
            is_retry_due = feed.ingestion.errors and time.monotonic() - since >= _RETRY_SECONDS
            if is_same and not (is_retry_due or feed.ingestion.is_outdated):
                return
            self._feeds.pop(connection)[0].stop()
        if sources:
            feed = TopicQuery(self._workspace, connection, sources)
            feed.start(once=False)
            self._feeds[connection] = feed, time.monotonic()

    def _expand(self, connection: Connection, sources: Sequence[Source]) -> None:
        """Add a source for each new topic that a pattern matches."""
        for pattern in (source for source in sources if source.is_pattern):
            known = {source.kafka.topic for source in sources if source.parent == pattern.uid} | {*pattern.dropped}
            with broker.connected(connection) as cluster:
                extents = cluster.extents(set(topics.tables(pattern.kafka, cluster.topics)) - known)
            if extents:
                with mirroring(self._workspace):
                    if current := self._catalog.find_source(pattern.name):
                        self._lifecycle.expand(current, extents)

    def _mend(self, connection: Connection, errors: dict[str, StreamerError]) -> bool:
        """Say whether any source was resynced."""
        has_resynced = False
        for source in filter(may_need_mending, self._mirrored(connection)):
            with broker.connected(connection) as cluster:
                try:
                    has_resynced |= Mender(self._workspace, source, cluster).step()
                except ledger.FAILURES as failure:
                    errors |= self._fail([source], failure)
        return has_resynced

    def _check_freshness(self, connection: Connection) -> None:
        with broker.connected(connection) as cluster:
            for source in self._mirrored(connection):
                self._catalog.note_freshness(source.uid, *fresh_at(cluster, source))

    def _poll(self, source: Source) -> dict[str, StreamerError]:
        try:
            with mirroring(self._workspace):
                if current := self._catalog.find_source(source.name):
                    polling.poll(self._workspace, current)
        except ledger.FAILURES as failure:
            return self._fail([source], failure)
        return {}

    def _fail(self, sources: Collection[Source], failure: BaseException) -> dict[str, StreamerError]:
        return {
            source.name: ledger.failed(self._workspace, source, failure) for source in sources if not source.is_pattern
        }

    def _clusters(self) -> dict[Connection, list[Source]]:
        found = defaultdict(list)
        for source in self._catalog.sources():
            if not isinstance(source.definition, PolledSource):
                found[source.definition.connection].append(source)
        return found

    def _mirrored(self, connection: Connection) -> list[Source]:
        return [source for source in self._clusters().get(connection, []) if not source.is_pattern]


def _identities(sources: Sequence[Source]) -> list[object]:
    """What a query must restart for. A resync moves a mirror's offsets, and one that awaits it is not read."""
    return [(s.uid, s.definition, s.progress.epoch, s.held == RELOADING, s.doubt) for s in sources]
