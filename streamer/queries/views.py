"""Putting a view's query in the place of its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from streamer.checkpoints.delta.columns import is_padded, type_of
from streamer.operators.errors import Unsupported
from streamer.operators.strategies.layout import HELPER_PREFIX
from streamer.operators.text.tables import ViewColumn, replace_tables, view_relation
from streamer.spark import plans


def opened(
    session: SparkSession,
    view: plans.View,
    schema: StructType,
    settings: Mapping[str, str],
    replacement: Callable[[tuple[str, ...]], str | None],
) -> str | None:
    """The view as a subquery over the replacements of its tables, unless it would then mean something else.

    A view that was made with `*` has the helper columns that its tables had. It loses those that the replacements lack.
    """
    if any(view.settings.get(key, value).lower() != value.lower() for key, value in settings.items()):
        return None
    if any(map(is_padded, schema.fields)):
        return None
    try:
        body = replace_tables(view.text, replacement)
        outputs = [name.lower() for name in plans.analyse_query(session, body).columns]
    except (Unsupported, AnalysisException):
        return None
    named = ((field, name.lower()) for field, name in zip(schema.fields, view.outputs or schema.names, strict=True))
    shown = [(field, name) for field, name in named if name in outputs or not name.startswith(HELPER_PREFIX)]
    if any(outputs.count(name) != 1 for _, name in shown):
        return None
    columns = [ViewColumn(field.name, outputs.index(name), type_of(field.dataType)) for field, name in shown]
    return view_relation(body, len(outputs), columns)
