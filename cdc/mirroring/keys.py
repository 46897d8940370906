"""A mirror's key, from those of its messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pyspark.sql import types as T

from streamer.cdc.faults import NEW_SNAPSHOT, Fault
from streamer.cdc.kafka.broker import Offsets
from streamer.cdc.messages.decoder import Frames
from streamer.cdc.messages.reading import Reading


def key_of(survey: Frames, reading: Reading, topic: str) -> tuple[str, ...]:
    """The key that the user stated, or else that of the first messages."""
    if reading.key is not None or reading.format == "json" or not survey.keys:
        return reading.key or ()
    if names := next((layout.names for layout in survey.keys.values() if layout.names), None):
        return names
    raise Fault("KEY_NEEDED", f"The keys of {topic} do not name their columns.", 'Give key=["id"].')


def only_in_keys(survey: Frames, declared: T.StructType) -> dict[str, T.DataType]:
    """The fields that keys have and rows lack, such as the name of a shard."""
    rows = [layout.names for layout in survey.values.values() if layout.names and not layout.fault]
    in_rows, given = _lowered(name for names in rows for name in names), {o.name.lower(): o for o in declared.fields}
    found: dict[str, T.DataType] = {}
    for layout in survey.keys.values() if rows else ():
        for name in (name for name in layout.names or () if name.lower() not in in_rows):
            stated = given[name.lower()].dataType if name.lower() in given else T.StringType()
            found[name] = layout.fields[name].type if name in layout.fields else stated
    return found


def first_other(survey: Frames, key: Sequence[str], reading: Reading, topic: str) -> tuple[Offsets, Fault] | None:
    """The first offsets at which the messages' key disagrees with the mirror's, and the fault to raise there."""
    apart = _lowered(only_in_keys(survey, T.StructType()))
    for frame, layout in survey.keys.items() if reading.format == "debezium" else ():
        names = _lowered(layout.names or ())
        if names and reading.key is None and names != _lowered(key):
            return survey.key_firsts[frame], changed(topic, key, layout.names or ())
        if key and names > _lowered(key) and names - _lowered(key) <= apart:
            message = (
                f"The keys of {topic} also have {', '.join(sorted(names - _lowered(key)))}, which tells its rows apart."
            )
            return survey.key_firsts[frame], Fault("KEY_NEEDED", message, "Add the source again without key=.")
    return None


def changed(topic: str, old: Sequence[str], new: Sequence[str]) -> Fault:
    was, now = (f"({', '.join(names)})" if names else "none" for names in (old, new))
    return Fault("KEY_CHANGED", f"The key of {topic} was {was}, and is now {now}.", NEW_SNAPSHOT)


def spelled(key: Sequence[str], schema: T.StructType, topic: str) -> tuple[str, ...]:
    """The key's names in the letter case of the mirror's columns."""
    spellings = {name.lower(): name for name in schema.names}
    if missing := [name for name in key if name.lower() not in spellings]:
        message = f"The key of {topic} has {', '.join(missing)}, which the mirror would lack."
        raise Fault("INVALID_OPTION", message, "Keep that column, or give key=.")
    return tuple(spellings[name.lower()] for name in key)


def _lowered(names: Iterable[str]) -> set[str]:
    return set(map(str.lower, names))
