"""Where in a project something is written, for errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streamer.errors import DefinitionError, StreamerError
from streamer.sql_text import tokens


@dataclass(frozen=True)
class Place:
    file: Path
    line: int = 1

    def __str__(self) -> str:
        return f"{os.path.relpath(self.file)}, line {self.line}"

    def below(self, lines: int) -> Place:
        return Place(self.file, self.line + lines)

    def error(self, message: str, hint: str) -> StreamerError:
        return self.located(DefinitionError("INVALID_PROJECT", message, hint))

    def located(self, error: StreamerError) -> StreamerError:
        return error.reworded(f"{self}: {error.message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except StreamerError as error:
            raise self.located(error) from error


def place_of(error: StreamerError, text: str, start: Place) -> Place:
    """The line of a text that an error is about: where it has the name that the error quotes, or else Spark's line."""
    named = re.search(r"^(\w+) is not an option|`([^`]+)`(?![.`])| at '([^']+)'\.$", error.message)
    word = next(filter(None, named.groups())).lower() if named else None
    line = re.search(r"\(line (\d+), pos|; line (\d+) pos|== SQL \(line (\d+), pos", error.message)
    if line and (error.code == "PARSE_SYNTAX_ERROR" or not word):
        return start.below(min(int(next(filter(None, line.groups()))) - 1, text.count("\n")))
    token = next((token for token in tokens(text) if token.text.strip("`").lower() == word), None)
    return start.below(text.count("\n", 0, token.start)) if token else start
