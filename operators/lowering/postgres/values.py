"""Spark's expressions, each with the type that PostgreSQL gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

from sqlglot import exp

from streamer.operators import types
from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import Operand, call
from streamer.operators.lowering.syntax import sql
from streamer.operators.types import BIGINT, DOUBLE, INT, NUMBERS, STRING, Kind, Type

SMALLINT = types.primitive("SMALLINT")
REAL = types.primitive("FLOAT")
DATE = types.primitive("DATE")
TIMESTAMP = types.primitive("TIMESTAMP_NTZ")
TIMESTAMPTZ = types.primitive("TIMESTAMP")
NULL = types.primitive("VOID")

LITERAL = Type(Kind.VOID, "STRING")
"""A quoted constant, which takes the type that its place asks for."""
UNKNOWN = Type(Kind.OTHER, "unknown")
"""What a user's function returns."""
NUMERIC = Type(Kind.DECIMAL, "DECIMAL(38,18)", 38, -1)
"""A numeric whose number of decimal places varies from row to row in PostgreSQL."""
INEXACT = Type(Kind.FLOAT, "DOUBLE", precision=15)
"""A numeric that Spark computes as a double. It still rounds halves away from zero."""
JSON = Type(Kind.OTHER, "STRING")

# An interval is its length in seconds, which is how PostgreSQL compares two. Delta can store that.
ELAPSED = Type(Kind.OTHER, "DECIMAL(27,6)", precision=1)
"""The difference of two timestamps: whole days, and less than a day of time."""
DURATION = Type(Kind.OTHER, "DECIMAL(27,6)", precision=2)
"""Any interval without months."""
INTERVAL = Type(Kind.OTHER, "DECIMAL(27,6)", precision=3)
INTERVALS = (ELAPSED, DURATION, INTERVAL)

MOMENTS = (DATE, TIMESTAMP, TIMESTAMPTZ)
_DIGITS = {"TINYINT": 3, "SMALLINT": 5, "INT": 10, "BIGINT": 19}
_TITLES = {
    **dict.fromkeys(INTERVALS, "interval"),
    **dict.fromkeys((STRING, LITERAL), "text"),
    **dict.fromkeys((NUMERIC, INEXACT), "numeric of no fixed scale"),
    JSON: "json",
    TIMESTAMP: "timestamp",
    TIMESTAMPTZ: "timestamptz",
    UNKNOWN: "a value of unknown type (cast it)",
}


@dataclass(frozen=True)
class Span:
    """The three fields of a constant interval, and a whole number that it is multiplied by."""

    months: int
    days: int
    seconds: Decimal
    times: exp.Expr | None = None


@dataclass(frozen=True)
class Value:
    """A translated expression with its PostgreSQL type. `constant` is its value, if it is a literal."""

    tree: exp.Expr
    type: Type
    constant: str | int | Span | None = None

    @property
    def is_number(self) -> bool:
        return self.type.kind in NUMBERS

    def text(self, role: str) -> str:
        if not isinstance(self.constant, str):
            raise Untranslatable(f"{role} must be a constant string")
        return self.constant

    def integer(self, role: str) -> int:
        if not isinstance(self.constant, int):
            raise Untranslatable(f"{role} must be a constant whole number")
        return self.constant


Function = Callable[..., Value]


def make(type: Type, template: str, **operands: Value | Operand) -> Value:
    trees = {name: value.tree if isinstance(value, Value) else value for name, value in operands.items()}
    return Value(sql(template, **trees), type)


def apply(type: Type, name: str, *arguments: Value | Operand) -> Value:
    return Value(call(name, *(value.tree if isinstance(value, Value) else value for value in arguments)), type)


def string(text: str, type: Type = STRING) -> Value:
    # Spark replaces ${name} anywhere in a query's text.
    first, *rest = text.split("${")
    parts = [first, *(part for tail in rest for part in ("$", "{" + tail))]
    return Value(call("concat", *parts) if rest else exp.Literal.string(text), type, text)


def number(text: str) -> Value:
    try:
        amount = Decimal(text)
    except ArithmeticError:
        raise Untranslatable(f"{text!r} is not a number") from None
    if not amount.is_finite() or abs(amount.adjusted()) >= 38:
        raise Untranslatable(f"the number {text} does not fit Spark's 38 digits")
    digits = f"{amount.copy_abs():f}"
    tree: exp.Expr = exp.Literal(this=digits, is_string=False)
    tree = exp.Neg(this=tree) if amount < 0 else tree
    if text.strip().lstrip("+-").isdigit() and -(2**63) <= amount < 2**63:
        return Value(tree, INT if -(2**31) <= amount < 2**31 else BIGINT, int(amount))
    whole, _, fraction = digits.partition(".")
    type = numeric(len(whole), len(fraction))
    return Value(tree, type) if fraction else make(type, f"CAST(x AS {type.sql})", x=tree)


def numeric(whole: int, scale: int) -> Type:
    """The numeric with at most `whole` digits before the point, and always `scale` after it."""
    return types.decimal(whole + scale, scale) if whole + scale <= 38 else NUMERIC


def digits_of(type: Type) -> tuple[int, int]:
    """The digits of a whole number or of a numeric of fixed scale, before and after the point."""
    return (_DIGITS[type.sql], 0) if type.kind is Kind.INTEGER else (type.precision - type.scale, type.scale)


def element_of(type: Type) -> Type:
    if type.kind is not Kind.ARRAY or type.element.kind is Kind.ARRAY:
        raise Untranslatable(f"an array of one dimension is needed in place of {title(type)}")
    return type.element


def title(type: Type) -> str:
    return _TITLES.get(type, type.sql.lower())


def common_type(values: Sequence[Value]) -> Type:
    """The type in which PostgreSQL compares these values, or chooses among them."""
    found = reduce(_wider, (value.type for value in values), NULL)
    return STRING if found == LITERAL else found


def _wider(a: Type, b: Type) -> Type:
    kinds = {a.kind, b.kind}
    if a == b or b == NULL:
        return a
    if Kind.VOID in kinds:
        return b if a.kind is Kind.VOID else a
    if UNKNOWN in (a, b):
        return UNKNOWN
    if kinds.issubset(NUMBERS):
        return _wider_number(a, b)
    for family in (MOMENTS, INTERVALS):
        if a in family and b in family:
            return max(a, b, key=family.index)
    if kinds == {Kind.ARRAY}:
        return types.array(_wider(element_of(a), element_of(b)))
    if kinds == {Kind.STRING, Kind.COLLATED}:
        return STRING
    if all(type == JSON or type.kind in (Kind.STRING, Kind.VARIANT) for type in (a, b)):
        return JSON
    raise Untranslatable(f"{title(a)} and {title(b)} have no common type")


def _wider_number(a: Type, b: Type) -> Type:
    if {a, b} & {REAL, DOUBLE}:
        return DOUBLE
    for loose in (INEXACT, NUMERIC):
        if loose in (a, b):
            return loose
    if a.kind is b.kind is Kind.INTEGER:
        return max(a, b, key=digits_of)
    (whole_a, scale_a), (whole_b, scale_b) = digits_of(a), digits_of(b)
    return numeric(max(whole_a, whole_b), scale_a) if scale_a == scale_b else NUMERIC
