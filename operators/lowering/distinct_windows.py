"""count(DISTINCT x) OVER w  ->  size(collect_set(x) OVER w)"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import all_of, call
from streamer.operators.lowering.syntax import innermost_first, sql, with_call, with_clauses


def distinct_windows(root: exp.Expr) -> bool:
    found = False
    for distinct in innermost_first(root, exp.Distinct):
        if not isinstance(distinct.parent, exp.Anonymous):
            continue
        window = with_clauses(distinct.parent)
        if not isinstance(window, exp.Window):
            continue
        if (name := functions.name_of(distinct.parent)) != "count":
            raise Untranslatable(f"{name}(DISTINCT ...) OVER has no equivalent in Spark")
        values = with_call(window, call("collect_set", _counted(distinct.expressions)))
        # collect_set can keep two NaNs apart, and two strings that a collation calls equal.
        window.replace(sql("CAST(size(array_distinct(xs)) AS BIGINT)", xs=values))
        found = True
    return found


def _counted(values: list[exp.Expr]) -> exp.Expr:
    if len(values) == 1:
        return values[0]
    complete = all_of(sql("x IS NOT NULL", x=value) for value in values)
    fields = [exp.Alias(this=value, alias=exp.to_identifier(f"v{n}")) for n, value in enumerate(values)]
    return sql("CASE WHEN complete THEN fields END", complete=complete, fields=call("struct", *fields))
