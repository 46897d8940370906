"""What Debezium sends in place of a large value that an update left as it was."""

from __future__ import annotations

import base64
import hashlib
import json
import uuid

from pyspark.sql import types as T

from streamer.sql_text import literal


def is_placeholder(wire: str, type: T.DataType, text: str) -> str | None:
    """SQL for whether a wire value is the placeholder `text`. None for a type that has no placeholder."""
    data = text.encode()
    if type == T.StringType():
        hstore = json.dumps({text: text}, separators=(",", ":"))
        forms = {text, hstore, data.hex(), base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()}
        return f"{wire} IN ({', '.join(map(literal, sorted(forms)))})"
    if type == T.BinaryType():
        return f"{wire} = X'{data.hex()}'"
    if isinstance(type, T.MapType):
        return f"map_contains_key({wire}, {literal(text)})"
    if not isinstance(type, T.ArrayType):
        return None
    if isinstance(type.elementType, T.IntegralType):
        return f"CAST({wire} AS ARRAY<BIGINT>) = array({', '.join(f'{byte}L' for byte in data)})"
    if (test := is_placeholder(f"get({wire}, 0)", type.elementType, text)) is None:
        return None
    if type.elementType == T.StringType():
        named = uuid.UUID(bytes=hashlib.md5(data, usedforsecurity=False).digest(), version=3)
        test += f" OR get({wire}, 0) = '{named}'"
    return f"(size({wire}) = 1 AND ({test}))"
