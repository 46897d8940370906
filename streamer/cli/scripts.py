"""Text from an argument, a file or standard input."""

from __future__ import annotations

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import typer

from streamer.errors import QueryError


def read_sql(text: str | None, file: Path | None) -> str:
    if text is not None and file is not None:
        raise typer.BadParameter("Give the SQL or --file, not both.")
    if text is not None and text != "-":
        return text
    if file is None and text is None and sys.stdin.isatty():
        raise typer.BadParameter("Give the SQL as an argument, with --file, or on standard input.")
    return read_text(file).replace("\r\n", "\n").replace("\r", "\n")


def read_text(file: Path | None, most_bytes: int = 64 << 20) -> str:
    is_file = file is not None and str(file) != "-"
    name = str(file) if is_file else "Standard input"
    try:
        with file.open("rb") if file and is_file else nullcontext(sys.stdin.buffer) as stream:
            data = stream.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise QueryError("FILE_UNREADABLE", f"{name} is larger than {most_bytes >> 20} MB.", "Split it.")
        # This tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte order mark.
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise QueryError("FILE_UNREADABLE", f"{name} cannot be read: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = f"{name} is not UTF-8: line {line} has the byte {error.object[error.start]:#x}."
        raise QueryError("FILE_UNREADABLE", message, "Save it as UTF-8.") from error
