"""Any other dialect that sqlglot knows, in sqlglot's own translation.

What sqlglot would silently lose is lowered or refused first. It spells out the order of NULLs itself.
"""

from __future__ import annotations

from typing import ClassVar

from sqlglot import Dialect, exp, transforms
from sqlglot.dialects import DIALECT_MODULE_NAMES
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.generators.spark import SparkGenerator

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import call
from streamer.operators.lowering.distinct_on import distinct_on
from streamer.operators.lowering.fetch_first import fetch_first
from streamer.operators.lowering.integer_division import integer_division
from streamer.operators.lowering.ordered_aggregates import sorted_values
from streamer.operators.lowering.reading import FieldsOf, parse_query
from streamer.operators.lowering.syntax import innermost_first, sql, with_call, with_clauses


class _Generator(SparkGenerator):
    """Leaves QUALIFY and nested WITH in place, since Spark has them."""

    EXPRESSIONS_WITHOUT_NESTED_CTES: ClassVar = set()
    TRANSFORMS: ClassVar = {
        **SparkGenerator.TRANSFORMS,
        exp.Select: transforms.preprocess([transforms.unnest_to_explode, transforms.any_to_exists]),
    }


def transpile(query: str, name: str, fields_of: FieldsOf) -> str:
    if name not in DIALECT_MODULE_NAMES:
        raise Untranslatable(f"{name!r} is not a dialect: choose one of {', '.join(sorted(DIALECT_MODULE_NAMES))}")
    dialect = Dialect.get_or_raise(name)
    root = exp.Paren(this=parse_query(query, dialect, name))
    _refuse_loose_commas(root)
    _refuse_limit_options(root)
    integer_division(root, dialect, fields_of)
    _array_aggregates(root)
    _memberships(root)
    distinct_on(root)
    fetch_first(root)
    try:
        return _Generator(dialect=Spark(), unsupported_level=ErrorLevel.RAISE, comments=False).generate(root.this)
    except SqlglotError as error:
        raise Untranslatable(f"the {name} query has no faithful translation: {error}") from error


def _refuse_loose_commas(root: exp.Expr) -> None:
    """Spark joins strictly from left to right. In a dialect that does too, the parser reads a comma as CROSS JOIN."""
    for query in root.find_all(exp.Select):
        after_comma = False
        for join in query.args.get("joins") or []:
            if after_comma and (join.side in ("RIGHT", "FULL") or join.method or join.args.get("using")):
                raise Untranslatable("a RIGHT, FULL, NATURAL or USING join after a comma needs parentheses")
            after_comma |= not any(value for key, value in join.args.items() if key != "this")


def _refuse_limit_options(root: exp.Expr) -> None:
    for limit in root.find_all(exp.Limit):
        options = limit.args.get("limit_options")
        if options and (options.args.get("percent") or options.args.get("with_ties")):
            raise Untranslatable("TOP or LIMIT with PERCENT or WITH TIES has no faithful translation")


def _memberships(root: exp.Expr) -> None:
    """As a value, Spark's IN (subquery) is FALSE where SQL's is NULL. The lowering of = ANY has all three values."""
    for member in innermost_first(root, exp.In):
        if query := member.args.get("query"):
            member.replace(exp.Paren(this=exp.EQ(this=member.this, expression=exp.Any(this=query))))


def _array_aggregates(root: exp.Expr) -> None:
    """sqlglot's collect_list would drop the order and the NULLs."""
    for aggregate in innermost_first(root, exp.ArrayAgg):
        value, whole = aggregate.this, with_clauses(aggregate)
        if isinstance(value, exp.Limit) or isinstance(whole.parent, (exp.WithinGroup, exp.IgnoreNulls)):
            raise Untranslatable("this form of array_agg() has no faithful translation")
        value, terms = (value.this, value.expressions) if isinstance(value, exp.Order) else (value, [])
        values = sorted_values(whole, value, terms)
        if aggregate.args.get("nulls_excluded"):
            values = sql("filter(xs, _e -> _e IS NOT NULL)", xs=values)
        else:
            values = sql("CASE WHEN n > 0 THEN xs END", n=with_call(whole, call("count", 1)), xs=values)
        whole.replace(values)
