"""Text files, however they were saved."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from streamer.errors import QueryError


def read_lines(file: Path | None, most_bytes: int = 64 << 20) -> str:
    """The text, with every line break as a newline. None or `-` reads standard input."""
    return read_text(file, most_bytes).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(file: Path | None, most_bytes: int) -> bytes:
    try:
        with file.open("rb") if file and str(file) != "-" else nullcontext(sys.stdin.buffer) as stream:
            data = stream.read(most_bytes + 1)
    except OSError as error:
        raise QueryError(
            "FILE_UNREADABLE", f"{_name(file)} cannot be read: {error.strerror}.", "Check the path."
        ) from error
    if len(data) > most_bytes:
        raise QueryError("FILE_UNREADABLE", f"{_name(file)} is larger than {most_bytes >> 20} MB.", "Split it.")
    return data


def read_text(file: Path | None, most_bytes: int = 64 << 20) -> str:
    data = read_bytes(file, most_bytes)
    try:
        # This tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte order mark.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = f"{_name(file)} is not UTF-8: line {line} has the byte {error.object[error.start]:#x}."
        raise QueryError("FILE_UNREADABLE", message, "Save it as UTF-8.") from error


def _name(file: Path | None) -> str:
    return "Standard input" if file is None or str(file) == "-" else str(file)
