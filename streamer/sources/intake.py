"""One source's part in one batch: its messages are read as events, and then those are applied."""

from __future__ import annotations

import logging
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cdc.faults import Fault
from cdc.kafka.broker import Extent, Offsets
from cdc.messages import frames, positions
from cdc.messages.decoder import Decoder, Frames
from cdc.messages.events import Shape
from cdc.mirroring import columns, keyless, large_values, snapshots, transactions
from cdc.mirroring.progress import Progress, Snapshots, Transactions
from cdc.mirroring.summary import Summary, has_reached
from operators.plan import WEIGHT
from streamer.definitions.sources import KafkaSource
from streamer.sources import dead_letters, upserts
from streamer.sources.frozen import Frozen
from streamer.sources.mirror import Mirror
from streamer.storage.engine import Table

logger = logging.getLogger("streamer")

_EVENT_BYTES = 100
_SAMPLED = 200
_STOPPED = (
    "The messages before it were applied. If the source's options misread it, correct them with alter_source: schema, "
    'decimal_mode or time_unit. To put such messages aside and go on, set on_error="quarantine".'
)
_INCOMPATIBLE = (
    "The messages before it were applied. With alter_source, leave the column out by exclude_columns, "
    "or give it a type that holds both in schema."
)


class Intake:
    """After `read`, `events` run up to the offsets `through`. With a `stop`, the next one cannot be applied."""

    def __init__(self, mirror: Mirror, decoder: Decoder, extent: Extent, frozen: Frozen) -> None:
        assert isinstance(mirror.source.definition, KafkaSource)
        self.mirror = mirror
        self.definition = mirror.source.definition
        self.progress = mirror.progress.changed(topic_id=extent.id)
        self.after = self.through = extent.start(self.progress.offsets)
        self.events: DataFrame | None = None
        self.stop: Fault | None = None
        self._decoder = decoder
        self._topic = decoder.topic
        self._extent = extent
        self._frozen = frozen
        self._summary: Summary | None = None

    @property
    def is_flattened(self) -> bool:
        return self.progress.is_flattened

    @property
    def summary(self) -> Summary:
        assert self.events is not None
        self._summary = self._summary or Summary(self.events)
        return self._summary

    def sample(self) -> None:
        """Give the mirror its columns from the topic's first messages, and apply none."""
        ends = {p: min(end, self.after[p] + _SAMPLED) for p, end in self._extent.end.items()}
        if self._decode(self.after, ends, None, is_sample=True) and self.summary.total("reads"):
            self.progress = self.progress.changed(snapshots=Snapshots(is_loading=True))
        self.mirror.commit(self.progress, lambda _: False)

    def read(self, through: Offsets, batch: DataFrame | None) -> None:
        """`batch` has the very messages, if the stream has read them."""
        self.through = {p: max(offset, through.get(p, 0)) for p, offset in self.after.items()}
        start = self.after
        if self.progress.look_back is not None and self.through != self.after:
            start = {p: max(self._extent.first[p], min(self.progress.look_back, n)) for p, n in self.after.items()}
        if not self._decode(start, self.through, batch if start == self.after else None):
            return
        assert self.events is not None
        if self._shape.key and self.summary.total("placeholders"):
            history = upserts.history_of(self.mirror, self._shape, self.events, self.summary, self.progress)
            self._set(self._frozen(large_values.restored(self.events, history, self._frozen)))
        if start != self.after:
            # An earlier event past the highest position was left for its replay, which must then count.
            was_applied = f"fault IS NULL AND position <= {positions.literal(self.progress.highest)}"
            self._set(self.events.where(f"({was_applied}) OR offset >= {max(self.after.values())}"))
        if self.definition.on_error == "stop" and (firsts := self.summary.first_faults):
            self._stop_at(firsts, self._fault_at(*min(firsts.items())))

    def hold(self, ends: DataFrame | None, reach: int, forgotten_before: int) -> None:
        """Leave the events of the transactions that are not whole for a later batch."""
        if self.events is not None and self.summary.total("in_transactions"):
            fresh = self.events if self._shape.key else self.events.where(f"offset >= {max(self.after.values())}")
            events, self.through = transactions.released(fresh, ends, reach, self.through, forgotten_before)
            self._set(self._frozen(events if self._shape.key else events.union(self._looked_back(self.events))))

    def apply(self) -> None:
        events = self.events
        if events is None or self.through == self.after:
            self.mirror.commit(self.progress.changed(offsets=self.through), lambda _: False)
            return
        if faults := self.summary.total("faults"):
            messages = self._topic.read(self.after, self.through)
            dead_letters.add(self.mirror.workspace, self.mirror.source, self.definition, messages, events)
            logger.warning("%d messages of %s went to its dead letters.", faults, self.mirror.source.name)
            self.progress = self.progress.changed(quarantined=self.progress.quarantined + faults)
            self._set(events := events.where("fault IS NULL"))
        if not self._shape.key:
            self._apply_keyless(events)
            return
        if self.summary.total("starts") and self.progress.events and not self.progress.snapshots.is_loading:
            name = self.mirror.source.name
            logger.warning("%s has a new snapshot, which tells of no deleted rows. resync_source removes those.", name)
        history = upserts.history_of(self.mirror, self._shape, events, self.summary, self.progress)
        progress = self.summary.advance(self.progress, self.through, self._extent.end, is_keyed=True)
        upserts.apply(self.mirror, history, events, progress, self._frozen)

    @property
    def needs_resync(self) -> bool:
        """Whether a snapshot that began again has ended."""
        state = self.mirror.progress.snapshots
        return state.starts > 1 and state.ends is not None and has_reached(self.mirror.progress.offsets, state.ends)

    def resync(self, heard_at: int = -1) -> None:
        """Make the mirror equal to the topic's latest snapshot. The events after that are left to the next batch."""
        old, self.through = self.mirror.progress, self._extent.end
        # New columns are committed with this, and the resync may yet fail. A table that is gone starts from nothing.
        fresh = Progress(key=old.key, epoch=old.epoch + 1, replayed=old.replayed, quarantined=old.quarantined)
        self.progress = old if self.mirror.head else fresh
        if not self._decode(self._extent.first, self._extent.end, None, is_resync=True) or self.events is None:
            raise Fault("NO_SNAPSHOT", f"The topic {self._topic.name} is empty.", "Have the connector take a snapshot.")
        found = snapshots.latest(self.events, self._topic.name, self._extent, heard_at, is_flattened=self.is_flattened)
        self._set(reads := found.reads)
        if firsts := self.summary.first_faults:
            raise self._fault_at(*min(firsts.items()))
        kept = self.progress.model_dump(
            include={"key", "is_flattened", "frames", "carried", "fills", "collection", "replayed", "quarantined"}
        )
        progress = Progress(
            **kept,
            offsets=found.ends,
            topic_id=self._extent.id,
            epoch=old.epoch + 1,
            events=old.events + self.summary.total("events"),
            committed_at=found.taken_at,
            transactions=Transactions(settled_at=found.taken_at),
        )
        if self._shape.key:
            history = upserts.history_of(self.mirror, self._shape, reads, self.summary, progress, replaces=True)
            upserts.apply(self.mirror, history, reads, progress, self._frozen)
        else:
            self.mirror.reconcile(reads.selectExpr(*self._shape.named()), progress)

    @property
    def _shape(self) -> Shape:
        return Shape(self.mirror.schema, self.progress.key or ())

    def _set(self, events: DataFrame) -> None:
        self.events, self._summary = events, None

    def _decode(
        self,
        start: Offsets,
        ends: Offsets,
        batch: DataFrame | None,
        *,
        is_sample: bool = False,
        is_resync: bool = False,
    ) -> bool:
        """Give the mirror the columns of some messages, and say whether there are any events."""
        survey, framed = Frames({}, {}, {}, ()), None
        if ends != start:
            framed = self._frozen(self._decoder.framed(self._topic.read(start, ends) if batch is None else batch))
            survey = self._decoder.survey(framed)
        evolution = columns.evolve(self.mirror.schema, self._decoder.types, self.definition, survey, self.progress)
        if evolution.refused and not is_sample:
            frame, why = evolution.refused
            partition, offset = min(survey.firsts[frame].items())
            message = f"The schema of {self._place(partition, offset)} does not fit the mirror: {why}."
            fault = Fault("INCOMPATIBLE_SCHEMA", message, _INCOMPATIBLE)
            if is_resync:
                raise fault
            later = [
                survey.firsts[own]
                for own in list(survey.values)[list(survey.values).index(frame) :]
                if survey.values[own].schema
            ]
            self.stop = fault
            self.through = {p: min([end, *(own[p] for own in later if p in own)]) for p, end in self.through.items()}
        if not evolution.columns:
            if any(frame != frames.NONE for frame in survey.values):
                raise self._no_columns(survey)
            return False
        self.progress = evolution.progress
        # Spark may have no cast from the types of a schema that was refused.
        followed = {f: own for f, own in survey.values.items() if not own.schema or f in self.progress.frames}
        survey = replace(survey, values=followed)
        if layouts := [own for frame, own in survey.values.items() if frame != frames.NONE and not own.fault]:
            self.progress = self.progress.changed(is_flattened=not any(own.is_envelope for own in layouts))
        if self.progress.key is None:
            needs_telling = self.definition.key is None and self.definition.format == "debezium"
            if needs_telling and not self._tells_key(survey, framed, evolution.schema):
                # The first row will tell the key, and the mirror is made again for it.
                self.mirror.shape(evolution.schema, self.progress, {})
                return False
            self.progress = self.progress.changed(key=self._key(survey, framed, evolution.schema))
        self.mirror.shape(
            evolution.schema, self.progress, {name: self.progress.fills[name] for name in evolution.filled}
        )
        if framed is None or not survey.values:
            return False
        if (
            not self._shape.key
            and self.definition.format == "debezium"
            and sum(map(bool, self._extent.end.values())) > 1
        ):
            message = f"{self._topic.name} has no key and several partitions, so the order of its events is lost."
            raise Fault(
                "KEY_NEEDED", message, "Give it one partition, or give its messages a key with message.key.columns."
            )
        events = self._decoder.events(framed, survey, self._shape, self.progress.fills)
        self._set(self._frozen(events))
        if self.stop and self.events is not None:
            self._set(transactions.before(self.events, self.through))
        return True

    def _tells_key(self, survey: Frames, framed: DataFrame | None, schema: T.StructType) -> bool:
        """A truncate has no key, whether or not its table has."""
        if framed is None or not survey.values:
            return False
        if survey.keys:
            return True
        events = self._decoder.events(framed, survey, Shape(schema, ()), {})
        return not events.where("fault IS NOT NULL OR op NOT IN ('t', 'm', 'x')").isEmpty()

    def _key(self, survey: Frames, framed: DataFrame | None, schema: T.StructType) -> tuple[str, ...]:
        names = survey.key_names if framed is not None else self.definition.key or ()
        if names is None and framed is not None:
            names = self._decoder.bare_key_names(framed)
        if names is None:
            raise Fault("KEY_NEEDED", f"The keys of {self._topic.name} do not name their columns.", 'Give key=["id"].')
        spelled = {name.lower(): name for name in schema.names}
        if missing := [name for name in names if name.lower() not in spelled]:
            message = f"The key of {self._topic.name} has {', '.join(missing)}, which the mirror would lack."
            raise Fault("INVALID_OPTION", message, f"Give key=, from {', '.join(schema.names)}; or keep that column.")
        return tuple(spelled[name.lower()] for name in names)

    def _no_columns(self, survey: Frames) -> Fault:
        frame, layout = next(item for item in survey.values.items() if item[0] != frames.NONE)
        why = layout.fault or "the source keeps none of its fields"
        message = f"The columns of {self._place(*min(survey.firsts[frame].items()))} are not known: {why}."
        return Fault(
            "SCHEMA_NEEDED", message, 'Give schema="id INT, ..." and key=["id"]; or for Avro, schema_registry.'
        )

    def _apply_keyless(self, events: DataFrame) -> None:
        after, progress, truncate = max(self.after.values()), self.progress, None
        if self.definition.format == "debezium":
            judged = self._frozen(keyless.judged(events, self._shape, progress))
            progress, truncate = keyless.advanced(judged, progress, after)
            self._set(events := judged.where(f"counts AND offset >= {after}"))
        progress = self.summary.advance(progress, self.through, self._extent.end, is_keyed=False)
        rows = keyless.signed(
            events if truncate is None else events.where(f"offset > {truncate}"), self._shape, WEIGHT.name
        )
        size: int | None = _EVENT_BYTES * self.summary.total("events")
        if truncate is not None:
            stored = self.mirror.stored.rows().selectExpr(*self._shape.numbered(), "'d' AS op")
            rows, size = rows.union(keyless.signed(stored, self._shape, WEIGHT.name)), None
        only_inserts = truncate is None and not self.summary.total("removals")
        self.mirror.add(Table(lambda: rows, size, is_changes=True), progress, only_inserts=only_inserts)

    def _looked_back(self, events: DataFrame) -> DataFrame:
        return events.where(f"offset < {max(self.after.values())}")

    def _stop_at(self, firsts: Offsets, fault: Fault) -> None:
        assert self.events is not None
        self.stop, self.through = fault, self.through | firsts
        self._set(transactions.before(self.events, self.through))

    def _fault_at(self, partition: int, offset: int) -> Fault:
        assert self.events is not None
        (cause,) = (
            self.events.where(f"partition = {partition} AND offset = {offset} AND fault IS NOT NULL")
            .select("fault")
            .take(1)[0]
        )
        return Fault(
            "UNDECODABLE_MESSAGE",
            f"The message at {self._place(partition, offset)} cannot be decoded: {cause}.",
            _STOPPED,
        )

    def _place(self, partition: int, offset: int) -> str:
        return f"topic {self._topic.name}, partition {partition}, offset {offset}"
