"""The places where a query's text reads the clock, each rewritten to read one given instant.

    WHERE day = current_date  ->  WHERE day = CAST(timestamp_micros(1700000000000000) AS DATE)

This works on tokens, so it also serves a query that the planner cannot parse.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from streamer.operators.errors import Unsupported
from streamer.operators.text.tokens import edited, tokens_of, words_of

_DATE = "CAST({} AS DATE)"
_TIME = "to_time(date_format({}, 'HH:mm:ss.SSSSSS'))"
_CALLS = {
    "curdate": _DATE,
    "current_date": _DATE,
    "current_time": _TIME,
    "current_timestamp": "{}",
    "localtimestamp": "CAST({} AS TIMESTAMP_NTZ)",
    "now": "{}",
    "unix_timestamp": "unix_seconds({})",
}
# Without parentheses, these read the clock only where no column has the name.
_BARE = ("current_date", "current_time", "current_timestamp")
# Spark takes these strings for the day or the instant at which it plans the query.
_STRINGS = {"now": "{}", "today": _DATE, "tomorrow": f"date_add({_DATE}, 1)", "yesterday": f"date_add({_DATE}, -1)"}
_TYPES = ("date", "timestamp", "timestamp_ltz", "timestamp_ntz")
_CONVERSIONS = ("date", "timestamp", "to_date", "to_timestamp", "to_timestamp_ltz", "to_timestamp_ntz")
_OPERAND_ENDS = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.NUMBER, TokenType.STRING, TokenType.IDENTIFIER)


@dataclass(frozen=True)
class _Reading:
    """A run of tokens that reads the clock. `template` is its replacement, or None if it may name a column."""

    first: Token
    last: Token
    template: str | None


def reads_clock(query: str) -> bool:
    """Whether the query's result can change while its tables do not."""
    return any(_readings(query, ()))


def pin_clock(query: str, micros: int, columns: Collection[str] = ()) -> str:
    """The query as of an instant, in microseconds since the epoch. `columns` are the names that its tables have."""
    return _rewritten(query, f"timestamp_micros({micros})", list(_readings(query, columns)))


def with_one_clock(query: str, columns: Collection[str]) -> str:
    """The query with `now()` as its only way to read the clock."""
    readings = list(_readings(query, columns))
    for reading in readings:
        if reading.template is None:
            raise Unsupported(f"{reading.first.text} may name either a column or the clock")
    return _rewritten(query, "now()", readings)


def _rewritten(query: str, instant: str, readings: list[_Reading]) -> str:
    return edited(query, [(r.first, r.last, r.template.format(instant)) for r in readings if r.template])


def _readings(query: str, columns: Collection[str]) -> Iterator[_Reading]:
    tokens = tokens_of(query)
    # The padding lets each token look a few places to either side.
    words = [*words_of(tokens), "", "", "", ""]
    bare = [n for n, word in enumerate(words) if word in _BARE and words[n - 1] != "." and words[n + 1] != "("]
    aliases = {n for n in bare if words[n - 1] == "as" or words[n + 1] == "." or _follows_operand(tokens, n)}
    taken = {name.lower() for name in columns} | {words[n] for n in aliases if words[n - 2] != words[n]}
    for n in bare:
        if n not in aliases:
            yield _Reading(tokens[n], tokens[n], None if words[n] in taken else _CALLS[words[n]])
    for n, token in enumerate(tokens):
        if token.token_type is TokenType.STRING:
            if token.text.strip().lower() in _STRINGS:
                yield from _string_reading(tokens, words, n)
        elif (name := token.text.lower()) in _CALLS and words[n - 1] != "." and words[n + 1] == "(":
            if words[n + 2] == ")":
                yield _Reading(token, tokens[n + 2], _CALLS[name])
            elif name == "current_time" and words[n + 2].isdigit() and words[n + 3] == ")":
                yield _Reading(token, tokens[n + 3], f"CAST({_TIME} AS TIME({words[n + 2]}))")


def _follows_operand(tokens: list[Token], position: int) -> bool:
    return position > 0 and tokens[position - 1].token_type in (*_OPERAND_ENDS, TokenType.VAR, TokenType.END)


def _string_reading(tokens: list[Token], words: list[str], n: int) -> Iterator[_Reading]:
    template = _STRINGS[tokens[n].text.strip().lower()]
    is_cast = words[n + 1] in ("as", "::") and words[n + 2] in _TYPES and (words[n - 1] == "(" or words[n + 1] == "::")
    if words[n - 1] in _TYPES:
        yield _Reading(tokens[n - 1], tokens[n], f"CAST({template} AS {words[n - 1].upper()})")
    elif is_cast or (words[n - 2] in _CONVERSIONS and (words[n - 1], words[n + 1]) == ("(", ")")):
        yield _Reading(tokens[n], tokens[n], template)
