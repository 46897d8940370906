"""The delta of an operator that reads the clock, when the clock moves from t0 to t1:

    Δ f(R, t) = [f(new R, t0) - f(old R, t0)] + [f(new R, t1) - f(new R, t0)]

The first bracket is the operator's own rule. The second is the drift. Where the clock is only compared with
columns, just the rows for which some comparison flips can drift, and literals on those columns find them:

    ts > t - 1 hour    ->    (ts > t1 - 1 hour AND NOT ts > t0 - 1 hour) OR (the same with t0 and t1 swapped)
"""

from __future__ import annotations

from collections.abc import Iterator

from sqlglot import exp

from streamer.operators.conditions import can_fail
from streamer.operators.expressions import any_of, columns_of, sql
from streamer.operators.plan import Guards
from streamer.operators.planner import Planner
from streamer.operators.planner.netting import netted
from streamer.operators.planner.relation import Relation, union
from streamer.operators.rules.dispatch import delta_rule, is_trivial, timed_rule, whole
from streamer.operators.tree import Filter, Generate, Node, Project, Scan, Union
from streamer.operators.tree.clock import as_before, before, has_clock, is_now
from streamer.operators.tree.traversal import expressions_of

_ORDERINGS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
_MIRRORED: dict[type[exp.Expr], type[exp.Expr]] = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.LT: exp.GT, exp.LTE: exp.GTE}
# Functions that stay constant for a while. As long as their value has not changed, nothing needs to be read.
_COARSE = {"date", "date_format", "date_trunc", "day", "dayofweek", "hour", "month", "to_date", "trunc", "year"}


@timed_rule.register
def _(node: Node, planner: Planner) -> Relation:
    change = delta_rule(as_before(node), planner)
    drift = _drift(node).only_if(_moved(node, planner))
    return planner.materialise("drift", netted(union([drift, change] if change else [drift])))


def _drift(node: Node) -> Relation:
    is_narrow = is_trivial(node)
    label = node.label
    if isinstance(node, (Filter, Project, Generate)):
        found = [test for value in expressions_of(node) for test in _comparisons(value)]
        tests = list(dict.fromkeys(test for test in found if test is not None))
        # Taken out of its place, a comparison could meet rows that the rest of the expression keeps from it.
        if None not in found and not can_fail(*(test.this for test in tests)):
            is_narrow = is_narrow or all(_is_stored(test.this, node.input) for test in tests)
            node = node.with_inputs([Filter(node.input, any_of(map(_turns, tests)))])
        elif isinstance(node, Filter):
            node = node.with_inputs([Filter(node.input, _differs(node.condition))])
    rows = union([whole(node).signed(+1), whole(as_before(node)).signed(-1)])
    return rows if is_narrow else rows.rescanning(label)


def _comparisons(value: exp.Expr) -> Iterator[exp.Expr | None]:
    """Each comparison of a row's value with a time, the row's value first. None for any other use of the clock."""
    for part in value.walk(prune=lambda part: isinstance(part, exp.Lambda) or bool(_as_comparisons(part))):
        if found := _as_comparisons(part):
            yield from found
        elif is_now(part) or (isinstance(part, exp.Lambda) and has_clock(part)):
            yield None


def _as_comparisons(value: exp.Expr) -> list[exp.Expr]:
    tests = [value]
    if isinstance(value, exp.Between):
        tests = [
            exp.GTE(this=value.this, expression=value.args["low"]),
            exp.LTE(this=value.this, expression=value.args["high"]),
        ]
    elif not isinstance(value, _ORDERINGS):
        return []
    found: list[exp.Expr] = []
    for test in filter(has_clock, tests):
        if has_clock(test.this):
            test = _MIRRORED.get(type(test), type(test))(this=test.expression, expression=test.this)
        if has_clock(test.this) or columns_of(test.expression):
            return []
        found.append(test)
    return found


def _turns(test: exp.Expr) -> exp.Expr:
    """A condition that holds for every row whose comparison flipped. The last arm covers a time that is NULL."""
    new, old = test, before(test)
    unknown = [sql("t IS NULL", t=side.expression) for side in (new, old)]
    crossings = [sql("a AND NOT b", a=a, b=b) for a, b in ((new, old), (old, new))]
    return any_of([*crossings, exp.NEQ(this=unknown[0], expression=unknown[1])])


def _differs(value: exp.Expr) -> exp.Expr:
    return sql("NOT a <=> b", a=value, b=before(value))


def _is_stored(value: exp.Expr, node: Node) -> bool:
    """Whether the value is a table's own column, whose statistics can answer a comparison."""
    if not isinstance(value, exp.Column):
        return False
    if isinstance(node, Project):
        return any(column.name == value.name and _is_stored(item, node.input) for column, item in node.items)
    if isinstance(node, (Filter, Union)):
        return all(_is_stored(value, child) for child in node.inputs)
    return isinstance(node, Scan)


def _moved(node: Node, planner: Planner) -> Guards:
    """A guard that is empty if the operator cannot tell the two times apart, as `current_date` cannot in one day."""
    readings = dict.fromkeys(
        part for value in expressions_of(node) for part in value.walk(prune=_is_reading) if _is_reading(part)
    )
    if any(map(is_now, readings)):
        return None
    moved = any_of(map(_differs, readings))
    return planner.materialise("moved", Relation((), exp.select("1 AS _st_unit")).where(moved)).guards


def _is_reading(value: exp.Expr) -> bool:
    """Whether this is the clock, or a coarser view of it that takes nothing else but literals."""
    if isinstance(value, exp.Cast):
        return _is_reading(value.this)
    if isinstance(value, exp.Anonymous) and value.name in _COARSE:
        others = [argument for argument in value.expressions if not isinstance(argument, exp.Literal)]
        return len(others) == 1 and _is_reading(others[0])
    return is_now(value)
