"""Arrays of one dimension, counted from 1."""

from __future__ import annotations

from collections.abc import Sequence

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.casts import coerce, convert, unify
from streamer.operators.lowering.postgres.values import LITERAL, NULL, Function, Value, apply, element_of, make
from streamer.operators.types import BOOLEAN, INT, STRING, Kind


def construct(items: Sequence[Value]) -> Value:
    items, type = unify(items)
    if type.kind is Kind.ARRAY:
        raise Untranslatable("an array of several dimensions has no faithful translation")
    return apply(types.array(type), "array", *items)


def subscript(array: Value, index: Value) -> Value:
    return make(element_of(array.type), "get(xs, i - 1)", xs=array, i=convert(index, INT))


def sliced(array: Value, first: Value | None, last: Value | None) -> Value:
    element_of(array.type)
    start = max(first.integer("the start of a slice"), 1) if first else 1
    end = convert(last, INT) if last else apply(INT, "size", array)
    template = "slice(xs, i, CASE WHEN j < i THEN 0 ELSE j - i + 1 END)"
    return make(array.type, template, xs=array, i=start, j=end)


def concatenate(a: Value, b: Value) -> Value:
    """`a || b`, where either may be an element. A NULL array counts as an empty one."""
    sides = [x if x.type.kind is Kind.ARRAY or x.type in (LITERAL, NULL) else construct([x]) for x in (a, b)]
    (a, b), type = unify(sides)
    return make(type, "coalesce(concat(a, b), a, b)", a=a, b=b)


def contains(a: Value, b: Value) -> Value:
    """`a @> b`. NULL equals no element."""
    (a, b), type = unify([a, b])
    element_of(type)
    template = "size(array_except(b, filter(a, _e -> _e IS NOT NULL))) = 0"
    return make(BOOLEAN, template, a=a, b=b)


def overlaps(a: Value, b: Value) -> Value:
    (a, b), type = unify([a, b])
    element_of(type)
    return make(BOOLEAN, "size(array_intersect(b, filter(a, _e -> _e IS NOT NULL))) > 0", a=a, b=b)


def _single(array: Value, element: Value) -> Value:
    return construct([coerce(element, element_of(array.type))])


def _cardinality(array: Value) -> Value:
    element_of(array.type)
    return apply(INT, "size", array)


def _length(array: Value, dimension: Value) -> Value:
    return make(INT, "CASE WHEN d = 1 THEN nullif(n, 0) END", d=dimension, n=_cardinality(array))


def _position(array: Value, element: Value) -> Value:
    template = "CAST(nullif(array_position(transform(xs, _e -> _e <=> x), TRUE), 0) AS INT)"
    return make(INT, template, xs=array, x=coerce(element, element_of(array.type)))


def _remove(array: Value, element: Value) -> Value:
    return make(array.type, "filter(xs, _e -> NOT _e <=> x)", xs=array, x=coerce(element, element_of(array.type)))


def _to_string(array: Value, separator: Value, for_null: Value | None = None) -> Value:
    if element_of(array.type) == BOOLEAN:
        raise Untranslatable("array_to_string() of booleans has no faithful translation")
    rest = [for_null.text("the third argument of array_to_string()")] if for_null else []
    return apply(STRING, "array_join", convert(array, types.array(STRING)), separator, *rest)


FUNCTIONS: dict[str, Function] = {
    "array_append": lambda array, element: concatenate(array, _single(array, element)),
    "array_cat": concatenate,
    "array_length": _length,
    "array_position": _position,
    "array_prepend": lambda element, array: concatenate(_single(array, element), array),
    "array_remove": _remove,
    "array_to_string": _to_string,
    "array_upper": _length,
    "cardinality": _cardinality,
}
