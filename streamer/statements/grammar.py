"""Streamer's own statements.

CREATE [OR REPLACE] STREAM TABLE [IF NOT EXISTS] name [SCHEDULE '30s'] [OPTIONS (key = value, ...)] AS query
ALTER STREAM TABLE name [SET] [SCHEDULE '30s'] [OPTIONS (key = value, ...)] [AS query]
REFRESH STREAM TABLE name [FULL]
DROP STREAM TABLE [IF EXISTS] name [CASCADE]
SHOW STREAM TABLES
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from streamer.errors import DefinitionError
from streamer.statements.scanner import Token, tokens

_TEXT_OPTIONS = ("schedule", "refresh_mode", "dialect")
_FLAG_OPTIONS = ("initialize", "enable_change_feed")
_USAGE = {line.split()[0]: line for line in (__doc__ or "").splitlines()[2:]}


@dataclass
class Command:
    """`arguments` are those of the API call that the statement stands for."""

    verb: str
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)


def parse_command(text: str) -> Command | None:
    """The statement, or None if it is not one of Streamer's."""
    reader = _Reader(text)
    replaces = reader.take("CREATE OR REPLACE STREAM TABLE")
    if replaces or reader.take("CREATE STREAM TABLE"):
        keeps = reader.take("IF NOT EXISTS")
        if keeps and replaces:
            raise reader.error("OR REPLACE or IF NOT EXISTS, not both")
        command = Command("replace" if replaces else "ensure" if keeps else "create", reader.name())
        command.arguments = reader.definition(_TEXT_OPTIONS + _FLAG_OPTIONS)
        if "query" not in command.arguments:
            raise reader.error("AS and a query")
    elif reader.take("ALTER STREAM TABLE"):
        command = Command("alter", reader.name())
        reader.take("SET")
        command.arguments = reader.definition((*_TEXT_OPTIONS, "enable_change_feed"))
        if not command.arguments:
            raise reader.error("SCHEDULE, OPTIONS or AS")
    elif reader.take("REFRESH STREAM TABLE"):
        command = Command("refresh", reader.name(), {"force_full": reader.take("FULL")})
    elif reader.take("DROP STREAM TABLE"):
        if_exists = reader.take("IF EXISTS")
        command = Command("drop", reader.name(), {"if_exists": if_exists, "cascade": reader.take("CASCADE")})
    elif reader.take("SHOW STREAM TABLES"):
        command = Command("show")
    else:
        return None
    if reader.next is not None:
        raise reader.error("the end of the statement")
    return command


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(tokens(text))
        self._position = 0

    @property
    def next(self) -> Token | None:
        return self._tokens[self._position] if self._position < len(self._tokens) else None

    def take(self, phrase: str) -> bool:
        words = phrase.split()
        is_next = [t.text.upper() for t in self._tokens[self._position : self._position + len(words)]] == words
        self._position += len(words) * is_next
        return is_next

    def name(self) -> str:
        parts = [self._expect("a name", "word").text]
        while self.take("."):
            parts.append(self._expect("a name", "word").text)
        return ".".join(parts)

    def definition(self, known: tuple[str, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while True:
            if self.take("SCHEDULE"):
                self.take("=")
                found["schedule"] = self._value()
            elif self.take("OPTIONS ("):
                found |= self._options(known)
            elif self.take("AS") and self.next:
                found["query"], self._position = self._text[self.next.start :], len(self._tokens)
            else:
                return found

    def error(self, wanted: str) -> DefinitionError:
        found = repr(self.next.text) if self.next else "its end"
        usage = _USAGE.get(self._tokens[0].text.upper(), "")
        return DefinitionError("PARSE_SYNTAX_ERROR", f"The statement needs {wanted} at {found}.", f"Write: {usage}")

    def _options(self, known: tuple[str, ...]) -> dict[str, Any]:
        options: dict[str, Any] = {}
        while not self.take(")"):
            if options and not self.take(","):
                raise self.error("a comma or a closing parenthesis")
            key = self._value().lower()
            if key not in known:
                raise DefinitionError("INVALID_OPTION", f"{key} is not an option here.", f"Use {', '.join(known)}.")
            self.take("=")
            value = self._value()
            if key in _FLAG_OPTIONS and value.lower() not in ("true", "false"):
                raise DefinitionError("INVALID_OPTION", f"{key} cannot be {value!r}.", "Use true or false.")
            options[key] = value.lower() == "true" if key in _FLAG_OPTIONS else value
        return options

    def _value(self) -> str:
        token = self._expect("a value", "word", "string")
        return token.text[1:-1] if token.kind == "string" else token.text

    def _expect(self, wanted: str, *kinds: str) -> Token:
        if (token := self.next) is None or token.kind not in kinds:
            raise self.error(wanted)
        self._position += 1
        return token
