"""The fast path for a batch that should have the last one's frames. Testing is far cheaper than finding them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from streamer.cdc.messages import frames
from streamer.sql_text import literal

OTHER = "other"
"""The frame of a key or a value that is not as expected."""

_START = r"\A"
_TEXT = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_FLAT = rf'[^"{{}}\[\]]++|{_TEXT}'
_NESTED = rf"[{{\[](?:{_FLAT}|[{{\[](?:{_FLAT})*+[}}\]])*+[}}\]]"
_VALUE = rf'(?:[^",{{}}\[\]]++|{_TEXT}|{_NESTED})'


@dataclass(frozen=True)
class Expected:
    """A frame that messages are expected to have, with a cheap SQL test for it.

    `schema` is the exact text of a JSON frame's schema. `declared` is given for records that may leave fields out.
    """

    frame: str
    schema: bytes | None = None
    declared: Sequence[str] | None = None

    def test(self, side: str) -> str | None:
        """SQL that is true of nearly all the frame's messages, and of no others. None if there is no cheap test."""
        text, (plain, names) = f"CAST({side} AS STRING)", frames.parts_of(self.frame)
        if plain == frames.NONE:
            return f"{side} IS NULL"
        if plain.startswith(frames.AVRO):
            return f"substring({side}, 1, 5) = X'00{int(plain.removeprefix(frames.AVRO)):08x}'"
        if self.schema is not None:
            starts = f"startswith({text}, CAST(X'{self._opening.hex()}7B' AS STRING))"
            return f"{starts} AND endswith({text}, '}}') AND is_valid_utf8(CAST({self.body(side)} AS STRING))"
        if self.declared is not None and (plain, names) == (frames.BARE, None):
            listed = "|".join(verbatim(json.dumps(name, ensure_ascii=False)) for name in self.declared)
            odd = literal(rf'\A(?:null\z|\x00)|"(?:payload|ts_ms)"|(?="[^"])(?!{listed})(?iu:{listed})\s*:|\\u')
            return f"is_valid_utf8({text}) AND NOT {text} RLIKE {odd}"
        if names is None:
            return None
        row = r"\{" + ",".join(verbatim(json.dumps(name, ensure_ascii=False) + ":") + _VALUE for name in names) + r"\}"
        envelope = rf'\{{"before":(?:null,"after":{row}|{row},"after":(?:null|{row})),"source":'
        envelope += r'\{"version":"[^"]*+","connector":"postgresql"' * (plain == frames.OF_POSTGRESQL)
        pattern = rf"{row}\z" if plain == frames.BARE else envelope
        return f"is_valid_utf8({text}) AND {text} RLIKE {literal(_START + pattern)}"

    def body(self, side: str) -> str:
        skipped = len(self._opening)
        return side if self.schema is None else f"substring({side}, {skipped + 1}, length({side}) - {skipped + 1})"

    @property
    def _opening(self) -> bytes:
        return b'{"schema":' + (self.schema or b"") + b',"payload":'


def framed(messages: DataFrame, key: Expected, value: Expected) -> DataFrame:
    """As `frames.framed`, for messages of one key frame and one value frame, and their tombstones."""
    return messages.selectExpr(
        *frames.KAFKA,
        f"{key.body('key')} AS key",
        f"{value.body('value')} AS value",
        f"IF({key.test('key')}, {literal(key.frame)}, '{OTHER}') AS key_frame",
        f"CASE WHEN value IS NULL THEN '{frames.NONE}' WHEN {value.test('value')} THEN {literal(value.frame)} "
        f"ELSE '{OTHER}' END AS value_frame",
    )


def verbatim(text: str) -> str:
    """A pattern of Java's that matches just this text."""
    return "".join(c if c.isalnum() or not c.isascii() else f"\\{c}" for c in text)
