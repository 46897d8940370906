"""The standard's LIMIT.

FETCH FIRST n ROWS ONLY                ->  LIMIT n
OFFSET m FETCH FIRST n ROWS WITH TIES  ->  the rows with rank() <= m + n, and of those OFFSET m
"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.ranking import keep_first
from streamer.operators.lowering.syntax import innermost_first


def fetch_first(root: exp.Expr) -> bool:
    found = [query for query in innermost_first(root, exp.Query) if isinstance(query.args.get("limit"), exp.Fetch)]
    for query in found:
        fetch = query.args["limit"]
        options = fetch.args.get("limit_options") or exp.LimitOptions()
        count = fetch.args.get("count") or exp.Literal.number(1)
        if options.args.get("percent"):
            raise Untranslatable("FETCH FIRST ... PERCENT has no equivalent in Spark")
        if not options.args.get("with_ties") or _number(count) == 0:
            query.set("limit", exp.Limit(expression=count))
            continue
        if not query.args.get("order"):
            raise Untranslatable("WITH TIES needs an ORDER BY")
        offset = query.args.get("offset")
        query.set("limit", None)
        keep_first(query, "rank", _number(count) + (_number(offset.expression) if offset else 0))
    return bool(found)


def _number(count: exp.Expr) -> int:
    count = count.unnest()
    if not (isinstance(count, exp.Literal) and count.is_int):
        raise Untranslatable("WITH TIES needs its counts as plain numbers")
    return int(count.name)
