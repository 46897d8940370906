"""Comparing a stored table with a recompute, as multisets.

Everything is compared exactly but floating-point numbers, whose sums depend on the order of their terms.
"""

from __future__ import annotations

from dataclasses import dataclass

from sqlglot import exp

from streamer.operators import types
from streamer.operators.exactness import exact_value
from streamer.operators.expressions import Column, Item, call, cast, each, entries, sql, struct_field
from streamer.operators.plan import Materialise, Plan, tally_of
from streamer.operators.planner.netting import COPIES, counted, repeated
from streamer.operators.planner.relation import Relation, union
from streamer.operators.strategies.strategy import Check
from streamer.operators.types import Kind, Type

TOLERANCE = 1e-9
"""Two doubles are equal if they differ by no more than this times the larger of 1 and their magnitudes."""

_DIFFERENCE = "_st_difference"
_NUMBERS = Column("_st_numbers", types.array(types.DOUBLE))
_RANK = Column("_st_rank", types.INT)


@dataclass(frozen=True)
class Comparison:
    """A plan that compares two relations. `missing` and `extra` name the tallies of absent and surplus rows."""

    plan: Plan
    missing: str
    extra: str


def compare(check: Check) -> Comparison:
    difference = counted(union([check.expected.signed(+1), check.actual.signed(-1)]))
    if check.is_subset:
        difference = difference.where(sql("n < 0", n=COPIES))
    steps = [_tallied(_DIFFERENCE, difference)]
    columns = check.expected.columns
    if any(column.type.contains(Kind.FLOAT) for column in columns) and not check.is_subset:
        steps.append(_tallied("_st_distant", _distant(Relation.materialised(_DIFFERENCE, difference.columns), columns)))
    return Comparison((*check.steps, *steps), tally_of(steps[-1].name, "missing"), tally_of(steps[-1].name, "extra"))


def counting(rows: Relation) -> Materialise:
    """A step that has one row if the relation has any, and else none."""
    found = rows.select([]).first([], 1)
    return Materialise("_st_found", found.query, found.columns, None)


def _tallied(name: str, rows: Relation) -> Materialise:
    tallies = {
        tally_of(name, "missing"): sql("sum(greatest(n, 0))", n=COPIES),
        tally_of(name, "extra"): sql("sum(greatest(-n, 0))", n=COPIES),
    }
    return Materialise(name, rows.query, rows.columns, rows.guards, tallies)


def _distant(difference: Relation, columns: tuple[Column, ...]) -> Relation:
    """The differing rows that float rounding does not explain.

    Rows that are equal apart from their floats are paired in the order of those. Pairs within `TOLERANCE` drop out.
    """
    shapes: list[Item] = [(column.prefixed("shape"), _shape(column.ref, column.type, 0)) for column in columns]
    numbers = call("concat", *(_numbers(c.ref, c.type, 0) for c in columns if c.type.contains(Kind.FLOAT)))
    is_expected = Column("_st_is_expected", types.BOOLEAN)
    rows = repeated(difference, call("abs", COPIES)).select(
        [*shapes, (_NUMBERS, numbers), (is_expected, sql("n > 0", n=COPIES))]
    )
    keys = [column.ref for column, _ in shapes]
    # Rounding first keeps two rows in one order on both sides when their first numbers are all but equal.
    coarse = sql("transform(v, x -> CAST(x AS FLOAT))", v=_NUMBERS)
    order = exp.Order(expressions=[exp.Ordered(this=key, nulls_first=True) for key in (coarse, _NUMBERS.ref)])
    rank = exp.Window(this=call("row_number"), partition_by=[*keys, is_expected.ref], order=order, over="OVER")
    expected, actual = _NUMBERS.prefixed("expected"), _NUMBERS.prefixed("actual")
    pairs = rows.extend((_RANK, rank)).group(
        [*keys, _RANK.ref],
        [
            (expected, sql("max(CASE WHEN e THEN v END)", e=is_expected, v=_NUMBERS)),
            (actual, sql("max(CASE WHEN NOT e THEN v END)", e=is_expected, v=_NUMBERS)),
        ],
    )
    is_close = sql(
        "forall(sequence(1, size(a)), i -> element_at(a, i) <=> element_at(b, i) OR coalesce("
        "abs(element_at(a, i) - element_at(b, i)) / greatest(1, least(abs(element_at(a, i)), abs(element_at(b, i))))"
        " <= tolerance, FALSE))",
        a=expected,
        b=actual,
        tolerance=TOLERANCE,
    )
    apart = pairs.where(
        sql(
            "CASE WHEN a IS NULL OR b IS NULL THEN TRUE ELSE NOT close END",
            a=expected,
            b=actual,
            close=is_close,
        )
    )
    sides = [
        apart.where(sql("v IS NOT NULL", v=side)).select([(COPIES, sql("n", n=sign))])
        for side, sign in ((expected, 1), (actual, -1))
    ]
    return union(sides)


def _shape(value: exp.Expr, type: Type, depth: int) -> exp.Expr:
    """The value with its floats left out."""
    if not type.contains(Kind.FLOAT):
        return exact_value(value, type, depth)
    if type.kind is Kind.MAP:
        return _shape(*entries(value, type), depth)
    if type.kind is Kind.ARRAY:
        element = exp.to_identifier(f"_st_e{depth}")
        return each(value, element, _shape(element, type.element, depth + 1))
    return call(
        "struct", sql("v IS NULL", v=value), *(_shape(struct_field(value, n), part, depth) for n, part in type.parts)
    )


def _numbers(value: exp.Expr, type: Type, depth: int) -> exp.Expr:
    """The value's floats, as an array of doubles that is never NULL nor empty."""
    if type.kind is Kind.FLOAT:
        return call("array", cast(value, types.DOUBLE))
    if type.kind is Kind.MAP:
        return _numbers(*entries(value, type), depth)
    if type.kind is Kind.ARRAY:
        element = exp.to_identifier(f"_st_e{depth}")
        nested = each(value, element, _numbers(element, type.element, depth + 1))
        return sql("concat(zero, coalesce(flatten(v), zero))", v=nested, zero=call("array", cast(0, types.DOUBLE)))
    return call(
        "concat",
        *(_numbers(struct_field(value, n), part, depth) for n, part in type.parts if part.contains(Kind.FLOAT)),
    )
