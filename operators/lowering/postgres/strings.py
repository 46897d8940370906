"""Functions of text."""

from __future__ import annotations

import re
from functools import partial

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres import patterns
from streamer.operators.lowering.postgres.casts import coerce, convert
from streamer.operators.lowering.postgres.values import LITERAL, Function, Value, apply, make, string
from streamer.operators.types import BOOLEAN, INT, STRING, Kind, Type


def _same(name: str, result: Type, *parameters: Type) -> Function:
    """A function that Spark has too, with the same meaning."""

    def translate(*arguments: Value) -> Value:
        if len(arguments) > len(parameters) or any(argument.type.kind is Kind.BINARY for argument in arguments):
            raise Untranslatable(f"this form of {name}() has no faithful translation")
        return apply(result, name, *map(coerce, arguments, parameters))

    return translate


def substring(text: Value, start: Value, length: Value | None = None) -> Value:
    if start.type in (LITERAL, STRING) and length is None:
        pattern = patterns.regex(start.text("the pattern of substring()"), extent_matters=True)
        has_group = bool(re.search(r"\((?!\?)", re.sub(r"\\.|\[(?:\\.|[^\]])*\]", "", pattern)))
        template = "CASE WHEN rlike(x, p) THEN regexp_extract(x, p, n) END"
        return make(STRING, template, x=text, p=string(f"(?s){pattern}"), n=int(has_group))
    if start.type.kind is not Kind.INTEGER:
        raise Untranslatable("this form of substring() has no faithful translation")
    if not (isinstance(start.constant, int) and start.constant >= 1):
        # Positions before the first count towards the length, where Spark would count from the end.
        if length is not None:
            length = make(INT, "n + least(i, 1) - 1", n=length, i=start)
        start = make(INT, "CASE WHEN i < 1 THEN 1 ELSE i END", i=start)
    return apply(STRING, "substring", coerce(text, STRING), start, *filter(None, [length]))


def trim(side: str, text: Value, characters: Value | None = None) -> Value:
    removed = coerce(characters or string(" "), STRING)
    return Value(exp.Trim(this=coerce(text, STRING).tree, position=side, expression=removed.tree), STRING)


def position(text: Value, part: Value) -> Value:
    return apply(INT, "instr", coerce(text, STRING), coerce(part, STRING))


def _end(name: str, text: Value, count: Value) -> Value:
    if not (isinstance(count.constant, int) and count.constant >= 0):
        count = make(INT, "CASE WHEN n < 0 THEN greatest(length(x) + n, 0) ELSE n END", n=count, x=text)
    return apply(STRING, name, coerce(text, STRING), count)


def _joined(separator: Value, *values: Value) -> Value:
    texts = [
        make(STRING, "CASE WHEN x THEN 't' WHEN NOT x THEN 'f' END", x=x) if x.type == BOOLEAN else convert(x, STRING)
        for x in values
    ]
    return apply(STRING, "concat_ws", coerce(separator, STRING), *texts)


def _split(text: Value, separator: Value) -> Value:
    pattern = patterns.quoted(separator.text("the separator of string_to_array()"))
    if not pattern:
        raise Untranslatable("string_to_array() with an empty separator has no faithful translation")
    template = "CASE WHEN x = '' THEN CAST(array() AS ARRAY<STRING>) ELSE split(x, p) END"
    return make(types.array(STRING), template, x=coerce(text, STRING), p=string(pattern))


def _regexp_replace(text: Value, pattern: Value, replacement: Value, flags: Value | None = None) -> Value:
    options = flags.text("the flags of regexp_replace()") if flags else ""
    if set(options) - set("gi"):
        raise Untranslatable(f"regexp_replace() with the flags {options!r} has no faithful translation")
    found = patterns.regex(pattern.text("the pattern of regexp_replace()"), extent_matters=True)
    # Spark replaces every match. To replace only the first, the match starts where the text does.
    skipped = 0 if "g" in options else 1
    found = f"(?s{'iu' if 'i' in options else ''})" + (rf"\A(.*?){found}" if skipped else found)

    def part(match: re.Match[str]) -> str:
        if match[0] == r"\&":
            raise Untranslatable(r"\& in regexp_replace() has no faithful translation")
        if match[1]:
            return f"${int(match[1]) + skipped}"
        return f"\\{match[0][-1]}"

    # Digits are escaped too, or Java would read them as part of a group's number.
    written = re.sub(r"\\([1-9])|\\&|\\\\?|[$0-9]", part, replacement.text("the replacement of regexp_replace()"))
    return apply(STRING, "regexp_replace", coerce(text, STRING), string(found), string("$1" * skipped + written))


FUNCTIONS: dict[str, Function] = {
    **{name: _same(name, STRING, STRING) for name in ("lower", "upper", "reverse", "md5")},
    **{name: _same(name, INT, STRING) for name in ("length", "char_length", "character_length", "octet_length")},
    **{name: _same(name, STRING, STRING, INT, STRING) for name in ("lpad", "rpad")},
    **{name: _same(name, STRING, STRING, STRING, STRING) for name in ("replace", "translate")},
    "ascii": _same("ascii", INT, STRING),
    "btrim": partial(trim, "BOTH"),
    "concat": partial(_joined, string("")),
    "concat_ws": _joined,
    "left": partial(_end, "left"),
    "ltrim": partial(trim, "LEADING"),
    "regexp_replace": _regexp_replace,
    "repeat": _same("repeat", STRING, STRING, INT),
    "right": partial(_end, "right"),
    "rtrim": partial(trim, "TRAILING"),
    "split_part": _same("split_part", STRING, STRING, STRING, INT),
    "starts_with": _same("startswith", BOOLEAN, STRING, STRING),
    "string_to_array": _split,
    "strpos": position,
    "substr": substring,
}
