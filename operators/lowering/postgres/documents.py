"""JSON, in columns of text or of VARIANT.

    doc -> 'a' ->> 0  ->  variant_get(variant_get(parse_json(doc), '$.a'), '$[0]', 'string')

A JSON value travels as text in one spelling, so that it can be grouped and compared.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from sqlglot import exp

from streamer.operators import functions, types
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import all_of, call
from streamer.operators.lowering.postgres.casts import array_items, convert
from streamer.operators.lowering.postgres.values import JSON, Function, Value, apply, make, string
from streamer.operators.types import BOOLEAN, INT, STRING, Kind


def operate(symbol: str, document: Value, argument: Value) -> Value:
    if symbol == "?":
        return _has_key(document, argument.text("the key after ?"))
    if symbol in ("->", "->>"):
        if not isinstance(key := argument.constant, (str, int)):
            raise Untranslatable(f"the key after {symbol} must be a constant")
        return _result(_child(_variant(document), key), as_text=symbol == "->>")
    if symbol in ("#>", "#>>"):
        return _at_path(symbol == "#>>", document, *array_items(argument.text(f"the path after {symbol}")))
    raise Untranslatable(f"the operator {symbol} has no faithful translation")


def contains(document: Value, part: Value) -> Value:
    """`document @> part`, for a constant object."""
    text = part.text("the JSON after @>")
    try:
        wanted = json.loads(text)
    except ValueError:
        raise Untranslatable(f"{text!r} is not JSON") from None
    tests = all_of(_leaves(_variant(document), wanted, is_root=True))
    return make(BOOLEAN, "CASE WHEN x IS NOT NULL THEN coalesce(tests, FALSE) END", x=document, tests=tests)


def elements(document: Value, *, as_text: bool) -> Value:
    if as_text:
        return apply(types.array(STRING), "variant_get", _variant(document), "$", "array<string>")
    template = "transform(variant_get(v, '$', 'array<variant>'), _e -> to_json(_e))"
    return make(types.array(JSON), template, v=_variant(document))


def members(document: Value, *, as_text: bool) -> Value:
    if as_text:
        return apply(types.mapping(STRING, STRING), "variant_get", _variant(document), "$", "map<string,string>")
    template = "transform_values(variant_get(v, '$', 'map<string,variant>'), (_k, _e) -> to_json(_e))"
    return make(types.mapping(STRING, JSON), template, v=_variant(document))


def _variant(document: Value) -> exp.Expr:
    if document.type.kind is Kind.VARIANT:
        return document.tree
    text = convert(document, JSON).tree
    return text.expressions[0] if functions.name_of(text) == "to_json" else call("parse_json", text)


def _child(variant: exp.Expr, key: str | int) -> exp.Expr:
    if isinstance(key, int) and key >= 0:
        return call("variant_get", variant, f"$[{key}]")
    if isinstance(key, int):
        return call("try_element_at", call("try_variant_get", variant, "$", "array<variant>"), key)
    if not re.fullmatch(r"""[^"'?\\]+""", key):
        raise Untranslatable(f"the JSON key {key!r} has no faithful translation")
    return call("variant_get", variant, string(f"$.{key}" if re.fullmatch(r"\w+", key) else f'$["{key}"]').tree)


def _result(variant: exp.Expr, *, as_text: bool) -> Value:
    if not as_text:
        return apply(JSON, "to_json", variant)
    is_step = functions.name_of(variant) == "variant_get" and len(variant.expressions) == 2
    return apply(STRING, "variant_get", *(variant.expressions if is_step else [variant, "$"]), "string")


def _at_path(as_text: bool, document: Value, *path: Value) -> Value:
    variant = _variant(document)
    for step in path:
        key = step.text("each step of a JSON path")
        # A number is a position in an array, and a key in an object.
        readings: Sequence[str | int] = [int(key), key] if re.fullmatch(r"-?[0-9]+", key) else [key]
        children = [_child(variant.copy(), reading) for reading in readings]
        variant = call("coalesce", *children) if len(children) > 1 else children[0]
    return _result(variant, as_text=as_text)


def _has_key(document: Value, key: str) -> Value:
    variant = _variant(document)
    template = """
        CASE WHEN x IS NOT NULL THEN child IS NOT NULL OR to_json(v) = k OR coalesce(
            array_contains(transform(try_variant_get(v, '$', 'array<variant>'), _e -> to_json(_e)), k), FALSE) END
    """
    return make(BOOLEAN, template, x=document, v=variant, child=_child(variant.copy(), key), k=_spelled(key))


def _leaves(variant: exp.Expr, wanted: object, *, is_root: bool = False) -> Iterator[exp.Expr]:
    if isinstance(wanted, dict) and wanted:
        for key, value in wanted.items():
            yield from _leaves(_child(variant.copy(), key), value)
    elif is_root or isinstance(wanted, (dict, list)):
        raise Untranslatable("@> on JSON is translated only for a constant object without arrays")
    else:
        yield make(BOOLEAN, "to_json(v) = x", v=variant, x=_spelled(wanted)).tree


def _spelled(constant: object) -> Value:
    return convert(string(json.dumps(constant)), JSON)


def _type_of(document: Value) -> Value:
    template = """
        CASE substring(to_json(v), 1, 1) WHEN '{' THEN 'object' WHEN '[' THEN 'array' WHEN '"' THEN 'string'
        WHEN 't' THEN 'boolean' WHEN 'f' THEN 'boolean' WHEN 'n' THEN 'null'
        ELSE CASE WHEN x IS NOT NULL THEN 'number' END END
    """
    return make(STRING, template, v=_variant(document), x=document)


_FUNCTIONS: dict[str, Function] = {
    "array_length": lambda document: apply(INT, "size", elements(document, as_text=True)),
    "extract_path": partial(_at_path, False),
    "extract_path_text": partial(_at_path, True),
    "typeof": _type_of,
}
FUNCTIONS = {f"{family}_{name}": function for family in ("json", "jsonb") for name, function in _FUNCTIONS.items()}
