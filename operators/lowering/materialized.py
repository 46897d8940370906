"""WITH c AS [NOT] MATERIALIZED (...)  ->  WITH c AS (...)

The words steer an optimiser, and change no result.
"""

from __future__ import annotations

from sqlglot import exp


def materialized(root: exp.Expr) -> bool:
    found = [cte for cte in root.find_all(exp.CTE) if cte.args.get("materialized") is not None]
    for cte in found:
        cte.set("materialized", None)
    return bool(found)
