"""Rows on standard output, as a table, JSON or CSV."""

from __future__ import annotations

import base64
import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from enum import Enum
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from rich import box
from rich.table import Table
from rich.text import Text

from streamer.cli import terminal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

TABLE_ROWS = 1000
"""The most rows that a table shows. JSON and CSV have no limit."""

_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d\s.,()-]*$))")


class Format(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"


def show_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], format: Format, null: str = "NULL") -> None:
    if format is Format.table:
        _show_table(columns, list(islice(rows, TABLE_ROWS + 1)), null)
        return
    terminal.end_progress()
    if format is Format.csv:
        write_csv(chain([columns], rows))
        return
    # Two columns may have one name, so the objects are not built as dictionaries.
    sys.stdout.write("[")
    for number, row in enumerate(rows):
        members = (
            f"{json.dumps(name)}: {json.dumps(_jsonable(value))}" for name, value in zip(columns, row, strict=True)
        )
        sys.stdout.write(f"{',' if number else ''}\n  {{{', '.join(members)}}}")
    sys.stdout.write("\n]\n")


def write_csv(rows: Iterable[Sequence[Any]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    sys.stdout.flush()


def _cell(value: Any) -> str | None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if value is None:
        return None
    text = terminal.plain(_text(value))
    return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text


def show_frame(frame: DataFrame, format: Format) -> None:
    show_rows(frame.columns, frame.take(TABLE_ROWS + 1) if format is Format.table else frame.toLocalIterator(), format)


def show_models(models: Sequence[BaseModel], brief: Sequence[str], format: Format, null: str = "NULL") -> None:
    """JSON shows every field of the models. A table and CSV show only those in `brief`."""
    columns = list(type(models[0]).model_fields) if models and format is Format.json else brief
    show_rows(columns, ([getattr(model, column) for column in columns] for model in models), format, null)


def show_all(kind: type[BaseModel], models: Sequence[BaseModel], format: Format) -> None:
    """Show every field. `kind` gives the header even when there are no rows."""
    show_models(models, list(kind.model_fields), format)


def show_one(model: BaseModel, format: Format) -> None:
    show_fields(model) if format is Format.table else show_all(type(model), [model], format)


def show_fields(model: BaseModel) -> None:
    """One model, a field to a line."""
    fields = [(name, value) for name, value in model if value not in (None, [])]
    _show_table(["field", "value"], fields)


def _show_table(columns: Sequence[str], rows: Sequence[Sequence[Any]], null: str = "NULL") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in columns:
        table.add_column(Text(terminal.plain(name)), overflow="fold")
    for row in rows[:TABLE_ROWS]:
        table.add_row(*(Text(null, "dim") if value is None else Text(terminal.plain(_text(value))) for value in row))
    terminal.end_progress()
    # In a pipe there is no width to fit, and a value that is folded cannot be searched for.
    if not terminal.out.is_terminal:
        terminal.out.width = 10_000
    terminal.out.print(table)
    if len(rows) > TABLE_ROWS:
        terminal.note(f"Only the first {TABLE_ROWS} rows are shown. --format csv and --format json give them all.")


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds" if value.tzinfo else "auto")
    plain = _jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _jsonable(value: Any) -> Any:
    """A decimal becomes a string, which keeps all its digits, and so does a NaN or an infinity."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "asDict"):
        value = value.asDict()
    if isinstance(value, dict):
        return {_text(key): _jsonable(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_jsonable(part) for part in value]
    if isinstance(value, (bytes, bytearray)):
        return base64.b64encode(value).decode()
    if isinstance(value, date):
        return value.isoformat()
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
