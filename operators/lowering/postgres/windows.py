"""OVER clauses, and the terms of any ORDER BY."""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.casts import convert
from streamer.operators.lowering.postgres.intervals import spark_intervals
from streamer.operators.lowering.postgres.parser import name_of, refusal
from streamer.operators.lowering.postgres.predicates import sortable
from streamer.operators.lowering.postgres.scope import Scope
from streamer.operators.lowering.postgres.values import DATE, INTERVAL, LITERAL, TIMESTAMP, Span, Value
from streamer.operators.types import Kind


def ordered(term: exp.Expr, key: exp.Expr) -> exp.Expr:
    """An ORDER BY term over another key, with the NULL ordering that the parser took from PostgreSQL's rules."""
    return exp.Ordered(this=key, desc=term.args.get("desc") or None, nulls_first=bool(term.args.get("nulls_first")))


def read_window(syntax: exp.Expr, call: exp.Expr, scope: Scope, *, has_frame: bool) -> exp.Expr:
    clauses = _clauses(syntax, scope, ())
    terms = clauses["order"].expressions if "order" in clauses else []
    keys = [scope.value(term.this) for term in terms]
    spec = _frame(clauses["spec"], keys, scope) if has_frame and "spec" in clauses else None
    order = [ordered(term, sortable(key)) for term, key in zip(terms, keys, strict=True)]
    if not order and (spec or not has_frame):
        # Spark asks for an order here. Under a constant one all rows are peers, as they are under none.
        order = [exp.Ordered(this=exp.true(), nulls_first=True)]
    return exp.Window(
        this=call,
        partition_by=[scope.value(key).tree for key in clauses.get("partition_by", exp.Tuple()).expressions],
        order=exp.Order(expressions=order) if order else None,
        spec=spec,
        over="OVER",
    )


def _clauses(window: exp.Expr, scope: Scope, seen: tuple[str, ...]) -> dict[str, exp.Expr]:
    """The window's own clauses, and those of the named window that it builds on."""
    clauses = {key: window.args[key] for key in ("order", "spec") if window.args.get(key)}
    if keys := window.args.get("partition_by"):
        clauses["partition_by"] = exp.Tuple(expressions=[key.copy() for key in keys])
    if not window.args.get("alias"):
        return clauses
    name = name_of(window.args["alias"])
    if name not in scope.windows or name in seen:
        raise Untranslatable(f"the window {name} is not defined")
    return _clauses(scope.windows[name], scope, (*seen, name)) | clauses


def _frame(spec: exp.Expr, keys: list[Value], scope: Scope) -> exp.Expr:
    if spec.args.get("exclude") or spec.text("kind").upper() == "GROUPS":
        raise refusal(spec)
    frame = spec.copy()
    for side in ("start", "end"):
        if not isinstance(spec.args.get(side), exp.Expr):
            continue
        offset = scope.value(spec.args[side])
        if offset.type == LITERAL:
            offset = convert(offset, INTERVAL)
        if isinstance(offset.constant, Span):
            parts = spark_intervals(offset.constant)
            if len(parts) != 1 or len(keys) != 1:
                raise refusal(spec)
            keys[0] = convert(keys[0], TIMESTAMP) if keys[0].type == DATE else keys[0]
            frame.set(side, parts[0])
        elif offset.type.kind is Kind.INTEGER or (keys and keys[0].type.kind is Kind.FLOAT):
            frame.set(side, offset.tree)
        else:
            # Spark casts the offset to the type of the key, which could round it.
            raise refusal(spec)
    return frame
