"""A topic's frames, and the layouts that they turn out to have."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from cdc.faults import Fault
from cdc.kafka.broker import Offsets
from cdc.kafka.topics import Topic
from cdc.messages import avro, declared, frames, layouts
from cdc.messages.events import Decoding, Shape
from cdc.messages.layouts import Layout
from cdc.messages.reading import Reading

_MOST_FRAMES = 200
_FLAT_AND_KEYLESS = (
    "it is a flattened record with no key, so an update could not find its row: "
    "add the source again with key=, or with add_json_source to append every record"
)


@dataclass(frozen=True)
class Frames:
    """The frames of some messages, in the order in which they first come."""

    values: dict[str, Layout]
    keys: dict[str, Layout]
    firsts: dict[str, Offsets]
    """Where each value frame first comes."""
    key_names: tuple[str, ...] | None
    """The fields of the messages' keys. None if there are keys, and they name none."""
    has_unkeyed: bool = False
    """Whether some message has no key."""


class Decoder:
    """`types` are the columns that the user has declared."""

    def __init__(self, topic: Topic, reading: Reading, types: T.StructType) -> None:
        self.topic = topic
        self.reading = reading
        self.types = types
        self._known: dict[str, Layout] = {}

    def framed(self, messages: DataFrame) -> DataFrame:
        """Without the schemas, which are most of the bytes."""
        return self._with_schemas(messages).drop("key_schema", "value_schema")

    def survey(self, framed: DataFrame) -> Frames:
        groups = framed.groupBy("value_frame", "key_frame", "partition").agg({"offset": "min", "sent_at": "min"})
        found = groups.select("min(sent_at)", "partition", "min(offset)", "value_frame", "key_frame").collect()
        found = [row for row in found if row["value_frame"] != frames.HEARTBEAT]
        if len({partition for _, partition, *_ in found}) == 1:
            found.sort(key=lambda row: row[2])
        else:
            found.sort()
        values, keys = dict[str, Layout](), dict[str, Layout]()
        firsts: dict[str, Offsets] = {}
        for _, partition, offset, value, key in found:
            first = firsts.setdefault(value, {})
            first[partition] = min(offset, first.get(partition, offset))
            values[value] = self._layout("value", value, partition, offset, len(values))
            keys[key] = self._layout("key", key, partition, offset, len(keys))
        has_unkeyed = keys.pop(frames.NONE, None) is not None
        return Frames(values, keys, firsts, self._key_names(keys), has_unkeyed)

    def events(self, framed: DataFrame, survey: Frames, shape: Shape, fills: Mapping[str, str]) -> DataFrame:
        """`fills` has the SQL of a column's value in the messages that are older than the column."""
        keys = {frame: own for frame in survey.keys if (own := self._key_layout(frame, survey, shape))}
        all_have_keys = keys.keys() == survey.keys.keys() and not survey.has_unkeyed
        parts = [
            Decoding(
                frame,
                _fit(frame, layout, shape, self.reading),
                keys,
                shape,
                self.reading,
                fills,
                all_have_keys=all_have_keys,
            ).events(framed.where(framed.value_frame == frame))
            for frame, layout in survey.values.items()
        ]
        return reduce(lambda left, right: left.union(right), parts)

    def _with_schemas(self, messages: DataFrame) -> DataFrame:
        has_op = "op" in map(str.lower, self.types.names)
        return frames.framed(messages, has_envelopes=self.reading.format == "debezium", has_op_column=has_op)

    def _layout(self, side: str, frame: str, partition: int, offset: int, count: int) -> Layout:
        if frame == frames.NONE:
            return Layout()
        if frame in (frames.BARE, frames.ENVELOPE):
            if not self.types.fields:
                return Layout(fault='it carries no schema, and the source has none: give schema="id INT, ..."')
            return layouts.from_types(self.types, self.reading, is_envelope=frame == frames.ENVELOPE)
        if frame == frames.GARBLED:
            return Layout(fault="it is neither JSON in UTF-8 nor Avro with a schema's number")
        if frame not in self._known:
            if count >= _MOST_FRAMES:
                message = f"One batch of {self.topic.name} has more than {_MOST_FRAMES} schemas."
                raise Fault("TOO_MANY_SCHEMAS", message, "A topic should hold one table.")
            self._known[frame] = self._carried(side, frame, partition, offset)
        return self._known[frame]

    def _carried(self, side: str, frame: str, partition: int, offset: int) -> Layout:
        if frame.startswith(frames.AVRO):
            if self.reading.schema_registry is None:
                return Layout(fault="it looks like Avro, and the source has no schema_registry")
            schema = avro.fetch(self.reading.schema_registry, int(frame.removeprefix(frames.AVRO)))
            if schema is None:
                return Layout(fault="the registry has no Avro schema of its number")
            return layouts.from_schema(schema, self.reading, self.types)
        message = self._with_schemas(self.topic.read({partition: offset}, {partition: offset + 1}))
        try:
            found = json.loads(message.select(f"{side}_schema").collect()[0][0])
        except (ValueError, RecursionError):
            return Layout(fault="its schema is not valid JSON")
        return layouts.from_schema(found, self.reading, self.types)

    def _key_names(self, keys: Mapping[str, Layout]) -> tuple[str, ...] | None:
        if not keys or self.reading.key is not None or self.reading.format == "json":
            return self.reading.key or ()
        for layout in keys.values():
            if layout.schema:
                return tuple(part["field"] for part in layout.schema["fields"])
        return None

    def bare_key_names(self, framed: DataFrame) -> tuple[str, ...] | None:
        """The fields of the first key that is a JSON object with no schema."""
        for (key,) in (
            framed.where(f"key_frame = '{frames.BARE}' AND value_frame NOT IN {(frames.NONE, frames.HEARTBEAT)}")
            .select("key")
            .take(1)
        ):
            with suppress(ValueError, AttributeError):
                return tuple(json.loads(key).keys()) or None
        return None

    def _key_layout(self, frame: str, survey: Frames, shape: Shape) -> Layout | None:
        """None unless the keys of this frame have the whole key."""
        layout, wanted = survey.keys[frame], {name.lower() for name in shape.key}
        if frame == frames.BARE or (frame.startswith(frames.JSON) and layout.fault):
            # A key travels as its columns do in the value.
            carried = [own for own in [*self._known.values(), *survey.values.values()] if own.schema and not own.avro]
            fields = {name: declared.codec_of(shape.schema[name].dataType, self.reading) for name in shape.key}
            layout = Layout(fields | {name: c for own in carried for name, c in own.fields.items() if name in fields})
        fields = {name: codec for name, codec in layout.fields.items() if name.lower() in wanted}
        return replace(layout, fields=fields) if wanted and len(fields) == len(wanted) else None


def _fit(frame: str, layout: Layout, shape: Shape, reading: Reading) -> Layout:
    if frame == frames.NONE or layout.fault:
        return layout
    if reading.format == "debezium" and not shape.key and not layout.is_envelope:
        return Layout(fault=_FLAT_AND_KEYLESS)
    missing: Sequence[str] = [name for name in shape.key if name.lower() not in map(str.lower, layout.fields)]
    if missing:
        return Layout(fault=f"it lacks {', '.join(missing)}, of the key")
    return layout
