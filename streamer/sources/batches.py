"""One micro-batch of the topics of one cluster. A source that fails is left out, and the others go on.

Each mirror commits on its own, yet no stream table may see half a transaction. So the sources that share a transaction
topic form a group: all are read, cut back to whole transactions, and held in the catalog until all have committed.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import DataFrame

from streamer import progress
from streamer.catalog.records import HALF_DONE, LOADING, RELOADING, Source
from streamer.cdc.faults import NEW_SNAPSHOT, Fault
from streamer.cdc.kafka import broker
from streamer.cdc.kafka.broker import Extent, Offsets
from streamer.cdc.kafka.connection import Connection
from streamer.cdc.kafka.topics import Topic
from streamer.cdc.messages.decoder import Decoder
from streamer.cdc.messages.reading import Reading
from streamer.cdc.mirroring import transactions
from streamer.cdc.mirroring.progress import Progress
from streamer.checkpoints.delta import tuning
from streamer.errors import StreamerError
from streamer.sources import ledger, losses, topics
from streamer.sources.intake import SMALL_BATCH, Intake
from streamer.sources.mirror import Mirror
from streamer.sources.session import declared_types
from streamer.spark.frozen import Frozen
from streamer.spark.session import WorkSession
from streamer.spark.workspace import Workspace

# The longest that a connector is taken to spend between an event and the end of its transaction.
_SENDING_MS = 3_600_000


@dataclass(frozen=True)
class TopicBatch:
    """`rows` are the messages from `after` up to `through`. `extents` has every topic of the cluster that matters."""

    after: Mapping[str, Offsets]
    through: Mapping[str, Offsets]
    extents: Mapping[str, Extent]
    rows: DataFrame | None = None


@dataclass
class Ingestion:
    """Applies the micro-batches of one streaming query. It remembers their schemas, and the sources that failed."""

    workspace: Workspace
    connection: Connection
    errors: dict[str, StreamerError] = field(default_factory=dict)
    is_outdated: bool = False
    """Whether the query must start again, for a topic that it lacks or an offset that it has passed."""
    _decoders: dict[str, Decoder] = field(default_factory=dict)
    _first_sent: dict[tuple[str, int], int | None] = field(default_factory=dict)

    def _decoder(self, source: Source) -> Decoder:
        if source.uid not in self._decoders:
            self._decoders[source.uid] = decoder_of(self.workspace, source)
        return self._decoders[source.uid]

    def take(self, sources: Sequence[Source], batch: TopicBatch) -> None:
        groups: dict[str | None, list[Source]] = defaultdict(list)
        for source in sources:
            groups[topics.transaction_topic(source.kafka, batch.extents)].append(source)
        for source in groups.pop(None, []):
            self._take_together([source], None, batch)
        for topic, group in groups.items():
            if topic in batch.through or topic not in batch.extents:
                self._take_together(group, topic, batch)
            elif not all(self._is_out(source, None) for source in group):
                self.is_outdated = True

    def _take_together(self, sources: Sequence[Source], topic: str | None, batch: TopicBatch) -> None:
        with Frozen() as frozen:
            intakes = {source.uid: intake for source in sources if (intake := self._read(source, batch, frozen))}
            if topic is not None:
                try:
                    self._hold(sources, intakes, topic, batch, frozen)
                except ledger.FAILURES as failure:
                    for source in sources:
                        self._fail(source, failure)
                    return
                self._leave_behind(sources, intakes)
            moving = [intake for intake in intakes.values() if intake.through != intake.after]
            # If the process dies among these commits, none is released until the rest are made.
            for intake in moving if len(moving) > 1 else ():
                record = intake.mirror.source
                ledger.succeeded(intake.mirror, held=record.held or HALF_DONE, group=topic, error=record.error)
            for intake in intakes.values():
                with self._guarded(intake.mirror.source):
                    self._tune(intake)
                    intake.apply()
                    self.is_outdated |= intake.is_paused
            self._record(list(intakes.values()), topic, batch)

    def _read(self, source: Source, batch: TopicBatch, frozen: Frozen) -> Intake | None:
        name = source.kafka.topic or ""
        if source.name in self.errors or name not in batch.extents or (source.held == RELOADING and not source.doubt):
            return None
        with self._guarded(source):
            mirror = Mirror(self.workspace, source)
            losses.check_readable(mirror, batch.extents[name])
            intake = Intake(mirror, self._decoder(source), batch.extents[name], frozen)
            through = batch.through.get(name, {})
            intake.through = intake.after | through
            self._tune(intake)
            # Each reader of the stream's rows would fetch all its topics again.
            is_alone = all(batch.after.get(other) == ends for other, ends in batch.through.items() if other != name)
            intake.read(through, batch.rows if is_alone and batch.after.get(name) == intake.after else None)
            return intake
        return None

    def _hold(
        self, sources: Sequence[Source], intakes: Mapping[str, Intake], topic: str, batch: TopicBatch, frozen: Frozen
    ) -> None:
        """Cut each of a group's intakes back to the transactions that are whole. `topic` is the transaction topic."""
        if (extent := batch.extents.get(topic)) is None:
            # A connector makes this topic with its first transaction, so a snapshot can do without it.
            if any(each.events is not None and each.summary.total("in_transactions") for each in intakes.values()):
                message = f"The transaction topic {topic} does not exist."
                raise Fault("INVALID_TOPIC", message, 'Name the right one, or do without it: transaction_topic="".')
            return
        if len(extent.end) > 1:
            message = f"The transaction topic {topic} has several partitions, so the order of its transactions is lost."
            raise Fault("INVALID_TOPIC", message, 'Give it one partition, or do without it: transaction_topic="".')
        members = {}
        for source in sources:
            intake, name = intakes.get(source.uid), source.kafka.topic or ""
            # Flattened records do not say which transaction they belong to.
            if not (intake.progress.is_flattened if intake else self._is_out(source, None)):
                state, events = (intake.progress, intake.events) if intake else (source.progress, None)
                partitions = len(batch.extents[name].end) if name in batch.extents else 1
                members[source.uid] = transactions.Member(name, state, events, partitions)
        going = [members[s.uid] for s in sources if s.uid in members and not self._is_out(s, intakes.get(s.uid))]
        # A source that is not read has no say, since it may have no topic to resync from.
        if lost := [each.mirror.source.name for each in intakes.values() if _has_lost(each.progress, extent)]:
            message = f"The transaction topic {topic} was made anew, so {', '.join(lost)} lost its place there."
            raise Fault("OFFSETS_LOST", message, NEW_SNAPSHOT)
        read = (member.progress.transactions.offsets.get(0, 0) for member in members.values())
        start = max(extent.first[0], min(read, default=0))
        ends, reach = None, start
        if (end := batch.through[topic][0]) > start:
            registry = next(filter(None, (source.kafka.schema_registry for source in sources)), None)
            reading = Reading(format="json", schema_registry=registry)
            decoder = Decoder(Topic(self.workspace.session, self.connection, topic), reading, transactions.FIELDS)
            decoder = self._decoders.setdefault(topic, decoder)
            ends = transactions.endings(decoder, frozen(decoder.framed(decoder.topic.read({0: start}, {0: end}))))
            reach = transactions.reach(ends := frozen(ends), going, topic, end)
        last = transactions.last_before(ends, reach) if ends is not None else None
        forgotten_before = self._forgotten_before(topic, extent)
        for uid, intake in intakes.items():
            intake_reach, intake_last = reach, last
            if ends is not None and uid in members and self._is_out(intake.mirror.source, intake):
                intake_reach = min(reach, transactions.reach(ends, [members[uid]], topic, end))
                intake_last = transactions.last_before(ends, intake_reach)
            intake.hold(ends, intake_reach, forgotten_before)
            intake.progress = intake.progress.changed(
                transactions=transactions.passed(intake.progress.transactions, intake_reach, intake_last, extent.id)
            )

    def _is_out(self, source: Source, intake: Intake | None) -> bool:
        """Whether a source cannot take all of a batch. The rest of its group do not wait for it."""
        if intake is None:
            return source.name in self.errors or source.held == RELOADING
        return intake.meets_snapshot or (
            intake.stop is not None and not (intake.is_paused and intake.through != intake.after)
        )

    def _leave_behind(self, sources: Sequence[Source], intakes: Mapping[str, Intake]) -> None:
        """Mark the sources that are out before the others move, so that no table sees half a transaction."""
        for source in (member for member in sources if self._is_out(member, intakes.get(member.uid))):
            current = self.workspace.catalog.source(source.name)
            changes = {"is_left_behind": True, "held": None if current.held == HALF_DONE else current.held}
            if (left := current.model_copy(update=changes)) != current:
                self.workspace.catalog.put_source(left)
            if intake := intakes.get(source.uid):
                intake.mirror.source = left

    def _forgotten_before(self, topic: str, extent: Extent) -> int:
        """The time before which the transaction topic no longer has the ends of events' transactions."""
        if not (first := extent.first[0]):
            return -1
        if first < extent.end[0] and self._first_sent.get((topic, first)) is None:
            with broker.connected(self.connection) as cluster:
                self._first_sent = {(topic, first): cluster.first_sent(topic)}
        return (self._first_sent.get((topic, first)) or int(time.time() * 1000)) - _SENDING_MS

    def _record(self, intakes: Sequence[Intake], topic: str | None, batch: TopicBatch) -> None:
        furthest = max((intake.mirror.progress.transactions.offsets.get(0, 0) for intake in intakes), default=0)
        for intake in intakes:
            mirror, name = intake.mirror, intake.mirror.source.name
            is_behind = topic is not None and mirror.progress.transactions.offsets.get(0, 0) < furthest
            has_failed = name in self.errors
            is_out = has_failed or self._is_out(mirror.source, intake)
            is_left = topic is not None and (is_out or (is_behind and mirror.source.is_left_behind))
            held = LOADING if mirror.progress.snapshots.is_loading else HALF_DONE if is_behind and not is_left else None
            held = RELOADING if intake.meets_snapshot and not has_failed else held
            lag = batch.extents[intake.definition.topic or ""].lag(mirror.progress.offsets)
            error = self._error(name) if has_failed or intake.stop else {}
            with self._guarded(mirror.source):
                ledger.succeeded(mirror, held=held, group=topic, lag=lag, is_left_behind=is_left, **error)
                if intake.stop and not has_failed:
                    raise intake.stop
            if intake.through != intake.after:
                progress.report(f"Mirrored {mirror.progress.events:,} events of {name}, with {lag:,} messages to go")

    def _error(self, name: str) -> dict[str, Any]:
        source = self.workspace.catalog.find_source(name)
        return source.model_dump(include={"error", "error_code", "error_column"}) if source else {}

    def _tune(self, intake: Intake) -> None:
        count = sum(intake.through.values()) - sum(intake.after.values())
        is_small = count <= SMALL_BATCH
        self.workspace.tune(
            tuning.for_small(1 if is_small else self.workspace.parallelism) if count <= 50 * SMALL_BATCH else {}
        )

    @contextmanager
    def _guarded(self, source: Source) -> Iterator[None]:
        try:
            yield
        except ledger.FAILURES as failure:
            self._fail(source, failure)

    def _fail(self, source: Source, failure: BaseException) -> None:
        self.errors[source.name] = ledger.failed(self.workspace, source, failure)
        self.errors[source.name].__cause__ = failure


def decoder_of(workspace: WorkSession, source: Source) -> Decoder:
    topic = Topic(workspace.session, source.kafka.connection, source.kafka.topic or "")
    return Decoder(topic, source.kafka, declared_types(workspace, source.kafka.declared))


def _has_lost(read: Progress, extent: Extent) -> bool:
    """Whether the transaction topic was made anew. What retention takes from it is no loss."""
    return bool(replace(extent, first={}).loss(read.transactions.offsets, read.transactions.topic_id))
