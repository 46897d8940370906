"""Refuses queries whose meaning depends on a Spark setting or a naming rule that the binder does not model."""

from __future__ import annotations

from collections.abc import Iterable

from sqlglot import exp

from streamer.operators.errors import Unsupported


def check_one_case(syntax: exp.Expr, columns: Iterable[str]) -> None:
    """The binder ignores case. Under `spark.sql.caseSensitive` that is right if no name is spelled in two ways."""
    spellings: dict[str, str] = {}
    for name in [*columns, *(identifier.name for identifier in syntax.find_all(exp.Identifier))]:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise Unsupported(f"names are case-sensitive, and the planner does not tell {other} from {name}")


def check_no_ordinals(syntax: exp.Expr) -> None:
    """Refuse integers in GROUP BY and ORDER BY. For sessions in which Spark reads them as constants, not positions."""
    for clause in syntax.find_all(exp.Group, exp.Order):
        if any(number.is_int for number in clause.find_all(exp.Literal)):
            raise Unsupported("a number in GROUP BY or ORDER BY is not maintained incrementally when ordinals are off")


def refuse_column_named_all(query: exp.Expr, names: Iterable[str]) -> None:
    """Refuse GROUP BY ALL and ORDER BY ALL beside a column named `all`, which Spark prefers to the keyword."""
    group, order = query.args.get("group"), query.args.get("order")
    keys = [term.this.unnest() for term in order.expressions] if order else []
    says_all = (group and group.args.get("all")) or any(isinstance(key, exp.Var) for key in keys)
    if says_all and any(name.lower() == "all" for name in names):
        raise Unsupported("ALL names both a column and the keyword: put the column's name in backticks")
