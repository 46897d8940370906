"""Expressions: one reader for each kind of node that is known, and a refusal for any other."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from sqlglot import exp

from streamer.operators.dialect import COMPARISONS
from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres import arithmetic, arrays, calls, datetimes, documents, predicates, strings
from streamer.operators.lowering.postgres.casts import coerce, convert, unify, written_cast
from streamer.operators.lowering.postgres.intervals import interval
from streamer.operators.lowering.postgres.parser import allow_only, refusal
from streamer.operators.lowering.postgres.scope import Scope, field_of
from streamer.operators.lowering.postgres.values import (
    DATE,
    JSON,
    LITERAL,
    NULL,
    TIMESTAMP,
    TIMESTAMPTZ,
    UNKNOWN,
    Function,
    Value,
    apply,
    common_type,
    make,
    number,
    string,
)
from streamer.operators.types import BOOLEAN, STRING, Kind

Reader = Callable[[exp.Expr, Scope], Value]


def read_value(syntax: exp.Expr, scope: Scope) -> Value:
    if scope.known and syntax in scope.known:
        return scope.known[syntax]
    if type(syntax) not in _READERS:
        raise refusal(syntax)
    return _READERS[type(syntax)](syntax, scope)


def _of(function: Function, *keys: str) -> Reader:
    """The reader that applies a function to these parts of a node, and allows the node no other operands."""

    def read(node: exp.Expr, scope: Scope) -> Value:
        if any(part.arg_key not in keys for part in node.iter_expressions()):
            raise refusal(node)
        return function(*(scope.value(node.args[key]) for key in keys if node.args.get(key)))

    return read


def _binary(function: Function) -> Reader:
    return _of(function, "this", "expression")


def _column(node: exp.Expr, scope: Scope) -> Value:
    if node.is_star:
        raise refusal(node)
    return scope.resolve(node).value


def _dot(node: exp.Expr, scope: Scope) -> Value:
    if isinstance(node.expression, exp.Anonymous):
        return calls.read_qualified_call(node, scope)
    return field_of(scope.value(node.this), node.expression.name)


def _connective(node: exp.Expr, scope: Scope) -> Value:
    # A chain of hundreds of ORs is one call deep this way.
    first, *rest = (coerce(scope.value(term), BOOLEAN).tree for term in node.flatten(unnest=False))
    for term in rest:
        first = type(node)(this=first, expression=term)
    return Value(first, BOOLEAN)


def _case(node: exp.Expr, scope: Scope) -> Value:
    branches = node.args["ifs"]
    tests = [exp.EQ(this=node.this.copy(), expression=b.this.copy()) if node.this else b.this for b in branches]
    written = [*(branch.args["true"] for branch in branches), *filter(None, [node.args.get("default")])]
    results, type = unify([scope.value(result) for result in written])
    ifs = [
        exp.If(this=coerce(scope.value(test), BOOLEAN).tree, true=result.tree)
        for test, result in zip(tests, results, strict=False)
    ]
    return Value(exp.Case(ifs=ifs, default=results[-1].tree if len(results) > len(ifs) else None), type)


def _cast(node: exp.Expr, scope: Scope) -> Value:
    allow_only(node, "this", "to")
    if isinstance(node.this, exp.Array) and not node.this.expressions:
        return written_cast(string("{}", LITERAL), node.args["to"])
    return written_cast(scope.value(node.this), node.args["to"])


def _interval(node: exp.Expr, _: Scope) -> Value:
    unit = node.args.get("unit")
    if not node.this.is_string or (unit and not isinstance(unit, exp.Var)):
        raise refusal(node)
    # INTERVAL '1.5' HOUR drops the fraction, and INTERVAL '1.5 hour' keeps it.
    if unit and "." in node.name and not node.args.get("fraction_in_string"):
        raise refusal(node)
    return interval(f"{node.name} {node.text('unit')}".strip())


def _bracket(node: exp.Expr, scope: Scope) -> Value:
    if len(node.expressions) != 1:
        raise refusal(node)
    container, index = scope.value(node.this), node.expressions[0]
    if isinstance(index, exp.Slice):
        allow_only(index, "this", "expression")
        first, last = (scope.value(end) if end else None for end in (index.this, index.expression))
        return arrays.sliced(container, first, last)
    if container.type.kind is Kind.ARRAY:
        return arrays.subscript(container, scope.value(index))
    return documents.operate("->", container, scope.value(index))


def _concatenate(a: Value, b: Value) -> Value:
    if Kind.ARRAY in (a.type.kind, b.type.kind):
        return arrays.concatenate(a, b)
    if any(x.type == JSON or x.type.kind is Kind.VARIANT for x in (a, b)) or a.type == b.type == UNKNOWN:
        raise Untranslatable("|| on JSON, or on two values of unknown type, has no faithful translation")
    return make(STRING, "a || b", a=convert(a, STRING), b=convert(b, STRING))


def _contains(a: Value, b: Value) -> Value:
    return arrays.contains(a, b) if Kind.ARRAY in (a.type.kind, b.type.kind) else documents.contains(a, b)


def _subquery(node: exp.Expr, scope: Scope) -> Value:
    rows = scope.query(node)
    if len(rows.outputs) != 1:
        raise Untranslatable("a subquery with several columns is used as one value")
    return Value(exp.Subquery(this=rows.tree), common_type([rows.outputs[0].value]))


def _trim(node: exp.Expr, scope: Scope) -> Value:
    return _binary(partial(strings.trim, node.text("position").upper() or "BOTH"))(node, scope)


def _collate(node: exp.Expr, scope: Scope) -> Value:
    if node.expression.name not in ("C", "POSIX"):
        raise refusal(node)
    return scope.value(node.this)


_READERS: dict[type[exp.Expr], Reader] = {
    exp.Literal: lambda node, _: string(node.name, LITERAL) if node.is_string else number(node.name),
    **dict.fromkeys((exp.ByteString, exp.RawString), lambda node, _: string(node.name, LITERAL)),
    exp.Null: lambda *_: Value(exp.Null(), NULL),
    exp.Boolean: lambda node, _: Value(node.copy(), BOOLEAN),
    exp.Interval: _interval,
    exp.Column: _column,
    exp.Dot: _dot,
    **dict.fromkeys((exp.Paren, exp.Pos), lambda node, scope: scope.value(node.this)),
    **dict.fromkeys((exp.And, exp.Or), _connective),
    exp.Not: _of(lambda x: make(BOOLEAN, "NOT x", x=coerce(x, BOOLEAN)), "this"),
    **dict.fromkeys(COMPARISONS, predicates.comparison),
    **dict.fromkeys(predicates.MATCHES, predicates.match),
    exp.Escape: predicates.escaped_match,
    exp.In: predicates.membership,
    exp.Between: predicates.between,
    exp.Is: predicates.test,
    exp.Case: _case,
    exp.Cast: _cast,
    exp.Collate: _collate,
    exp.Add: _binary(arithmetic.add),
    exp.Sub: _binary(partial(arithmetic.add, sign="-")),
    exp.Mul: _binary(arithmetic.multiply),
    exp.Div: _binary(arithmetic.divide),
    exp.Mod: _binary(arithmetic.modulo),
    exp.Pow: _binary(arithmetic.power),
    exp.Neg: _of(arithmetic.negate, "this"),
    exp.BitwiseAnd: _binary(partial(arithmetic.bitwise, "&")),
    exp.BitwiseOr: _binary(partial(arithmetic.bitwise, "|")),
    exp.BitwiseXor: _binary(partial(arithmetic.bitwise, "^")),
    exp.DPipe: _binary(_concatenate),
    exp.Operator: lambda node, scope: _binary(partial(documents.operate, node.text("operator")))(node, scope),
    exp.Array: lambda node, scope: arrays.construct([scope.value(item) for item in node.expressions]),
    exp.Bracket: _bracket,
    exp.ArrayContainsAll: _binary(_contains),
    exp.ArrayContainedBy: _of(_contains, "expression", "this"),
    exp.ArrayOverlaps: _binary(arrays.overlaps),
    exp.Substring: _of(strings.substring, "this", "start", "length"),
    exp.StrPosition: _of(strings.position, "this", "substr"),
    exp.Trim: _trim,
    exp.Extract: lambda node, scope: datetimes.extract(node.this.name, scope.value(node.expression)),
    exp.AtTimeZone: _of(datetimes.at_time_zone, "this", "zone"),
    exp.CurrentDate: _of(lambda: apply(DATE, "current_date")),
    exp.CurrentTimestamp: _of(lambda: apply(TIMESTAMPTZ, "now")),
    exp.Localtimestamp: _of(lambda: apply(TIMESTAMP, "localtimestamp")),
    exp.Subquery: _subquery,
    exp.Exists: lambda node, scope: Value(exp.Exists(this=scope.query(node.this).tree), BOOLEAN),
    **dict.fromkeys((exp.Anonymous, *calls.CLAUSES), calls.read_call),
}
