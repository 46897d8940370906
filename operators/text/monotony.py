"""Whether a query is monotone: inserts into some tables can add rows to its result, but never remove any."""

from __future__ import annotations

from collections.abc import Collection, Set

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.dialect import parse

_NARROWING = {"limit": "LIMIT", "offset": "OFFSET", "qualify": "QUALIFY", "sample": "TABLESAMPLE", "pivots": "PIVOT"}


def why_not_monotone(query: str, tables: Collection[str], aggregates: Set[str] = frozenset()) -> str | None:
    """The part of a query by which a new row of these tables could take a row from its result, if there is one."""
    tree = functions.mark_aggregates(parse(query), aggregates)
    pending, seen = [name.lower() for name in tables], set[str]()
    while pending:
        seen.add(name := pending.pop())
        for table in (table for table in tree.find_all(exp.Table) if table.name.lower() == name and not table.db):
            child: exp.Expr = table
            while not isinstance(child, exp.CTE) and child.parent is not None:
                if why := _own_clause(child) or _obstacle(child.parent, child):
                    return why
                child = child.parent
            if isinstance(child, exp.CTE):
                pending += {child.alias.lower()} - seen
            elif why := _own_clause(child):
                return why
    return None


def _own_clause(node: exp.Expr) -> str | None:
    """The clause or call of this node that makes it non-monotone in its input, if any."""
    if clause := next((clause for key, clause in _NARROWING.items() if node.args.get(key)), None):
        return clause
    if not isinstance(node, exp.Select):
        return None
    for part in node.walk(prune=lambda part: part is not node and isinstance(part, (exp.From, exp.With, exp.Table))):
        is_in_select = part.parent_select is node
        if is_in_select and isinstance(part, exp.Window):
            return "a window function"
        if is_in_select and functions.is_aggregate(part):
            return f"the aggregate {functions.name_of(part).upper()}"
    return None


def _obstacle(parent: exp.Expr, child: exp.Expr) -> str | None:
    """What makes `parent` non-monotone in its direct `child`, if anything."""
    key = child.arg_key
    later = _joins_after(parent, child) if key in ("from_", "joins", "this") else []
    if any(join.side in ("RIGHT", "FULL") for join in later):
        return "an outer join"
    match parent:
        case exp.Join() if parent.side == "FULL" or (parent.side == "LEFT" and parent.kind not in ("SEMI", "ANTI")):
            return "an outer join"
        case exp.Join():
            is_fine = parent.kind != "ANTI" and not (parent.side == "RIGHT" and key == "on")
            return None if is_fine else "an anti join" if parent.kind == "ANTI" else "an outer join"
        case exp.Except():
            return "EXCEPT" if key == "expression" else None
        case exp.Select():
            return None if key in ("from_", "joins", "where") else "a subquery outside FROM and WHERE"
        case exp.In():
            return None if key == "query" else "a subquery as a value"
        case exp.Not():
            return "NOT EXISTS or NOT IN"
        case exp.Where() | exp.And() | exp.Or() | exp.Paren() if isinstance(child, exp.Subquery):
            return "a subquery as a value"
        case exp.Where() | exp.And() | exp.Or() | exp.Paren() | exp.Exists():
            return None
        case exp.From() | exp.Subquery() | exp.Table() | exp.Lateral() | exp.SetOperation() | exp.CTE():
            return None
    return "a subquery as a value"


def _joins_after(parent: exp.Expr, child: exp.Expr) -> list[exp.Join]:
    """The joins that have the child on their left."""
    nested = child.args.get("joins") if isinstance(child, exp.Table) else None
    joins = parent.args.get("joins") or []
    return [*(nested or ()), *(joins[(child.index or 0) + 1 :] if child.arg_key == "joins" else joins)]
