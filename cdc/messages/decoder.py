"""Decodes a topic's messages, whose schemas are not known in advance and can change within a batch.

Spark needs a schema before it can parse. So a first pass, the *survey*, finds the batch's frames, the driver builds a
layout for each, and a second pass parses each frame's messages. When a batch has one frame, the next is expected to
have the same, and skips the survey (see `foresight`).
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.cdc.faults import Fault
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.kafka.topics import Topic
from streamer.cdc.messages import avro, declared, foresight, frames, layouts
from streamer.cdc.messages.about import About
from streamer.cdc.messages.codecs import Codec
from streamer.cdc.messages.events import Decoding
from streamer.cdc.messages.foresight import Expected
from streamer.cdc.messages.layouts import Layout
from streamer.cdc.messages.reading import Reading
from streamer.cdc.messages.shape import Shape

_MOST_FRAMES, _MOST_RECENT = 200, 2000
# Schema texts by frame. A JSON frame is its schema's hash, so all decoders can share this cache.
_RECENT: dict[str, bytes] = {}
_FLAT_AND_KEYLESS = (
    "it is a flattened record with no key, so an update could not find its row: "
    "add the source again with key=, or with add_json_source to append every record"
)


@dataclass(frozen=True)
class Frames:
    """The result of a survey: the layouts of a batch's value and key frames, in order of first appearance."""

    values: dict[str, Layout] = field(default_factory=dict)
    keys: dict[str, Layout] = field(default_factory=dict)
    firsts: dict[str, Offsets] = field(default_factory=dict)
    """Where each value frame first comes."""
    key_firsts: dict[str, Offsets] = field(default_factory=dict)
    has_unkeyed: bool = False
    """Whether some message has no key."""
    is_expected: bool = False
    """Whether these frames were assumed from an earlier batch, so that each event must still be checked against them.
    """


