"""Functions that return rows. Each becomes an array or a map for Spark to explode."""

from __future__ import annotations

from functools import partial

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import call, quoted
from streamer.operators.lowering.postgres import documents, strings
from streamer.operators.lowering.postgres.calls import called_name, invoke
from streamer.operators.lowering.postgres.casts import convert, unify
from streamer.operators.lowering.postgres.datetimes import is_early_in_month
from streamer.operators.lowering.postgres.intervals import DAY, spark_intervals
from streamer.operators.lowering.postgres.scope import Named, Scope, column
from streamer.operators.lowering.postgres.values import (
    DATE,
    INTERVAL,
    MOMENTS,
    TIMESTAMPTZ,
    Function,
    Span,
    Value,
    apply,
    element_of,
    make,
    number,
    title,
)
from streamer.operators.types import BIGINT, STRING, Kind


def is_series(node: exp.Expr) -> bool:
    return isinstance(node, exp.Unnest) or (isinstance(node, exp.Anonymous) and called_name(node) in FUNCTIONS)


def series_name(node: exp.Expr) -> str:
    return "unnest" if isinstance(node, exp.Unnest) else called_name(node)


def read_series(node: exp.Expr, name: str, scope: Scope, *, is_numbered: bool) -> tuple[exp.Expr, list[Named]]:
    """An item for Spark's FROM clause, and its columns. `name` is the alias, and so the name of a lone column."""
    function = series_name(node)
    if function not in FUNCTIONS:
        raise Untranslatable(f"the table function {function}() has no faithful translation")
    container = invoke(function, FUNCTIONS[function], [scope.value(argument) for argument in node.expressions])
    alias = scope.statement.alias(name)
    fields = container.type.parts
    names = ["key", "value"] if len(fields) == 2 else ["value" if "array_elements" in function else name]
    spark_names = [field for field, _ in fields]
    columns = [
        Named(n, Value(column(alias, field), type), is_whole=True)
        for n, (field, type) in zip(names, fields, strict=True)
    ]
    if is_numbered:
        if len(fields) == 2 or "keys" in function:
            raise Untranslatable(f"{function}() WITH ORDINALITY has no faithful translation")
        spark_names.insert(0, "position")
        columns.append(Named("ordinality", make(BIGINT, "CAST(i AS BIGINT) + 1", i=column(alias, "position"))))
    generator = call("posexplode" if is_numbered else "explode", container.tree)
    written = exp.TableAlias(this=quoted(alias), columns=[quoted(field) for field in spark_names])
    is_lateral = bool(scope.tables) and container.tree.find(exp.Column) is not None
    return (exp.Lateral if is_lateral else exp.Table)(this=generator, alias=written), columns


def _unnest(array: Value) -> Value:
    element_of(array.type)
    return array


def _generate(start: Value, stop: Value, step: Value | None = None) -> Value:
    """Spark's sequence counts down, or fails, where PostgreSQL's series is empty. NULL explodes to no rows."""
    step = step or number("1")
    written = start
    (start, stop), type = unify([start, stop])
    if type.kind is Kind.INTEGER and step.type.kind is Kind.INTEGER:
        _, type = unify([start, stop, step])
        stride = convert(step, type).tree
        rises = step.constant > 0 if isinstance(step.constant, int) else None
    elif type in MOMENTS:
        type = TIMESTAMPTZ if type == DATE else type
        stride, rises = _stride(written, convert(step, INTERVAL).constant, type == TIMESTAMPTZ)
    else:
        raise Untranslatable(f"generate_series() over {title(type)} has no faithful translation")
    test = {True: "a <= b", False: "a >= b", None: "(s > 0 AND a <= b) OR (s < 0 AND a >= b)"}[rises]
    template = f"CASE WHEN {test} THEN sequence(a, b, s) END"
    return make(types.array(type), template, a=convert(start, type), b=convert(stop, type), s=stride)


def _stride(start: Value, span: object, is_zoned: bool) -> tuple[exp.Expr, bool]:
    if not isinstance(span, Span) or span.times is not None or len(parts := spark_intervals(span)) != 1:
        raise Untranslatable("the step of generate_series() must be a constant number of months, days or seconds")
    # PostgreSQL adds the step to the last value, so after 28 February it stays on the 28th.
    if span.months and not is_early_in_month(start):
        raise Untranslatable(
            "generate_series() by months must start from a constant day before the 29th, or a date_trunc"
        )
    if is_zoned and abs(span.seconds) >= DAY:
        raise Untranslatable("generate_series() by 24 hours or more has no faithful translation: write days")
    return parts[0], span.months + span.days + span.seconds > 0


_JSON: dict[str, Function] = {
    "array_elements": partial(documents.elements, as_text=False),
    "array_elements_text": partial(documents.elements, as_text=True),
    "each": partial(documents.members, as_text=False),
    "each_text": partial(documents.members, as_text=True),
    "object_keys": lambda x: apply(types.array(STRING), "map_keys", documents.members(x, as_text=True)),
}
FUNCTIONS: dict[str, Function] = {
    **{f"{family}_{name}": function for family in ("json", "jsonb") for name, function in _JSON.items()},
    "generate_series": _generate,
    "string_to_table": strings.FUNCTIONS["string_to_array"],
    "unnest": _unnest,
}
