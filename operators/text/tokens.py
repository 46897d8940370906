"""A query's text as tokens, for the checks and edits that need no syntax tree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from streamer.operators.dialect import Verbatim

_QUOTED = (TokenType.STRING, TokenType.RAW_STRING, TokenType.IDENTIFIER)


def tokens_of(query: str) -> list[Token]:
    """The tokens of the text. None are given for text that cannot be tokenized: Spark will report its error."""
    try:
        return Verbatim().tokenize(query)
    except TokenError:
        return []


def words_of(tokens: Sequence[Token]) -> list[str]:
    """Each token in lower case. What is quoted is empty, so that it passes for no keyword or bracket."""
    return ["" if token.token_type in _QUOTED else token.text.lower() for token in tokens]


def edited(query: str, edits: Iterable[tuple[Token, Token, str]]) -> str:
    """The text with each run of tokens, given by its first and its last, replaced."""
    parts, position = [], 0
    for first, last, text in sorted(edits, key=lambda edit: edit[0].start):
        parts += [query[position : first.start], text]
        position = last.end + 1
    return "".join([*parts, query[position:]])
