"""Keeping the rows of a query that rank first, which is what DISTINCT ON and WITH TIES both do.

    SELECT * EXCEPT (key, rank)
    FROM (SELECT *, rank() OVER (ORDER BY key) AS rank FROM (SELECT ..., y AS key FROM ...))
    WHERE rank <= n

The keys are computed in the query's own select list, where aggregates and windows are allowed.
"""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import call
from streamer.operators.lowering.syntax import derived, select, sql


def keep_first(query: exp.Query, function: str, count: int, partition: Sequence[exp.Expr] = ()) -> None:
    """Replace the query by its rows that the window function numbers up to `count`. LIMIT then applies to those."""
    inner = query.copy()
    outer = {clause: inner.args.get(clause) for clause in ("with_", "limit", "offset")}
    terms = list(inner.args["order"].expressions) if inner.args.get("order") else []
    for clause in (*outer, "order"):
        inner.set(clause, None)
    keys = _Keys(inner, f"_{function}_key")
    partition = [keys.column(key) for key in partition]
    for term in terms:
        term.set("this", keys.column(term.this))
    deciding = [term.copy() for term in terms if term.this not in partition]
    order = exp.Order(expressions=deciding or [exp.Ordered(this=partition[0].copy(), nulls_first=True)])
    window = exp.Window(this=call(function), partition_by=partition, order=order, over="OVER")
    rank = f"_{function}"
    ranked = select([exp.Star(), exp.alias_(window, rank)], derived(keys.query, "_keyed"))
    shown = exp.Star(except_=[exp.column(name) for name in (*keys.added.values(), rank)])
    kept = select([shown], derived(ranked, "_ranked"), sql("rank <= n", rank=exp.column(rank), n=count))
    for clause, value in outer.items():
        kept.set(clause, value)
    if terms and (outer["limit"] or outer["offset"]):
        kept.set("order", exp.Order(expressions=terms))
    query.replace(kept)


class _Keys:
    """Gives each sort key a column of its own in the query."""

    def __init__(self, query: exp.Query, stem: str) -> None:
        self._items = list(query.selects)
        self._stem = stem
        self._is_wrapped = not isinstance(query, exp.Select)
        self.query = query if isinstance(query, exp.Select) else select([exp.Star()], derived(query, "_rows"))
        self.added: dict[exp.Expr, str] = {}

    def column(self, key: exp.Expr) -> exp.Expr:
        value = self._meaning(key.unnest())
        if value not in self.added:
            self.added[value] = f"{self._stem}{len(self.added)}"
            self.query.append("expressions", exp.Alias(this=value.copy(), alias=exp.to_identifier(self.added[value])))
        return exp.column(self.added[value])

    def _meaning(self, key: exp.Expr) -> exp.Expr:
        """A number or a bare name means an output first, as in ORDER BY."""
        if isinstance(key, exp.Var):
            raise Untranslatable("ORDER BY ALL cannot be combined with DISTINCT ON or WITH TIES")
        if isinstance(key, exp.Literal) and key.is_int:
            items = self._items[: int(key.name)]
            if not 0 < int(key.name) == len(items) or any(item.is_star for item in items):
                raise Untranslatable(f"the position {key.name} is not that of a select item before any *")
            if self._is_wrapped and not isinstance(items[-1], (exp.Alias, exp.Column)):
                raise Untranslatable(f"the select item at position {key.name} needs a name for WITH TIES")
            return exp.column(items[-1].alias_or_name, quoted=True) if self._is_wrapped else items[-1].unalias()
        if isinstance(key, exp.Column) and not key.table and not self._is_wrapped:
            for item in self._items:
                if isinstance(item, (exp.Alias, exp.Column)) and item.alias_or_name.lower() == key.name.lower():
                    return item.unalias()
        return key
