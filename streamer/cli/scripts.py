"""SQL from an argument, a file or standard input."""

from __future__ import annotations

import json
import sys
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
    is_file = file is not None and str(file) != "-"
    name = str(file) if is_file else "Standard input"
    try:
        data = file.read_bytes() if file and is_file else sys.stdin.buffer.read()
        # This tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte order mark.
        script = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise QueryError("FILE_UNREADABLE", f"{name} cannot be read: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = f"{name} is not UTF-8: line {line} has the byte {error.object[error.start]:#x}."
        raise QueryError("FILE_UNREADABLE", message, "Save it as UTF-8.") from error
    return script.replace("\r\n", "\n").replace("\r", "\n")
