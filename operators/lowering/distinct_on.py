"""SELECT DISTINCT ON (k) ... ORDER BY k, y  ->  the rows with row_number() OVER (PARTITION BY k ORDER BY y) = 1"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.lowering.ranking import keep_first
from streamer.operators.lowering.syntax import innermost_first


def distinct_on(root: exp.Expr) -> bool:
    found = False
    for query in innermost_first(root, exp.Select):
        distinct = query.args.get("distinct")
        if distinct and (on := distinct.args.get("on")):
            query.set("distinct", None)
            keep_first(query, "row_number", 1, on.expressions if isinstance(on, exp.Tuple) else [on])
            found = True
    return found
