"""The records of a CSV or JSON Lines file, as people save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from streamer.errors import SourceError

_DELIMITERS = ",;\t|"
_SAMPLED_CHARACTERS = 100_000
# A stray first line does not make it CSV.
_JSON = re.compile(r'\s*(?:\[\s*[]{]|(?:.*\n)?\s*\{\s*["}])')
_BLANKS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Records:
    """Each record has its line. In a CSV file, every value is text."""

    columns: list[str]
    rows: list[tuple[int, dict[str, Any]]]
    delimiter: str | None = None


def unreadable(name: str, problem: str, hint: str) -> SourceError:
    return SourceError("FILE_UNREADABLE", f"In {name}, {problem}.", f"{hint} Nothing was sent.")


def read_records(text: str, name: str) -> Records:
    found = _json_lines(text, name) if _JSON.match(text) else _separated(text, name)
    if not found.columns:
        raise unreadable(name, "there are no records", "Give a CSV file with a header, or a JSON object on each line.")
    return found


def delimiter_of(text: str) -> str:
    """The one that splits the most rows into the same number of fields."""

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            rows = csv.reader(io.StringIO(text[:_SAMPLED_CHARACTERS], newline=""), delimiter=delimiter)
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0, 0
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(_DELIMITERS, key=fit)


def _separated(text: str, name: str) -> Records:
    # Excel's own way of naming the delimiter.
    said = re.match(r'"?sep=(.)"?(?=\r|\n)', text)
    text, delimiter = (text[said.end() :], said[1]) if said else (text, delimiter_of(text))
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise unreadable(name, f"line {reader.line_num} is not CSV: {error}", "Check its quotes.") from None
    used = {place for _, row in lines for place, cell in enumerate(row) if cell.strip()}
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in lines]
    # A title, or a note, fills fewer cells than the header does.
    usual = max(Counter(filled).items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))[0]
    start = next((n for n, count in enumerate(filled) if count >= min(len(used), max(2, usual))), len(lines))
    header = {
        place: cell.strip() for _, row in lines[start : start + 1] for place, cell in enumerate(row) if cell.strip()
    }
    for column, count in Counter(column.lower() for column in header.values()).items():
        if count > 1:
            raise unreadable(name, f"the header has {count} columns named {column}", "Rename them.")
    rows = []
    for line, row in lines[start + 1 :]:
        if row == lines[start][1]:
            continue
        if any(cell.strip() and place not in header for place, cell in enumerate(row)) or len(row) <= max(header):
            problem = f"line {line} has {len(row)} fields, and the header on line {lines[start][0]} names {len(header)}"
            raise unreadable(name, problem, "Give every column a name, and quote a value that holds the delimiter.")
        rows.append((line, {column: row[place] for place, column in header.items()}))
    return Records(list(header.values()), rows, delimiter)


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
