"""Sources that mend themselves: asking for the snapshot that one needs, and resyncing when a whole one has come.

Debezium does not always mark a snapshot's last row. So its end may have to be inferred from what the connector has
since sent to its other topics.
"""

from __future__ import annotations

import json
import re
from datetime import datetime, timedelta, timezone
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.catalog.records import RELOADING, Mending, Source
from streamer.cdc.faults import Fault
from streamer.cdc.kafka import broker
from streamer.cdc.kafka.broker import Broker, Extent, Offsets
from streamer.cdc.kafka.topics import Topic
from streamer.cdc.messages.decoder import Decoder
from streamer.cdc.messages.reading import Reading
from streamer.cdc.mirroring.snapshots import Stretch
from streamer.cdc.mirroring.summary import FIRST_MARKS, IS_RUNNING, has_reached
from streamer.sources import losses, resyncing, topics
from streamer.sources.batches import decoder_of
from streamer.sources.mirror import Mirror
from streamer.sources.session import mirroring
from streamer.spark.frozen import Frozen
from streamer.spark.session import WorkSession
from streamer.spark.workspace import Workspace

_ASKED_FOR = (
    *("OFFSETS_LOST", "MISSING_EVENTS", "POSITION_WENT_BACK", "KEY_CHANGED", "KEY_NOT_UNIQUE", "ROW_NOT_FOUND"),
    *("INCOMPATIBLE_SCHEMA", "VALUE_UNKNOWN", "SNAPSHOT_IN_DOUBT", "MIRROR_CHANGED", "MIRROR_DIFFERS"),
    "ROW_DIFFERS",
)
_MENDED = (*_ASKED_FOR, "UNDECODABLE_MESSAGE")
_ASK_EVERY = timedelta(minutes=30)
_LAST_FEW = 10


def may_need_mending(source: Source) -> bool:
    state = source.progress
    waits = source.held == RELOADING or state.snapshots.is_loading or _code(source) in _MENDED
    return source.kafka.format == "debezium" and bool(waits or state.withheld or source.mending != Mending())


def table_of(workspace: WorkSession, source: Source, extent: Extent) -> tuple[str, list[str]]:
    """The name of a source's connector, and those of its topic's latest tables."""
    with Frozen() as frozen:
        outline = _tail(decoder_of(workspace, source), extent, frozen)
        named = "connector IS NOT NULL AND contains(collection, '.')"
        found = outline.where(named).select("connector", "collection").distinct().collect() if outline else []
    prefix, *rest = (source.kafka.topic or "").rsplit(".", 2)
    return (found[0][0], sorted(row[1] for row in found)) if found else (prefix, [".".join(rest)])


