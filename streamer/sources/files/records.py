"""The records of a CSV or JSON Lines file, as people save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from streamer.errors import SourceError, invalid_option

MOST_BYTES = 256 << 20
"""A file is held in memory."""

_DELIMITERS = ",;\t|"
_SAMPLED_CHARACTERS, _SAMPLED_ROWS = 100_000, 1000
# A stray first line does not make it CSV.
_JSON = re.compile(r'\s*(?:\[\s*[]{]|(?:.*\n)?\s*\{\s*["}])')
_FIGURE = re.compile(r"[-+]?\d[-\d.,/: ]*")
_BLANKS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Records:
    """A file's records, each with its line number. In a CSV file, every value is text."""

    columns: list[str]
    rows: list[tuple[int, dict[str, Any]]]
    delimiter: str | None = None
    header_line: int = 1
    ends_line: bool = True
    """Whether it ends with a line break."""


@dataclass(frozen=True)
class Dialect:
    """What the user has said of how a file is written. `names` are those of its columns, if they are known."""

    encoding: str | None = None
    format: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None
    has_header: bool = True
    names: Sequence[str] = ()


def unreadable(name: str, problem: str, hint: str) -> SourceError:
    return SourceError("FILE_UNREADABLE", f"In {name}, {problem}.", hint)


def read_records(data: bytes, name: str, dialect: Dialect) -> Records:
    """A file with no text has no columns."""
    encoding = dialect.encoding or "utf-8"
    hint = "Save it as UTF-8, or give its encoding, such as windows-1252 or utf-16."
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise unreadable(name, f"line {line} is not {encoding}: it has the byte {data[error.start]:#x}", hint) from None
    except LookupError:
        raise invalid_option(f"There is no encoding {encoding}.", "Give one such as windows-1252 or utf-16.") from None
    if (place := text.find("\0")) >= 0:
        raise unreadable(name, f"line {text.count(chr(10), 0, place) + 1} has a NUL, which is no text", hint)
    is_json = dialect.format == "json" if dialect.format else _JSON.match(text)
    return _json_lines(text, name) if is_json else _separated(text, name, dialect)


def _delimiter_of(text: str) -> str:
    """The one that splits the most rows into the same number of fields."""

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            rows = csv.reader(io.StringIO(text[:_SAMPLED_CHARACTERS], newline=""), delimiter=delimiter)
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0, 0
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(_DELIMITERS, key=fit)


def _separated(text: str, name: str, dialect: Dialect) -> Records:
    # Excel's own way of naming the delimiter.
    said = re.match(r'"?sep=(.)"?(?=\r|\n)', text)
    text, delimiter = (text[said.end() :], said[1]) if said else (text, dialect.delimiter or _delimiter_of(text))
    csv.field_size_limit(2**31 - 1)
    if dialect.escape and dialect.quote:
        text = _with_doubled_quotes(text, dialect.quote, dialect.escape)
    comments, ended, lines = (dialect.comment,) if dialect.comment else (), 0, []

    def uncommented() -> Iterator[str]:
        for number, line in enumerate(io.StringIO(text, newline="")):
            yield "" if number == ended and line.startswith(comments) else line

    reader = csv.reader(
        uncommented(),
        delimiter=delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    try:
        for row in reader:
            ended = reader.line_num
            if any(map(str.strip, row)):
                lines.append((ended, row))
    except csv.Error as error:
        raise unreadable(name, f"line {reader.line_num} is not CSV: {error}", "Check its quotes.") from None
    if not lines:
        return Records([], [], delimiter)
    if not dialect.has_header:
        lines.insert(0, (lines[0][0], list(dialect.names or (f"_c{place}" for place in range(len(lines[0][1]))))))
    start = _header_among(lines[:_SAMPLED_ROWS], dialect.names) if dialect.has_header else 0
    header = {place: cell.strip() for place, cell in enumerate(lines[start][1]) if cell.strip()}
    if start and any(_FIGURE.fullmatch(cell) and cell not in dialect.names for cell in header.values()):
        problem = (
            f"line {lines[0][0]} is too short for a header, and line {lines[start][0]} has a number among its names"
        )
        raise unreadable(name, problem, "Take any title away, and quote a value that holds the delimiter.")
    for column, count in Counter(column.lower() for column in header.values()).items():
        if count > 1:
            raise unreadable(name, f"the header has {count} columns named {column}", "Rename them.")
    rows, width = [], max(header) + 1
    for line, row in lines[start + 1 :]:
        if row == lines[start][1] and width > 1:
            continue
        is_usual = len(row) == width == len(header)
        if not is_usual and (len(row) < width or any(c.strip() and place not in header for place, c in enumerate(row))):
            problem = f"line {line} has {len(row)} fields, and the header on line {lines[start][0]} names {len(header)}"
            raise unreadable(name, problem, "Give every column a name, and quote a value that holds the delimiter.")
        rows.append((line, {column: row[place] for place, column in header.items()}))
    return Records(list(header.values()), rows, delimiter, lines[start][0], text.endswith(("\n", "\r")))


def _with_doubled_quotes(text: str, quote: str, escape: str) -> str:
    """An escape counts only within quotes, and only before a quote or itself."""
    mark, other = re.escape(quote), re.escape(escape)

    def doubled(found: re.Match[str]) -> str:
        return re.sub(f"{other}([{mark}{other}])", lambda pair: pair[1] * (1 + (pair[1] == quote)), found[0])

    return re.sub(f"{mark}(?:{other}.|[^{mark}{other}])*{mark}", doubled, text, flags=re.DOTALL)


def _header_among(lines: Sequence[tuple[int, list[str]]], names: Sequence[str]) -> int:
    """Which line is the header. A title or a note above it fills fewer cells than it does."""
    wanted, rows = {name.lower() for name in names}, [row for _, row in lines]
    for number, row in enumerate(rows if wanted else ()):
        if wanted <= {cell.strip().lower() for cell in row}:
            return number
    used = {place for row in rows for place, cell in enumerate(row) if cell.strip()}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = max(Counter(filled).items(), key=lambda pair: (pair[1], pair[0]))[0]
    for number, count in enumerate(filled):
        is_close = count > 1 and number + 1 < len(lines) and lines[number + 1][0] == lines[number][0] + 1
        if count + is_close >= min(len(used), max(2, usual)):
            return number
    return 0


def _json_lines(text: str, name: str) -> Records:
    """An array of objects, or objects that span lines, will do too."""
    decoder, rows, position, line = json.JSONDecoder(parse_float=Decimal), [], 0, 1
    while (start := _BLANKS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise unreadable(name, f"line {line} is not JSON: {error}", "Correct it.") from None
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise unreadable(name, f"line {line} is not a JSON object", "Give an object for each record.")
            rows.append((line, record))
        line += text.count("\n", start, position)
    return Records(list(dict.fromkeys(column for _, record in rows for column in record)), rows)
