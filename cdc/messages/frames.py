"""Classifies each message by its encoding and schema, and splits off the schema, without parsing either.

Keys and values each get a *frame*: `none`, `bare` JSON, an `envelope` of bare JSON, `json:HASH` of the schema
that wraps it, `avro:ID`, a `heartbeat`, or `garbled`. Messages of one frame are parsed in one way. `named` then tells
bare JSON apart by its fields, and finds PostgreSQL's envelopes and MongoDB's `document`.

No expression of `framed` takes a lambda, which Spark would interpret row by row. Together they come close to the
longest method that the JVM compiles, so none is repeated.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from pyspark.sql import DataFrame

from streamer.sql_text import literal

NONE, BARE, ENVELOPE, GARBLED, JSON, AVRO = "none", "bare", "envelope", "garbled", "json:", "avro:"
HEARTBEAT, DOCUMENT, OF_POSTGRESQL = "heartbeat", "document", "envelope of PostgreSQL"
PLAIN = (BARE, ENVELOPE, OF_POSTGRESQL)
KAFKA = (
    "partition",
    "offset",
    "unix_millis(timestamp) AS sent_at",
    "coalesce(array_contains(headers.key, '__debezium.newkey'), FALSE) AS is_rekeyed",
    "crc32(get(headers.value, CAST(array_position(headers.key, '__debezium.context.runId') AS INT) - 1)) AS run",
)

_OPENING, _PAYLOAD = b'{"schema":{', ',"payload":'
_HEARTBEAT = r"""r'^\s*\{\s*"ts_ms"\s*:\s*\d+\s*\}\s*$'"""


def framed(messages: DataFrame, *, has_envelopes: bool, has_op_column: bool = False) -> DataFrame:
    """Each message with `key`, `value`, and `key_frame`, `key_schema`, `value_frame` and `value_schema`."""
    rows = messages.selectExpr(*KAFKA, "key", "value")
    parts = ["contains(value, '\"before\"')", "contains(value, '\"after\"')"]
    images = " AND ".join(parts) if has_op_column else " OR ".join([*parts, "contains(value, '\"source\"')"])
    is_envelope = f"contains(value, '\"op\"') AND ({images})" if has_envelopes else "FALSE"
    is_heartbeat = f"length(value) < 40 AND CAST(value AS STRING) RLIKE {_HEARTBEAT}"
    plain = f"CASE WHEN {is_envelope} THEN '{ENVELOPE}' WHEN {is_heartbeat} THEN '{HEARTBEAT}' ELSE '{BARE}' END"
    return _split(_split(rows, "key", f"'{BARE}'"), "value", plain)


def named(rows: DataFrame, declared: Sequence[str] | None) -> DataFrame:
    """Append the row's field names to each frame of bare JSON. Given `declared`, only names in another letter case."""

    def names(text: str) -> str:
        found = f"json_object_keys({text})"
        if declared is None:
            return f"to_json({found})"
        spellings = ", ".join(f"{literal(name.lower())}, {literal(name)}" for name in declared) or "'', ''"
        others = f"filter({found}, k -> NOT array_contains({found}, map({spellings})[lower(k)]))"
        return f"nullif(to_json({others}), '[]')"

    key, value = "CAST(key AS STRING)", "CAST(value AS STRING)"
    image = f"coalesce({', '.join(names(f'get_json_object({value}, {side!r})') for side in ('$.after', '$.before'))})"
    envelope_frame = (
        f"CASE get_json_object({value}, '$.source.connector') WHEN 'mongodb' THEN '{DOCUMENT}' "
        f"WHEN 'postgresql' THEN concat_ws('', '{OF_POSTGRESQL}', {image}) ELSE concat_ws('', value_frame, {image}) END"
    )
    return rows.selectExpr(
        "* EXCEPT (key_frame, value_frame)",
        f"IF(key_frame = '{BARE}', concat_ws('', key_frame, {names(key)}), key_frame) AS key_frame",
        f"CASE value_frame WHEN '{BARE}' THEN concat_ws('', value_frame, {names(value)}) "
        f"WHEN '{ENVELOPE}' THEN {envelope_frame} ELSE value_frame END AS value_frame",
    )


def parts_of(frame: str) -> tuple[str, list[str] | None]:
    """Split a frame into its base and the field names that `named` appended, if any."""
    plain, mark, rest = frame.partition("[")
    return plain, json.loads(mark + rest) if mark else None


def _split(rows: DataFrame, side: str, plain: str) -> DataFrame:
    """Add the body, schema and frame of a key or a value. `plain` is the SQL of the frame of text with no schema."""
    text, others = f"CAST({side} AS STRING)", f"* EXCEPT ({side}, cut, wrapper)"
    # Connect writes the schema first and with no blanks, so the payload is found without parsing the schema.
    is_usual = f"substring({side}, 1, 11) = X'{_OPENING.hex()}' AND substring({side}, -1) = X'7D'"
    # A pattern is by far the quickest way to search, but it counts characters. Past ASCII, those are not the bytes.
    rows = rows.selectExpr("*", f"IF({is_usual}, regexp_instr({text}, '{_PAYLOAD}'), 0) AS guess")
    cut = (
        f"CASE WHEN guess = 0 THEN NULL WHEN substring({side}, guess, {len(_PAYLOAD)}) = X'{_PAYLOAD.encode().hex()}' "
        f"THEN guess ELSE octet_length(substring_index({text}, '{_PAYLOAD}', 1)) + 1 END"
    )
    loose = f"try_cast(try_parse_json({text}) AS MAP<STRING, VARIANT>)"
    rows = rows.selectExpr("* EXCEPT (guess)", f"{cut} AS cut")
    rows = rows.selectExpr("*", f"IF(cut IS NULL AND contains({text}, 'payload\"'), {loose}, NULL) AS loose")
    # A variant keeps its fields in the order of their names.
    is_wrapped = "map_keys(loose) = array('payload', 'schema')"
    rows = rows.selectExpr("* EXCEPT (loose)", f"IF({is_wrapped}, loose, NULL) AS wrapper")
    start = f"cut + {len(_PAYLOAD)}"
    body = (
        f"CASE WHEN cut IS NOT NULL THEN substring({side}, {start}, length({side}) - ({start})) "
        f"WHEN wrapper IS NULL THEN {side} ELSE CAST(to_json(wrapper['payload']) AS BINARY) END"
    )
    carried = "CAST(nullif(to_json(wrapper['schema']), 'null') AS BINARY)"
    found = f"IF(cut IS NULL, {carried}, substring({side}, 11, cut - 11))"
    rows = rows.selectExpr(others, f"{body} AS {side}", f"{found} AS {side}_schema")
    frame = (
        f"CASE WHEN {side} IS NULL OR {side} = X'{b'null'.hex()}' THEN '{NONE}' "
        f"WHEN {side}_schema IS NULL AND substring({side}, 1, 1) = X'00' "
        f"THEN concat('{AVRO}', conv(hex(substring({side}, 2, 4)), 16, 10)) "
        f"WHEN NOT is_valid_utf8({text}) THEN '{GARBLED}' "
        f"WHEN {side}_schema IS NULL THEN {plain} ELSE concat('{JSON}', hex(xxhash64({side}_schema))) END"
    )
    return rows.selectExpr("*", f"coalesce({frame}, '{GARBLED}') AS {side}_frame")
