"""Large values that an update leaves out with no placeholder, so that NULL may mean either NULL or unchanged.

Debezium has no placeholder for structs and some arrays. If such a column turns NULL in an update with no old row, and
its last value was large enough for PostgreSQL to store out of line, the new value is unknown. The column is then held.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.cdc.faults import NEW_SNAPSHOT, Fault, message_at
from streamer.cdc.messages.placeholders import is_placeholder
from streamer.cdc.messages.shape import FORMER, HELD, Shape, field_of, value_type
from streamer.cdc.mirroring.keyed import History

WHY = "an update has left it out, so it may be NULL now, or large and unchanged. REPLICA IDENTITY FULL prevents that"

# PostgreSQL stores values apart once a row is longer than this, and the longest first.
_ROW_BYTES, _ITEM_BYTES = 2000, 16
_IS_BARE_UPDATE = "op = 'u' AND NOT has_old AND NOT snapshot <=> 'incremental'"


def _sizes(shape: Shape) -> dict[str, str]:
    """The size, as SQL, of each column that can be left out so."""
    found = {}
    for value, field in zip(shape.values, shape.schema.fields, strict=True):
        type = value_type(field.name, field.dataType)
        is_array = isinstance(type, T.ArrayType) and (
            type.elementType == T.ShortType() or not is_placeholder("", type, "")
        )
        if (is_array or isinstance(type, T.StructType)) and not shape.is_key(field.name):
            plain = f"get({value}, 0)" if field.name.startswith(HELD) else value
            size = f"cardinality({plain}) * {_ITEM_BYTES}" if is_array else f"length(to_json({plain}))"
            found[field.name] = f"coalesce({size}, 0)"
    return found


def lost_columns(
    events: DataFrame, past: Callable[[], History], shape: Shape, old_rows: Callable[[], DataFrame], topic: str
) -> list[str]:
    """The visible columns in which an ambiguous NULL replaces a large value. Raises if that is in a change of key."""
    sizes = _sizes(shape)
    blanks = " OR ".join(f"{size} = 0" for size in sizes.values())
    is_suspect = f"(op = 'd' AND is_rekeyed) OR ({_IS_BARE_UPDATE} AND ({blanks}))"
    if not sizes or events.where(is_suspect).isEmpty():
        return []
    history, listed = past(), f"array({', '.join(sizes.values())})"
    lines = history.judged(events).where("counts").selectExpr("*", f"lag({listed}) OVER ({history.order}) AS below")
    taken = old_rows().selectExpr("partition", "offset", f"{listed} AS taken")
    lines = lines.where(is_suspect).join(taken, ["partition", "offset"], "left")
    least, lost = _ROW_BYTES // len(history.progress.fields or shape.values), []
    for number, name in enumerate(sizes):
        is_lost = f"below[{number}] >= {least} AND IF(op = 'd', taken, {listed})[{number}] = 0"
        for op, *place in lines.where(is_lost).select("op", "partition", "offset").orderBy("op", "offset").take(1):
            if op == "d" or name.startswith(FORMER):
                message = f"The event at {message_at(topic, *place)} has no {field_of(name)}, which may be large."
                hint = f"Leave it out with exclude_columns, or set REPLICA IDENTITY FULL. {NEW_SNAPSHOT}"
                raise Fault("VALUE_UNKNOWN", message, hint)
            lost += [] if name.startswith(HELD) else [name]
    return lost


def unknown_where_silent(events: DataFrame, shape: Shape, newly_held: Collection[str] = ()) -> DataFrame:
    """The events, with a held column marked unknown wherever an update may have left it out.

    The `newly_held` columns were decoded before they were held, so their values are not yet wrapped in arrays.
    """
    values, sizes = {}, _sizes(shape)
    for value, name in zip(shape.values, shape.schema.names, strict=True):
        if name.startswith(HELD) and name in sizes:
            held = f"array({value})" if field_of(name) in newly_held else value
            values[value] = f"IF({_IS_BARE_UPDATE} AND get({held}, 0) IS NULL, NULL, {held}) AS {value}"
    return events.selectExpr(*(values.get(name, name) for name in events.columns)) if values else events
