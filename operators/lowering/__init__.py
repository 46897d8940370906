"""A query in any dialect to Spark SQL with the same meaning, before Spark analyses it.

A dialect's reader gives a tree of Spark's expressions. It may still hold standard forms that Spark lacks, and
each of the `PASSES` removes one of them. A pass changes the tree in place, and says whether it found anything.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlglot import exp

from operators.dialect import parse, render
from operators.environment import Field
from operators.errors import Unsupported
from operators.lowering.distinct_on import distinct_on
from operators.lowering.distinct_windows import distinct_windows
from operators.lowering.errors import Untranslatable
from operators.lowering.fetch_first import fetch_first
from operators.lowering.materialized import materialized
from operators.lowering.ordered_aggregates import ordered_aggregates
from operators.lowering.quantifiers import quantifiers

__all__ = ["Untranslatable", "lower"]

PASSES = (materialized, ordered_aggregates, distinct_windows, distinct_on, fetch_first, quantifiers)


def lower(query: str, dialect: str, columns_of: Callable[[tuple[str, ...]], Sequence[Field] | None]) -> str:
    """Spark SQL for the query. Text that is Spark's already comes back as it was written."""
    if dialect != "spark":
        raise Untranslatable(f"{dialect!r} is not a known dialect")
    try:
        root = exp.Paren(this=parse(query))
    except Unsupported:
        return query
    found = [lowering(root) for lowering in PASSES]
    try:
        return render(root.this) if any(found) else query
    except Unsupported as error:
        raise Untranslatable(str(error)) from error
