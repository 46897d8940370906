"""What every clause is bound in, and the one way back from a clause to a whole query.

Queries hold clauses and clauses hold queries. So that the modules need not import each other in a circle, a clause
binds a nested query through `Context.query`, and `statement` supplies the function behind it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sqlglot import exp

from streamer.operators.binding.binder import Binder
from streamer.operators.binding.correlation import Correlation
from streamer.operators.binding.scope import Bound
from streamer.operators.binding.subqueries import Subqueries


class QueryBinder(Protocol):
    """Binds a whole query: a SELECT, a set operation or VALUES, with its CTEs."""

    def __call__(self, syntax: exp.Expr, context: Context) -> Bound: ...


@dataclass(frozen=True)
class Context:
    """What surrounds a query: the statement's shared state, the CTEs in scope, and the enclosing query, if any."""

    binder: Binder
    subqueries: Subqueries
    bind_query: QueryBinder
    ctes: Mapping[str, Bound] = field(default_factory=dict)
    outer: Correlation | None = None

    def query(self, syntax: exp.Expr) -> Bound:
        """Bind a query in this context."""
        return self.bind_query(syntax, self)
