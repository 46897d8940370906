"""A definition's query as Spark SQL, within the limits on its size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyspark.errors import AnalysisException
from pyspark.sql.types import StructType

from streamer.catalog.records import Definition
from streamer.errors import QueryError
from streamer.models.definitions.names import TableName
from streamer.operators.binding.grouping_sets import check_set_count
from streamer.operators.dialect import parse
from streamer.operators.environment import Field
from streamer.operators.errors import TooComplex, Unsupported
from streamer.operators.limits import check_limits
from streamer.operators.lowering import Untranslatable, lower
from streamer.queries.environment import as_source
from streamer.queries.resolution import Preview, without_helpers
from streamer.spark import plans
from streamer.spark.session import WorkSession
from streamer.sql_text import quote


@contextmanager
def refusing_too_complex() -> Iterator[None]:
    try:
        yield
    except TooComplex as error:
        hint = "Split it into several stream tables."
        raise QueryError("TOO_COMPLEX", f"The query is past a limit: {error}.", hint) from error


def refuse_too_complex(query: str) -> None:
    """Spark would take long over such a text, so this comes before Spark sees it."""
    with refusing_too_complex(), suppress(Unsupported):
        check_limits(query)
        check_set_count(parse(query))


def spark_text(work: WorkSession, definition: Definition, preview: Preview | None = None) -> str:
    def columns_of(parts: tuple[str, ...]) -> Sequence[Field] | None:
        if isinstance(coming := preview and preview(TableName.of(parts, definition.namespace)), StructType):
            return as_source("", "", coming).fields
        try:
            return as_source("", "", without_helpers(work.session.table(quote(*parts))).schema).fields
        except AnalysisException:
            return None

    try:
        text = lower(definition.query, definition.dialect, columns_of)
    except Untranslatable as error:
        message = f"The query cannot be put into Spark SQL with its meaning: {error}."
        raise QueryError("UNTRANSLATABLE", message, "Rewrite that part, or write the query in Spark SQL.") from error
    if kind := plans.statement_kind(work.session, text):
        raise QueryError("NOT_A_QUERY", f"The statement is no query: Spark reads it as {kind}.", "Give a SELECT.")
    return text
