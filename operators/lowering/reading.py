"""What the readers of all dialects but Spark's share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from streamer.operators.dialect import text_at
from streamer.operators.environment import Field
from streamer.operators.errors import Untranslatable

FieldsOf = Callable[[tuple[str, ...]], Sequence[Field] | None]
"""The columns of the table or view with these name parts, or None if there is none."""


def parse_query(text: str, dialect: Dialect, name: str) -> exp.Expr:
    try:
        statements = [found for found in dialect.parse(text) if found and not isinstance(found, exp.Semicolon)]
    except SqlglotError as error:
        near = text_at(error)
        raise Untranslatable(f"the query does not parse as {name}" + (f" near {near!r}" if near else "")) from error
    if len(statements) != 1 or not isinstance(statements[0], (exp.Query, exp.Values)):
        raise Untranslatable("the text is not exactly one query")
    return statements[0]