class Decoder:
    """Turns one topic's messages into events, and caches their layouts. `types` are the user's declared columns."""

    def __init__(self, topic: Topic, reading: Reading, types: T.StructType) -> None:
        self.topic = topic
        self.reading = reading
        self.types = types
        self.expected: Frames | None = None
        """The frames to expect next: those of the last batch, if all its messages were alike."""
        self._known: dict[tuple[str, str], Layout] = {}
        self._schemas: dict[str, bytes] = {}
        self._unforeseeable: set[tuple[str, str]] = set()

    def framed(self, messages: DataFrame) -> DataFrame:
        """The messages with their frames, and without their embedded schemas, which are most of the bytes."""
        return frames.named(self._with_schemas(messages).drop("key_schema", "value_schema"), self._optional)

    def as_expected(self, messages: DataFrame) -> DataFrame:
        assert self.expected is not None
        return foresight.framed(messages, *map(self._expected, _pair(self.expected)))

    def survey(self, framed: DataFrame) -> Frames:
        groups = framed.groupBy("value_frame", "key_frame", "partition").agg({"offset": "min", "sent_at": "min"})
        found = groups.select("min(sent_at)", "partition", "min(offset)", "value_frame", "key_frame").collect()
        found = [row for row in found if row["value_frame"] != frames.HEARTBEAT]
        if len({partition for _, partition, *_ in found}) == 1:
            found.sort(key=lambda row: row[2])
        else:
            found.sort()
        survey = Frames()
        for _, partition, offset, value, key in found:
            sides = ("value", value, survey.values, survey.firsts), ("key", key, survey.keys, survey.key_firsts)
            for side, frame, by_frame, firsts in sides:
                first = firsts.setdefault(frame, {})
                first[partition] = min(offset, first.get(partition, offset))
                if len(by_frame) >= _MOST_FRAMES:
                    message = f"One batch of {self.topic.name} has more than {_MOST_FRAMES} schemas or sets of fields."
                    raise Fault("TOO_MANY_SCHEMAS", message, "A topic should hold one table, spelled as in `schema`.")
                by_frame[frame] = self.layout(side, frame, partition, offset)
        return replace(survey, has_unkeyed=survey.keys.pop(frames.NONE, None) is not None)

    def expect(self, survey: Frames, *, has_missed: bool = False) -> None:
        """Expect the next batch to have these frames, if there is just one pair and it has a cheap test.

        `has_missed` says that the last expectation failed. If the frames are the same even so, their test does not work
        for this topic, and they are not expected again.
        """
        values = {frame: layout for frame, layout in survey.values.items() if frame != frames.NONE}
        last, self.expected = self.expected, None
        if len(values) != 1 or len(survey.keys) + survey.has_unkeyed != 1:
            return
        pair = _pair(found := replace(survey, values=values, is_expected=True))
        if has_missed and last and _pair(last) == pair:
            self._unforeseeable.add(pair)
        is_sound = not any(layout.fault for layout in values.values()) and all(
            self._expected(f).test("x") for f in pair
        )
        self.expected = found if is_sound and pair not in self._unforeseeable else None

    def events(self, framed: DataFrame, survey: Frames, shape: Shape, *, keeps_old_rows: bool = False) -> DataFrame:
        keys = {frame: key_layout for frame in survey.keys if (key_layout := self._key_layout(frame, survey, shape))}
        all_have_keys = keys.keys() == survey.keys.keys() and not survey.has_unkeyed
        parts = [
            Decoding(self._fit(frame, layout, shape), keys, shape, self.reading, all_have_keys, keeps_old_rows).events(
                framed if survey.is_expected else framed.where(framed.value_frame == frame)
            )
            for frame, layout in survey.values.items()
        ]
        return reduce(lambda left, right: left.union(right), parts)

    def outline(self, framed: DataFrame, survey: Frames) -> DataFrame:
        """The messages' metadata, without their rows. The survey must have at least one frame."""
        parts = []
        for frame, layout in survey.values.items():
            if frames.parts_of(frame)[0] in frames.PLAIN:
                layout = replace(layout, fault=None, is_envelope=frame.startswith(frames.ENVELOPE))
            parts.append(About(layout).outline(framed.where(framed.value_frame == frame)))
        return reduce(lambda left, right: left.union(right), parts)

    def layout(self, side: str, frame: str, partition: int = 0, offset: int = 0) -> Layout:
        """The layout of a key or value frame. An embedded schema is read from the message at the given offset."""
        plain, names = frames.parts_of(frame)
        if frame == frames.NONE:
            return Layout()
        if frame == frames.DOCUMENT:
            return layouts.of_documents(self.types, self.reading)
        if plain == frames.BARE and side == "key":
            is_whole = names is not None and self._optional is None
            return Layout(names=tuple(names) if names and is_whole else None)
        if plain in frames.PLAIN:
            if not self.types.fields:
                return Layout(fault='it carries no schema, and the source has none: give schema="id INT, ..."')
            typed = layouts.from_types(self.types, self.reading, names, is_envelope=plain != frames.BARE)
            return replace(typed, source=layouts.OF_POSTGRESQL if plain == frames.OF_POSTGRESQL else None)
        if frame == frames.GARBLED:
            return Layout(fault="it is neither JSON in UTF-8 nor Avro with a schema's number")
        if (side, frame) not in self._known:
            self._known[side, frame] = self._carried(side, frame, partition, offset)
        return self._known[side, frame]

    @property
    def _optional(self) -> Sequence[str] | None:
        """The declared fields, where a record may leave some out."""
        return self.types.names if self.reading.format == "json" else None

    def _expected(self, frame: str) -> Expected:
        return Expected(frame, self._schemas.get(frame), self._optional)

    def _with_schemas(self, messages: DataFrame) -> DataFrame:
        has_op = "op" in map(str.lower, self.types.names)
        return frames.framed(messages, has_envelopes=self.reading.format == "debezium", has_op_column=has_op)

    def _carried(self, side: str, frame: str, partition: int, offset: int) -> Layout:
        whole = {"columns": None, "exclude_columns": ()}
        reading = self.reading.model_copy(update=whole) if side == "key" else self.reading
        if frame.startswith(frames.AVRO):
            if reading.schema_registry is None:
                return Layout(fault="it looks like Avro, and the source has no schema_registry")
            schema = avro.fetch(reading.schema_registry, int(frame.removeprefix(frames.AVRO)))
            if schema is None:
                return Layout(fault="the registry has no Avro schema of its number")
            return layouts.from_schema(schema, reading, self.types)
        if (text := _RECENT.get(frame)) is None:
            message = self._with_schemas(self.topic.read({partition: offset}, {partition: offset + 1}))
            if len(_RECENT) >= _MOST_RECENT:
                _RECENT.clear()
            _RECENT[frame] = text = bytes(message.select(f"{side}_schema").collect()[0][0])
        self._schemas[frame] = text
        try:
            return layouts.from_schema(json.loads(text), reading, self.types)
        except (ValueError, RecursionError):
            return Layout(fault="its schema is not valid JSON")

    def _key_layout(self, frame: str, survey: Frames, shape: Shape) -> Layout | None:
        """The layout of a key frame, reduced to the mirror's key. None unless it has all the key's columns."""
        layout, (plain, names) = survey.keys[frame], frames.parts_of(frame)
        if plain == frames.BARE or (frame.startswith(frames.JSON) and layout.fault):
            spelled = {name.lower(): name for name in names or ()}
            present = [name for name in shape.key if layout.names is None or name.lower() in spelled]
            fields = {spelled.get(name.lower(), name): self._key_codec(name, survey, shape) for name in present}
            layout = Layout(fields, names=layout.names)
        fields = {name: codec for name, codec in layout.fields.items() if shape.is_key(name)}
        return replace(layout, fields=fields) if shape.key and len(fields) == len(shape.key) else None

    def _key_codec(self, name: str, survey: Frames, shape: Shape) -> Codec:
        """The codec of a key column with no schema: that of the same column in a value, or else by its type."""
        for layout in [*reversed(survey.values.values()), *reversed(self._known.values())]:
            if layout.schema and not layout.avro and (found := layout.find(name)):
                return layout.fields[found]
        return declared.codec_of(shape.schema[name].dataType, self.reading, name, is_key=True)

    def _fit(self, frame: str, layout: Layout, shape: Shape) -> Layout:
        if frame == frames.NONE or layout.fault:
            return layout
        if self.reading.format == "debezium" and not shape.key and not layout.is_envelope:
            return Layout(fault=_FLAT_AND_KEYLESS)
        if layout.schema or layout.is_document:
            return layout
        keys = filter(shape.is_key, layout.fields)
        exact = {name: declared.codec_of(layout.fields[name].type, self.reading, name, is_key=True) for name in keys}
        return replace(layout, fields=layout.fields | exact)


def _pair(survey: Frames) -> tuple[str, str]:
    return next(iter(survey.keys), frames.NONE), next(iter(survey.values))
