"""The cases of `tests/dialects/cases.txt`: queries in some dialect, each with the rows that its own engine gives.

A file is a list of blocks, with a blank line between two. Lines that start with `#` are comments.

    table NAME (COLUMNS)    A table in Spark's types, then its rows as JSON arrays. JSON is text in Spark.
    DIALECT NAME OPTIONS    A query, a line `--`, its column names, and its rows. The options are `zone=ZONE`,
                            `no-duckdb` where DuckDB cannot stand in for Spark, and `by-duckdb` where DuckDB
                            runs the original because PostgreSQL lacks the form too.
    refused DIALECT         One line for each query: `WORDS <- QUERY`, with WORDS in the reason.
"""

import json
import re
from dataclasses import dataclass, field
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

from streamer.operators import types
from streamer.operators.environment import Field
from streamer.operators.lowering import lower
from tests.harness.rows import assert_same_rows

PATH = Path(__file__).parents[1] / "dialects" / "cases.txt"
_POSTGRES_TYPES = {
    "STRING": "text",
    "DOUBLE": "float8",
    "TIMESTAMP": "timestamptz",
    "TIMESTAMP_NTZ": "timestamp",
    "JSON": "jsonb",
    "VARIANT": "jsonb",
    "ARRAY<INT>": "int[]",
    "ARRAY<STRING>": "text[]",
}


@dataclass
class SourceTable:
    name: str
    columns: dict
    rows: list

    def spark_query(self):
        def item(value, name, type):
            if type in ("JSON", "VARIANT") and value is not None:
                text = _literal(json.dumps(value))
                return f"parse_json({text}) AS {name}" if type == "VARIANT" else f"{text} AS {name}"
            return f"CAST({_literal(value)} AS {_type(type).sql}) AS {name}"

        rows = (map(item, row, self.columns, self.columns.values()) for row in self.rows)
        return " UNION ALL ".join(f"SELECT {', '.join(row)}" for row in rows)

    def postgres_script(self):
        columns = ", ".join(f"{name} {_POSTGRES_TYPES.get(type, type)}" for name, type in self.columns.items())
        rows = json.dumps([dict(zip(self.columns, row, strict=True)) for row in self.rows])
        return f"""
            CREATE TABLE {self.name} ({columns});
            INSERT INTO {self.name} SELECT * FROM jsonb_populate_recordset(NULL::{self.name}, $rows${rows}$rows$);
        """


@dataclass
class Case:
    dialect: str
    name: str
    query: str
    names: list
    rows: list
    options: dict = field(default_factory=dict)

    @property
    def zone(self):
        return self.options.get("zone", "UTC")

    @property
    def engine(self):
        """What runs the original. The cases in Spark's dialect are written to mean the same in PostgreSQL."""
        if "by-duckdb" in self.options:
            return "duckdb"
        return "postgres" if self.dialect == "spark" else self.dialect

    def lowered(self):
        return lower(self.query, self.dialect, columns_of)

    def check(self, names, rows):
        assert list(names) == self.names
        assert_same_rows(map(_comparable, rows), map(_comparable, self.rows), self.query)


def columns_of(parts):
    table = TABLES.get(".".join(parts).lower())
    return table and [Field(name, _type(type)) for name, type in table.columns.items()]


def _type(text):
    if text.startswith("ARRAY<"):
        return types.array(_type(text[6:-1]))
    if text.startswith("DECIMAL"):
        return types.decimal(*map(int, re.findall(r"\d+", text)))
    return types.STRING if text == "JSON" else types.primitive(text)


def _literal(value):
    if isinstance(value, list):
        return f"array({', '.join(map(_literal, value))})"
    return "NULL" if value is None else "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def _comparable(value):
    """A value from any engine, or from JSON. A timestamp with a zone stays apart from one without."""
    if isinstance(value, (list, tuple)):
        return [_comparable(part) for part in value]
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.+-]+", value):
        value = datetime.fromisoformat(re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0"), value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(timezone.utc)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bool):
        return f"<{value}>"
    return float(value) if isinstance(value, (int, Decimal)) else value


def _load():
    tables, cases, refusals = {}, [], []
    lines = [line for line in PATH.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    for block in filter(str.strip, "\n".join(lines).split("\n\n")):
        header, *body = block.strip().splitlines()
        kind, name, *options = header.split()
        if kind == "table":
            columns = dict(column.split() for column in header.partition("(")[2][:-1].split(", "))
            tables[name] = SourceTable(name, columns, [json.loads(line) for line in body])
        elif kind == "refused":
            refusals += [(name, *line.split(" <- ", 1)) for line in body]
        else:
            end = body.index("--")
            names, *rows = map(json.loads, body[end + 1 :])
            settings = dict(option.partition("=")[::2] for option in options)
            cases.append(Case(kind, name, "\n".join(body[:end]), names, rows, settings))
    return tables, cases, refusals


TABLES, CASES, REFUSALS = _load()
