"""A query in any dialect to Spark SQL with the same meaning, before Spark analyses it.

A dialect's reader gives a tree of Spark's expressions. It may still hold standard forms that Spark lacks, and
each of the `PASSES` removes one of them. A pass changes the tree in place, and says whether it found anything.
"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.dialect import parse, render
from streamer.operators.errors import Unsupported, Untranslatable
from streamer.operators.lowering.distinct_on import distinct_on
from streamer.operators.lowering.distinct_windows import distinct_windows
from streamer.operators.lowering.fetch_first import fetch_first
from streamer.operators.lowering.materialized import materialized
from streamer.operators.lowering.ordered_aggregates import ordered_aggregates
from streamer.operators.lowering.postgres import read_postgres
from streamer.operators.lowering.quantifiers import quantifiers
from streamer.operators.lowering.reading import FieldsOf
from streamer.operators.lowering.transpiling import transpile

__all__ = ["Untranslatable", "forms_in", "lower"]

PASSES = (materialized, ordered_aggregates, distinct_windows, distinct_on, fetch_first, quantifiers)


def lower(query: str, dialect: str, fields_of: FieldsOf) -> str:
    """Spark SQL for the query. Text that is Spark's already comes back as it was written."""
    try:
        if dialect == "postgres":
            return _lowered(read_postgres(query, fields_of))
        return _lowered_text(query if dialect == "spark" else transpile(query, dialect, fields_of))
    except Unsupported as error:
        raise Untranslatable(str(error)) from error
    except RecursionError:
        raise Untranslatable("the query is nested too deeply") from None


def forms_in(query: str, dialect: str) -> list[str]:
    """What `lower` does to a query that it accepts."""
    if dialect != "spark":
        return [f"from_{dialect}"]
    try:
        root = exp.Paren(this=parse(query))
    except (Unsupported, RecursionError):
        return []
    return [lowering.__name__ for lowering in PASSES if lowering(root)]


def _lowered(tree: exp.Expr, unchanged: str | None = None) -> str:
    root = exp.Paren(this=tree)
    found = [lowering(root) for lowering in PASSES]
    return render(root.this) if any(found) or unchanged is None else unchanged


def _lowered_text(text: str) -> str:
    try:
        tree = parse(text)
    except (Unsupported, RecursionError):
        # Spark may know syntax that sqlglot does not, and has its own words for what is wrong.
        return text
    return _lowered(tree, text)
