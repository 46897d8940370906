"""PIVOT is a GROUP BY with filtered aggregates, and UNPIVOT makes one row for each listed column.

t PIVOT (sum(x) FOR q IN (1, 2))  ->  SELECT g, sum(x) FILTER (WHERE q <=> 1), ... FROM t GROUP BY g
t UNPIVOT (v FOR k IN (a, b))     ->  SELECT g, CASE n WHEN 0 THEN 'a' ..., CASE n WHEN 0 THEN a ...
                                      FROM t LATERAL VIEW explode(array(0, 1)) AS n
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.binding.context import Context
from streamer.operators.binding.grouping import Grouping, aggregate_calls, bind_grouping
from streamer.operators.binding.scalars import bind_scalar
from streamer.operators.binding.scope import Bound, Entry, Scope
from streamer.operators.binding.set_operations import widened
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, all_of, any_of, call, cast, columns_of, replace_parts, sql
from streamer.operators.tree import Filter, Generate
from streamer.operators.types import Kind

_FIXED_WIDTH = (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL)


def bind_pivots(source: Bound, pivots: Sequence[exp.Pivot], context: Context) -> Bound:
    """The relation after each PIVOT and UNPIVOT that follows it, under their aliases."""
    for pivot in pivots:
        if len(pivot.fields) != 1 or not isinstance(pivot.fields[0], exp.In) or pivot.args.get("group"):
            raise Unsupported("this form of PIVOT or UNPIVOT is not maintained incrementally")
        source = (_unpivot if pivot.unpivot else _pivot)(source, pivot, context)
        if alias := pivot.args.get("alias"):
            source = source.aliased(alias)
    return source


def _pivot(source: Bound, pivot: exp.Pivot, context: Context) -> Bound:
    binder, listed = context.binder, pivot.fields[0].expressions
    columns = [_column(part, source.scope, context) for part in _parts(pivot.fields[0].this)]
    if any(not column.type.is_plain or column.type.kind is Kind.BINARY for column in columns):
        raise Unsupported("PIVOT on a floating-point, binary or collated column is not maintained incrementally")
    if len({value.unalias() for value in listed}) < len(listed):
        raise Unsupported("PIVOT that lists a value twice is not maintained incrementally")
    measures = [bind_scalar(measure.unalias(), source.scope, context, is_plain=True) for measure in pivot.expressions]
    if any(column.name in binder.widths for column in columns):
        raise Unsupported("PIVOT on a CHAR column is not maintained incrementally: CAST it to STRING")
    typed = binder.items(source.node, [("measure", measure) for measure in measures], row_wise=False)
    # Spark has two plans. With measures of fixed width alone, a cell with no rows is NULL, even for COUNT.
    is_sparse = all(column.type.kind in _FIXED_WIDTH for column, _ in typed)
    cells: list[tuple[str, exp.Expr]] = []
    for value in listed:
        constants = _parts(value.unalias()) if len(columns) > 1 else [value.unalias()]
        if len(constants) != len(columns):
            raise Unsupported("PIVOT on several columns is maintained incrementally only with a list for each value")
        matches = all_of(
            exp.NullSafeEQ(
                this=column.ref, expression=cast(bind_scalar(constant, Scope(), context, is_plain=True), column.type)
            )
            for column, constant in zip(columns, constants, strict=True)
        )
        for written, measure in zip(pivot.expressions, measures, strict=True):
            name = _value_name(value) + (f"_{_measure_name(written)}" if len(measures) > 1 else "")
            cells.append((name, _cell(measure, matches, is_sparse=is_sparse)))
    used = columns_of(*measures, *(column.ref for column in columns))
    keys = [entry for entry in source.scope.visible if entry.column.name not in used]
    grouping = Grouping([key.column.ref for key in keys])
    grouped = bind_grouping(source.node, grouping, [cell for _, cell in cells], context)
    outputs = [*((key.name, key.column.ref) for key in keys), *cells]
    node = binder.project(grouped.node, [(name, grouped.lift(value)) for name, value in outputs])
    tables = [*(key.table for key in keys), *[None] * len(cells)]
    entries = zip(outputs, node.columns, tables, strict=True)
    return Bound(node, Scope(tuple(Entry(name, column, table) for (name, _), column, table in entries)))


def _cell(measure: exp.Expr, matches: exp.Expr, *, is_sparse: bool) -> exp.Expr:
    calls = set(aggregate_calls(measure))

    def narrowed(node: exp.Expr) -> exp.Expr | None:
        if node not in calls:
            return None
        if not is_sparse and isinstance(node, exp.Anonymous) and node.name in functions.FIRST_OR_LAST:
            node = call(node.name, node.expressions[0], True)
        return functions.filtered(node, matches)

    value = replace_parts(measure, narrowed)
    if not is_sparse:
        return value
    return sql("CASE WHEN n > 0 THEN v END", n=functions.filtered(call("count", 1), matches), v=value)


def _value_name(value: exp.Expr) -> str:
    """The alias, or the value as Spark casts it to a string. Empty where only Spark could tell."""
    if isinstance(value, exp.Alias):
        return value.alias
    if isinstance(value, exp.Tuple):
        return "{" + ", ".join(map(_value_name, value.expressions)) + "}"
    if isinstance(value, exp.Neg):
        return f"-{_value_name(value.this)}"
    if isinstance(value, exp.Cast) and value.to.is_type("date"):
        return _value_name(value.this)
    if isinstance(value, (exp.Null, exp.Boolean)):
        return value.sql().lower()
    return value.name if isinstance(value, exp.Literal) else ""


def _measure_name(measure: exp.Expr) -> str:
    if isinstance(measure, exp.Alias):
        return measure.alias
    return measure.sql(normalize_functions="lower").replace("(*)", "(1)")


def _unpivot(source: Bound, pivot: exp.Pivot, context: Context) -> Bound:
    binder, listed = context.binder, pivot.fields[0].expressions
    rows = [[_column(part, source.scope, context) for part in _parts(row.unalias())] for row in listed]
    labels = [exp.convert(row.alias or "_".join(part.name for part in _parts(row))) for row in listed]
    common = reduce(lambda left, right: widened(left, right, context), ([c.type for c in row] for row in rows))
    position = binder.names.column("position", types.INT)
    node = Generate(source.node, call("explode", call("array", *range(len(rows)))), (position,))

    def chosen(options: Sequence[exp.Expr]) -> exp.Expr:
        return exp.Case(this=position.ref, ifs=[exp.If(this=exp.convert(n), true=v) for n, v in enumerate(options)])

    values = [(pivot.fields[0].this.name, chosen(labels))]
    for n, name in enumerate(_parts(pivot.expressions[0])):
        values.append((name.name, chosen([cast(row[n], common[n]) for row in rows])))
    extended, columns = binder.extend(node, values)
    if not pivot.args.get("include_nulls"):
        extended = Filter(extended, any_of(sql("v IS NOT NULL", v=column) for column in columns[1:]))
    kept = [entry for entry in source.scope.visible if not any(entry.column in row for row in rows)]
    added = [Entry(name, column) for (name, _), column in zip(values, columns, strict=True)]
    return Bound(extended, Scope((*kept, *added)))


def _parts(syntax: exp.Expr) -> list[exp.Expr]:
    return list(syntax.expressions) if isinstance(syntax, exp.Tuple) else [syntax.unnest()]


def _column(syntax: exp.Expr, scope: Scope, context: Context) -> Column:
    value = bind_scalar(syntax, scope, context, is_plain=True)
    for entry in scope.entries:
        if entry.column.ref == value:
            return entry.column
    raise Unsupported("PIVOT or UNPIVOT on anything but plain columns is not maintained incrementally")
