"""SQL from an argument, a file or standard input."""

from __future__ import annotations

import sys
from pathlib import Path

import typer

from streamer.text_files import read_lines


def read_sql(text: str | None, file: Path | None) -> str:
    if text is not None and file is not None:
        raise typer.BadParameter("Give the SQL or --file, not both.")
    if text is not None and text != "-":
        return text
    if file is None and text is None and sys.stdin.isatty():
        raise typer.BadParameter("Give the SQL as an argument, with --file, or on standard input.")
    return read_lines(file)