class Mender:
    """Takes the next step in mending one source, as it and its cluster stand now."""

    def __init__(self, workspace: Workspace, source: Source, cluster: Broker) -> None:
        self._workspace, self._source, self._cluster = workspace, source, cluster
        self._topic = source.kafka.topic or ""
        # These times are read first, so that whatever was sent before them is within the extent.
        self._others = {name: cluster.last_sent(name) or -1 for name in topics.siblings(source.kafka, cluster.topics)}
        self._sent_at = self._others.pop(self._topic, -1)
        self._extent = cluster.extents([self._topic]).get(self._topic, Extent({}, {}))

    def resync(self) -> None:
        """On a user's word, from the latest snapshot in the whole topic."""
        self._resync(self._extent.first, has_start=not any(self._extent.first.values()), is_vouched_for=True)

    def step(self) -> bool:
        """Resync if a whole snapshot has come, or else ask for one if it is needed. Say whether it has resynced."""
        source, state = self._source, self._source.progress.snapshots
        if source.held == RELOADING or _code(source) in _MENDED:
            first, is_lost = self._unread
            is_due, has_start = self._has_ended(first), not any(first.values()) or not (is_lost or state.is_loading)
        elif state.is_loading:
            first, is_due, has_start = self._extent.first, self._has_loaded(), not any(self._extent.first.values())
        else:
            self._note(Mending(asked_at=source.mending.asked_at if source.progress.withheld else None))
            is_due = False
        if is_due and self._try(first, has_start):
            return True
        is_wanted = _code(source) in _ASKED_FOR or (source.held == RELOADING and not source.doubt)
        if source.kafka.signal_topic and (is_wanted or (source.progress.withheld and not source.held)):
            self._ask(source.kafka.signal_topic)
        return False

    @property
    def _unread(self) -> tuple[Offsets, bool]:
        """Where to look for a snapshot, and whether one may have begun before."""
        extent, read = self._extent, self._source.progress
        if extent.loss(read.offsets, read.topic_id) or losses.lacks_start(self._source, read, extent):
            return extent.first, True
        # Its last message was a read that more should follow, so that snapshot's start lies behind.
        is_amid = read.snapshots.running_at > read.snapshots.ended_at
        return extent.first if is_amid else extent.start(read.offsets), is_amid

    def _has_loaded(self) -> bool:
        """Whether a first snapshot has ended that began twice, or that has no last mark."""
        read = self._source.progress
        if self._source.mending.searched == self._extent.end:
            return False
        if read.snapshots.starts > 1 and read.snapshots.ends is not None:
            is_due = has_reached(read.offsets, read.snapshots.ends)
        else:
            mark = "first" if read.has_lone_row else "true"
            is_due = not self._extent.lag(read.offsets) and self._is_passed(mark, bool(read.snapshots.starts))
        if is_due:
            self._note(Mending(searched=self._extent.end))
        return is_due

    def _has_ended(self, first: Offsets) -> bool:
        """Whether a snapshot may have ended since the last look. Each message is looked at once."""
        old, extent, is_due = self._source.mending, self._extent, False
        after = first if old.searched is None or extent.loss(old.searched) else first | old.searched
        new = old.model_copy(update={"searched": extent.end})
        if after != extent.end:
            with mirroring(self._workspace), Frozen() as frozen:
                if outline := resyncing.outline_of(self._decoder, after, extent.end, frozen):
                    running, openings, endings, last = outline.selectExpr(
                        f"count_if({IS_RUNNING})",
                        f"count_if(snapshot IN {FIRST_MARKS})",
                        f"count_if(op = 'r' AND NOT coalesce({IS_RUNNING}, FALSE))",
                        f"max_by(IF({IS_RUNNING}, snapshot, NULL), struct(sent_at, offset))",
                    ).collect()[0]
                    is_due = bool(endings or ((running or old.mark) and not last))
                    new = new.model_copy(update={"mark": last, "is_opened": old.is_opened or bool(openings)})
        if new.mark and self._is_passed(new.mark, new.is_opened):
            is_due, new = True, new.model_copy(update={"mark": None})
        self._note(new)
        return is_due

    def _is_passed(self, mark: str, is_opened: bool) -> bool:
        """Whether the connector's other topics show that the snapshot has ended. `mark` is its latest read's."""
        if self._heard_at <= self._sent_at:
            return False
        return mark == "first" or (not is_opened and self._streaming_at > self._sent_at)

    def _try(self, first: Offsets, has_start: bool) -> bool:
        try:
            self._resync(first, has_start=has_start, is_vouched_for=False)
        except Fault as fault:
            if fault.code == "NO_SNAPSHOT":
                return False
            if fault.code.endswith("_UNAVAILABLE"):
                self._note(Mending(asked_at=self._source.mending.asked_at))
            elif fault.code == "SNAPSHOT_IN_DOUBT" or self._source.held == RELOADING:
                # No batch would meet this fault again.
                self._update(doubt=(fault.code, fault.message, fault.hint))
            raise
        except BaseException:
            self._note(Mending())
            raise
        name = self._source.name
        self._workspace.catalog.alerts.send("source_resynced", name, f"{name} was resynced from a new snapshot.")
        return True

    def _resync(self, first: Offsets, *, has_start: bool, is_vouched_for: bool) -> None:
        with mirroring(self._workspace):
            source = self._workspace.catalog.source(self._source.name)
            read, around = source.progress, (self._heard_at, self._streaming_at)
            stretch = Stretch(self._topic, first, has_start, *around, read.is_flattened, is_vouched_for)
            has_stopped = _code(source) in (("SNAPSHOT_IN_DOUBT",) if source.held == RELOADING else _MENDED)
            is_awaited = has_stopped or read.snapshots.is_loading or source.mending.asked_at is not None
            resyncing.resync(Mirror(self._workspace, source), self._decoder, self._extent, stretch, is_whole=is_awaited)

    def _ask(self, signals: str) -> None:
        now, state = datetime.now(timezone.utc), self._source.mending
        is_under_way = state.mark and now.timestamp() - self._sent_at / 1000 < _ASK_EVERY.total_seconds()
        if is_under_way or (state.asked_at and now - state.asked_at < _ASK_EVERY):
            return
        with mirroring(self._workspace):
            connector, tables = table_of(self._workspace, self._source, self._extent)
        data = {"data-collections": [re.escape(table) for table in tables], "type": "blocking"}
        value = json.dumps({"type": "execute-snapshot", "data": data}).encode()
        broker.send(self._source.kafka.connection, signals, [(connector.encode(), value)])
        self._note(state.model_copy(update={"asked_at": now}))

    @cached_property
    def _decoder(self) -> Decoder:
        return decoder_of(self._workspace, self._source)

    @property
    def _heard_at(self) -> int:
        return max(self._others.values(), default=-1)

    @cached_property
    def _streaming_at(self) -> int:
        """When the connector last sent a change, or the last row of its whole snapshot, to another topic."""
        kafka, names = self._source.kafka, self._cluster.topics
        others = (topics.heartbeat_topic(kafka, names), topics.transaction_topic(kafka, names))
        later = {topic: time for topic, time in self._others.items() if time > self._sent_at and topic not in others}
        if not later:
            return -1
        topic = Topic(self._workspace.session, kafka.connection, max(later, key=lambda name: later[name]))
        decoder = Decoder(topic, Reading(schema_registry=kafka.schema_registry), T.StructType())
        with mirroring(self._workspace), Frozen() as frozen:
            outline = _tail(decoder, self._cluster.extents([topic.name])[topic.name], frozen)
            is_streaming = "(op IN ('c', 'u', 'd', 't') AND position.place <> 0) OR snapshot = 'last'"
            found = outline.where(is_streaming).agg({"sent_at": "max"}).collect()[0][0] if outline else None
        return -1 if found is None else min(int(found), later[topic.name])

    def _note(self, mending: Mending) -> None:
        if mending != self._source.mending:
            self._update(mending=mending)

    def _update(self, **changes: object) -> None:
        with self._workspace.lock():
            self._source = self._workspace.catalog.source(self._source.name).model_copy(update=changes)
            self._workspace.catalog.put_source(self._source)


def _tail(decoder: Decoder, extent: Extent, frozen: Frozen) -> DataFrame | None:
    after = {partition: max(extent.first[partition], end - _LAST_FEW) for partition, end in extent.end.items()}
    return resyncing.outline_of(decoder, after, extent.end, frozen)


def _code(source: Source) -> str:
    return source.doubt[0] if source.doubt else source.error_code if source.error else ""
