"""Comparisons, IN, ANY and ALL, and matching against patterns."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import all_of, any_of
from streamer.operators.lowering.postgres import patterns
from streamer.operators.lowering.postgres.casts import array_items, coerce, unify
from streamer.operators.lowering.postgres.parser import allow_only, refusal
from streamer.operators.lowering.postgres.rows import coerced
from streamer.operators.lowering.postgres.scope import Scope
from streamer.operators.lowering.postgres.values import (
    JSON,
    LITERAL,
    Value,
    apply,
    common_type,
    element_of,
    make,
    string,
)
from streamer.operators.lowering.syntax import sql
from streamer.operators.types import BOOLEAN, STRING, Kind

MATCHES = (exp.Like, exp.ILike, exp.RegexpLike, exp.RegexpILike, exp.SimilarTo)
_STRICT: dict[type[exp.Expr], type[exp.Expr]] = {exp.LT: exp.LT, exp.LTE: exp.LT, exp.GT: exp.GT, exp.GTE: exp.GT}


def comparison(node: exp.Expr, scope: Scope) -> Value:
    left, operator = _row(node.this, scope), type(node)
    if (quantified := _quantified(node.expression)) is None:
        return Value(_compare_rows(operator, left, _row(node.expression, scope)), BOOLEAN)
    is_all, operand = quantified
    if isinstance(operand, exp.Query):
        return _against_query(operator, left, is_all, operand, scope)
    if len(left) > 1:
        raise refusal(node)
    if items := _listed(operand, scope):
        if operator is exp.EQ and not is_all:
            return _in_list(left[0], items)
        return Value((all_of if is_all else any_of)(_compare(operator, left[0], item) for item in items), BOOLEAN)
    if items is not None:
        return Value(exp.Boolean(this=is_all), BOOLEAN)
    array = scope.value(operand)
    test = _compare(operator, left[0], Value(exp.to_identifier("_q"), element_of(array.type)))
    function = exp.Lambda(this=test, expressions=[exp.to_identifier("_q")])
    return apply(BOOLEAN, "forall" if is_all else "exists", array, function)


def membership(node: exp.Expr, scope: Scope) -> Value:
    allow_only(node, "this", "expressions", "query")
    left = _row(node.this, scope)
    if query := node.args.get("query"):
        # Spark's IN gives false for NULL outside a filter. The pass for ANY knows when that matters.
        return _against_query(exp.EQ, left, False, query, scope)
    if len(left) == 1:
        return _in_list(left[0], [scope.value(item) for item in node.expressions])
    return Value(any_of(_compare_rows(exp.EQ, left, _row(item, scope)) for item in node.expressions), BOOLEAN)


def between(node: exp.Expr, scope: Scope) -> Value:
    x, low, high = (scope.value(node.args[key]) for key in ("this", "low", "high"))
    ranges = [(low, high), (high, low)] if node.args.get("symmetric") else [(low, high)]
    return Value(any_of(all_of([_compare(exp.GTE, x, a), _compare(exp.LTE, x, b)]) for a, b in ranges), BOOLEAN)


def test(node: exp.Expr, scope: Scope) -> Value:
    """IS NULL, IS TRUE and the like. A row IS NOT NULL if none of its fields is."""
    if not isinstance(node.expression, (exp.Null, exp.Boolean)):
        raise refusal(node)
    tests: list[exp.Expr] = []
    for value in _row(node.this, scope):
        if value.type.kind is Kind.STRUCT:
            raise Untranslatable("IS NULL on a composite value has no faithful translation")
        holds = exp.Is(this=value.tree, expression=node.expression.copy())
        tests.append(exp.Not(this=holds) if node.args.get("negate") else holds)
    return Value(all_of(tests), BOOLEAN)


def match(node: exp.Expr, scope: Scope, escape: str = "\\") -> Value:
    text = coerce(scope.value(node.this), STRING)
    is_all, operand = _quantified(node.expression) or (False, None)
    listed = [scope.value(node.expression)] if operand is None else _listed(operand, scope)
    if not listed:
        raise refusal(node)
    tests = [_matches(node, text, pattern, escape) for pattern in listed]
    tests = [exp.Not(this=test) if node.args.get("negate") else test for test in tests]
    return Value((all_of if is_all else any_of)(tests), BOOLEAN)


def escaped_match(node: exp.Expr, scope: Scope) -> Value:
    if not isinstance(node.this, (exp.Like, exp.ILike)):
        raise refusal(node)
    return match(node.this, scope, scope.value(node.expression).text("ESCAPE"))


def sortable(value: Value) -> exp.Expr:
    if any(part == JSON or part.kind is Kind.VARIANT for part in value.type.walk()):
        raise Untranslatable("the order of JSON values has no faithful translation")
    return value.tree


def _matches(node: exp.Expr, text: Value, pattern: Value, escape: str) -> exp.Expr:
    if isinstance(node, (exp.Like, exp.ILike)):
        if escape != "\\" or pattern.constant is not None:
            pattern = string(patterns.like(pattern.text("a pattern with ESCAPE"), escape))
        return type(node)(this=text.tree.copy(), expression=pattern.tree)
    written = pattern.text("a regular expression")
    translated = patterns.regex(patterns.similar(written) if isinstance(node, exp.SimilarTo) else written)
    flags = "(?siu)" if isinstance(node, exp.RegexpILike) else "(?s)"
    return make(BOOLEAN, "rlike(x, p)", x=text, p=string(flags + translated)).tree


def _row(syntax: exp.Expr, scope: Scope) -> list[Value]:
    is_row = isinstance(syntax, exp.Tuple) or (isinstance(syntax, exp.Anonymous) and syntax.name.lower() == "row")
    return [scope.value(item) for item in (syntax.expressions if is_row else [syntax])]


def _quantified(syntax: exp.Expr) -> tuple[bool, exp.Expr] | None:
    """Whether this is ALL rather than ANY, and of what."""
    if isinstance(syntax, (exp.Any, exp.All)):
        return isinstance(syntax, exp.All), syntax.this
    if isinstance(syntax, exp.Anonymous) and syntax.name.lower() in ("all", "some") and len(syntax.expressions) == 1:
        return syntax.name.lower() == "all", syntax.expressions[0]
    return None


def _listed(array: exp.Expr, scope: Scope) -> list[Value] | None:
    """The elements of an array that is spelled out."""
    array = array.unnest()
    if isinstance(array, exp.Array):
        return [scope.value(item) for item in array.expressions]
    value = scope.value(array)
    return array_items(value.text("an array")) if value.type == LITERAL else None


def _in_list(left: Value, items: Sequence[Value]) -> Value:
    (left, *items), _ = unify([left, *items])
    return Value(exp.In(this=left.tree, expressions=[item.tree for item in items]), BOOLEAN)


def _against_query(
    operator: type[exp.Expr], left: Sequence[Value], is_all: bool, query: exp.Expr, scope: Scope
) -> Value:
    rows = scope.query(query)
    if len(left) != len(rows.outputs):
        raise Untranslatable("a subquery has another number of columns than what it is compared with")
    wanted = [common_type([value, output.value]) for value, output in zip(left, rows.outputs, strict=True)]
    values = [coerce(value, type) for value, type in zip(left, wanted, strict=True)]
    trees = [sortable(value) if operator in _STRICT else value.tree for value in values]
    right = (exp.All if is_all else exp.Any)(this=coerced(rows, wanted, scope).tree)
    return Value(
        operator(this=trees[0] if len(trees) == 1 else exp.Tuple(expressions=trees), expression=right), BOOLEAN
    )


def _compare(operator: type[exp.Expr], a: Value, b: Value) -> exp.Expr:
    sides, _ = unify([a, b])
    left, right = ((sortable(side) if operator in _STRICT else side.tree).copy() for side in sides)
    if operator is exp.NullSafeNEQ:
        return sql("NOT a <=> b", a=left, b=right)
    return operator(this=left, expression=right)


def _compare_rows(operator: type[exp.Expr], left: Sequence[Value], right: Sequence[Value]) -> exp.Expr:
    """Field by field: Spark's structs take two NULLs for equal."""
    if len(left) != len(right) or not left:
        raise Untranslatable("two rows of different lengths are compared")
    if len(left) == 1:
        return _compare(operator, left[0], right[0])
    rest = _compare_rows(operator, left[1:], right[1:])
    if operator in _STRICT:
        tied = all_of([_compare(exp.EQ, left[0], right[0]), rest])
        return any_of([_compare(_STRICT[operator], left[0], right[0]), tied])
    return (all_of if operator in (exp.EQ, exp.NullSafeEQ) else any_of)([_compare(operator, left[0], right[0]), rest])
