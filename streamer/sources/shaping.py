"""Giving a mirror the key and the columns of its messages.

`cdc.mirroring.columns` decides how the columns evolve. This gathers the facts for that, and applies the answer.
A frame identifies a message's schema, and a survey lists the frames of a batch.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import DataFrame

from streamer.cdc.faults import NEW_SNAPSHOT, Fault, message_at
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages import frames, positions
from streamer.cdc.messages.decoder import Decoder, Frames
from streamer.cdc.messages.layouts import Layout
from streamer.cdc.messages.positions import NOWHERE
from streamer.cdc.messages.reading import Choice
from streamer.cdc.messages.shape import HELD, Shape, is_hidden
from streamer.cdc.mirroring import columns, keys, runs
from streamer.cdc.mirroring.columns import ColumnFacts, Evolution, Misfit
from streamer.cdc.mirroring.progress import Progress, Withheld
from streamer.cdc.mirroring.runs import Order, Run
from streamer.cdc.mirroring.summary import has_reached
from streamer.errors import nearest
from streamer.sources.mirror import Mirror
from streamer.sql_text import quote

_INCOMPATIBLE = (
    "The messages before it were applied. With alter_source, leave the column out by exclude_columns; or with no key, "
    f'state what the older rows hold by fills="COLUMN=SQL". Or else: {NEW_SNAPSHOT}'
)


@dataclass
class CutShort(Exception):
    """A batch must end at some offsets. If it `is_pause`, the fault holds only if the mirror cannot get that far."""

    offsets: Offsets
    fault: Fault
    is_pause: bool = False


def check_left_out(name: str, choice: Choice, fields: Iterable[str], checked: Iterable[str] = ()) -> None:
    """A misspelt name would let the very column in that was to be kept out."""
    known = list(fields)
    for wrong in choice.absent_from([*known, *checked])[:1]:
        hint = f"{nearest(wrong, known, 'Check its spelling.')} Write {wrong}? for a column that may come later."
        raise Fault("INVALID_OPTION", f"exclude_columns names {wrong}, and {name} has no such column.", hint)


class Shaper:
    """Changes one mirror's columns, and keeps `progress` in step with them. `ends` are the topic's end offsets."""

    def __init__(self, mirror: Mirror, decoder: Decoder, progress: Progress, ends: Offsets) -> None:
        self.progress = progress
        self._mirror, self._decoder, self._ends = mirror, decoder, ends
        self._reading, self._topic = decoder.reading, decoder.topic.name

    def is_ready_for(self, survey: Frames) -> bool:
        """Whether messages with these frames need no change to the mirror."""
        key = self.progress.key
        if key is None or keys.first_other(survey, key, self._reading, self._topic):
            return False
        return self._schemas(survey, key, self._mirror.has_rows).keys() <= {self.progress.frame}

    def follow(self, survey: Frames, framed: DataFrame | None, after: Offsets, *, is_sample: bool) -> Shape | None:
        """Fit the mirror to a batch. Gives None while its columns or key are unknown. A sample counts one schema."""
        mirror, is_told = self._mirror, self.progress.key is not None or self._tells_key(survey, framed)
        key = keys.key_of(survey, self._reading, self._topic) if self.progress.key is None else self.progress.key
        if other := keys.first_other(survey, key, self._reading, self._topic):
            raise CutShort(*other)
        schemas = self._schemas(survey, key, mirror.has_rows)
        found = dict.fromkeys(schemas, Run())
        if framed is not None and (len(found) > 1 or (mirror.has_rows and found.keys() - {self.progress.frame})):
            ops = "rcu" if key and mirror.has_rows else "rcudt"
            found = runs.runs_of(self._decoder.outline(framed, survey), self.progress, after, ops)
            in_order = sorted(found.keys() & schemas.keys(), key=lambda frame: found[frame].first)
            found = {frame: found[frame] for frame in in_order}
        found = dict(list(found.items())[:1]) if is_sample else found
        if schemas and not (is_sample and mirror.source.parent):
            self._check_left_out(schemas)
        has_rows = mirror.has_rows and (bool(key) or found.keys() <= {self.progress.frame} or mirror.stored.count() > 0)
        try:
            evolution = columns.evolve(self._column_facts(survey, key, has_rows), schemas, found)
        except Misfit as misfit:
            raise self._cut(survey, found, after, misfit) from None
        if not evolution.columns:
            if any(frame != frames.NONE for frame in survey.values):
                raise self._no_columns(survey)
            return None
        self._adopt(evolution, survey, key if is_told else None)
        self._reshape(evolution)
        return self.shape(evolution.since) if is_told else None

    def restate(self, survey: Frames) -> Progress:
        """Follow the source's options, with no new message. The survey may have the last frame."""
        key, has_rows = self.progress.key or (), self._mirror.has_rows
        schemas = self._schemas(survey, key, has_rows)
        with suppress(Misfit):
            facts = self._column_facts(survey, key, has_rows)
            evolution = columns.evolve(facts, schemas, dict.fromkeys(schemas, Run()))
            self._mirror.shape(evolution.schema, evolution.progress, evolution.values)
            return evolution.progress
        return self.progress

    def anew(self, survey: Frames) -> Evolution:
        """The key and the columns of a snapshot, whatever the mirror has had. Nothing is written."""
        key = keys.key_of(survey, self._reading, self._topic)
        if other := keys.first_other(survey, key, self._reading, self._topic):
            raise other[1]
        self._check_left_out(schemas := self._schemas(survey, key, has_rows=False))
        found = {frame: Run(last=Order(offset=number)) for number, frame in enumerate(schemas, -len(schemas))}
        try:
            evolution = columns.evolve(self._column_facts(survey, key, has_rows=False), schemas, found)
        except Misfit as misfit:
            message = f"The snapshot in {self._topic} does not fit: {misfit}."
            raise Fault("INCOMPATIBLE_SCHEMA", message, _INCOMPATIBLE) from None
        if not evolution.columns:
            raise self._no_columns(survey)
        self._adopt(evolution, survey, key)
        return evolution

    def shape(self, since: Mapping[str, Order] | None = None) -> Shape:
        progress, known = self.progress, {}
        for name, held in progress.withheld.items():
            # An incremental snapshot's read has the position of the change before it.
            last = positions.literal(held.since)
            is_later = f"(position.place = 0 OR position > {last} OR (said = 'r' AND position = {last}))"
            known[HELD + name] = "TRUE" if held.since == NOWHERE else is_later
        known |= {name: order.is_passed for name, order in (since or {}).items()}
        key = progress.key or ()
        return Shape(self._mirror.schema, key, progress.kinds, known, runs.is_older(progress), runs.was_seen(progress))

    def hold_back(self, names: Collection[str], why: str) -> Shape:
        """Hide some columns whose values are unknown. The mirror's offsets stay, and may be short of `progress`."""
        mirror, held = self._mirror, Withheld(why=why, ends=self._ends)
        self.progress = columns.held_back(mirror.schema, self.progress, names, held).progress
        evolution = columns.held_back(mirror.schema, mirror.progress, names, held)
        mirror.shape(evolution.schema, evolution.progress, evolution.values)
        return self.shape()

    def release(self) -> None:
        """Show each held column that every row now has, or that has a fill."""
        mirror, progress, fills, used = self._mirror, self._mirror.progress, {}, {}
        stated = columns.pending_fills(self._reading, progress)
        for name, held in progress.withheld.items():
            if not has_reached(progress.offsets, held.ends):
                continue
            if fill := stated.get(name.lower(), held.fill):
                fills[name] = used[name.lower()] = fill
            elif mirror.stored.rows().where(f"{quote(HELD + name)} IS NULL").isEmpty():
                fills[name] = "NULL"
        if fills:
            evolution = columns.released(mirror.schema, progress.changed(filled=progress.filled | used), fills)
            mirror.shape(evolution.schema, evolution.progress, evolution.values)

    def _adopt(self, evolution: Evolution, survey: Frames, key: tuple[str, ...] | None) -> None:
        progress = evolution.progress.changed(key=key and keys.spelled(key, evolution.schema, self._topic))
        if layouts := [layout for frame, layout in survey.values.items() if frame != frames.NONE and not layout.fault]:
            progress = progress.changed(is_flattened=not any(layout.is_envelope for layout in layouts))
        self.progress = progress

    def _reshape(self, evolution: Evolution) -> None:
        mirror, kept = self._mirror, {name.removeprefix(HELD) for name in evolution.columns}
        shown = (name for name in mirror.schema.names if not is_hidden(name) and self._reading.keeps(name))
        dropped = [name for name in shown if name not in kept and mirror.has_rows]
        mirror.shape(evolution.schema, self.progress, evolution.values)
        if dropped:
            message = f"{mirror.source.name} no longer has {', '.join(dropped)}, since its messages have not."
            mirror.workspace.catalog.alerts.send("column_dropped", mirror.source.name, message)

    def _column_facts(self, survey: Frames, key: tuple[str, ...], has_rows: bool) -> ColumnFacts:
        apart = keys.only_in_keys(survey, self._decoder.types)
        key_only = {name: type for name, type in apart.items() if name.lower() in map(str.lower, key)}
        return ColumnFacts(
            self._mirror.schema, has_rows, self.progress, self._reading, self._decoder.types, key, key_only, self._ends
        )

    def _schemas(self, survey: Frames, key: tuple[str, ...], has_rows: bool) -> dict[str, Layout]:
        """The frames that tell a table's columns. A bare record that lacks a stated one is a bad message instead.

        An envelope that does is a connector's, and so shows that the column has gone.
        """
        apart = {name.lower() for name in keys.only_in_keys(survey, self._decoder.types)}
        stated = {name.lower() for name in self._decoder.types.names if self._reading.keeps(name)}
        shown = stated & {name.lower() for name in self._mirror.schema.names} if has_rows else set()

        def is_whole(layout: Layout) -> bool:
            needed = {name.lower() for name in key} | (set() if layout.is_envelope else shown)
            return bool(layout.schema or (layout.fields and all(map(layout.find, needed - apart))))

        return {frame: each for frame, each in survey.values.items() if each.names is not None and is_whole(each)}

    def _check_left_out(self, schemas: Mapping[str, Layout]) -> None:
        source, progress, stated = self._mirror.source, self.progress, self._reading.exclude_columns
        if progress.left_out is not None and set(stated) - set(progress.left_out):
            others = self._mirror.workspace.catalog.sources() if source.parent else []
            fields = [name for other in others if other.parent == source.parent for name in other.progress.fields]
            fields += [*progress.fields, *(name for layout in schemas.values() for name in layout.names or ())]
            check_left_out(source.name, self._reading, fields, progress.left_out)
        self.progress = progress.changed(left_out=stated)

    def _tells_key(self, survey: Frames, framed: DataFrame | None) -> bool:
        """Whether these messages show if the table has a key. A truncate has none, even if its table has one."""
        if self._reading.key is not None or self._reading.format == "json" or survey.keys:
            return True
        if framed is None or not survey.values:
            return False
        return not self._decoder.outline(framed, survey).where("op IS NULL OR op NOT IN ('t', 'm', 'x')").isEmpty()

    def _cut(self, survey: Frames, found: Mapping[str, Run], after: Offsets, misfit: Misfit) -> CutShort:
        """End the batch before its second schema, since the messages of the first may yet fit."""
        later = list(found)[1:]
        offsets = dict(sorted((first for frame in later for first in survey.firsts[frame].items()), reverse=True))
        if later and len(after) == 1:
            offsets = dict.fromkeys(after, min(found[frame].first.offset for frame in later))
        message = f"The schema of {self._place(offsets or after)} does not fit the mirror: {misfit}."
        fault = Fault("INCOMPATIBLE_SCHEMA", message, _INCOMPATIBLE, misfit.unfilled)
        return CutShort(offsets or after, fault, is_pause=bool(later))

    def _no_columns(self, survey: Frames) -> Fault:
        frame, layout = next(item for item in survey.values.items() if item[0] != frames.NONE)
        why = layout.fault or "the source keeps none of its fields"
        message = f"The columns of {self._place(survey.firsts[frame])} are not known: {why}."
        hint = 'Give schema="id INT, ..." and key=["id"]; or for Avro, schema_registry.'
        return Fault("SCHEMA_NEEDED", message, hint)

    def _place(self, offsets: Offsets) -> str:
        return message_at(self._topic, *min(offsets.items()))
