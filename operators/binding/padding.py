"""Comparisons with CHAR(n) columns.

Spark pads the shorter side with spaces, but only where it sees the column itself beside a constant or another
such column. A plan moves conditions about and stores columns as strings, so the padding is spelled out here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlglot import exp

from streamer.operators.dialect import COMPARISONS
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import call, columns_of
from streamer.operators.functions import name_of


def compares(syntax: exp.Expr) -> bool:
    if isinstance(syntax, exp.In):
        return bool(syntax.expressions) and not isinstance(syntax.expressions[0], exp.Values)
    if isinstance(syntax, exp.Case):
        return syntax.this is not None
    return isinstance(syntax, (*COMPARISONS, exp.Between)) or name_of(syntax) in ("nullif", "decode", "equal_null")


def padded(syntax: exp.Expr, bound: exp.Expr, widths: Mapping[str, int]) -> exp.Expr:
    """A bound comparison with its CHAR operands padded. `widths` has n for each column that Spark sees as CHAR(n)."""
    if isinstance(bound, COMPARISONS):
        left, right = _pair((syntax.this, syntax.expression), (bound.this, bound.expression), widths)
        return type(bound)(this=left, expression=right)
    if isinstance(bound, exp.Case):
        pairs = [
            _pair((syntax.this, written.this), (bound.this, arm.this), widths)
            for written, arm in zip(syntax.args["ifs"], bound.args["ifs"], strict=True)
        ]
        arms = [
            exp.If(this=exp.EQ(this=left, expression=right), true=arm.args["true"])
            for (left, right), arm in zip(pairs, bound.args["ifs"], strict=True)
        ]
        return exp.Case(ifs=arms, default=bound.args.get("default"))
    if isinstance(bound, exp.In):
        # A bare NULL in the list makes Spark cast the column, and it then pads nothing.
        if (
            _width(bound.this, widths)
            and all(map(_is_constant, syntax.expressions))
            and exp.Null() not in bound.expressions
        ):
            left, *listed = _aligned([bound.this, *bound.expressions], widths)
            return exp.In(this=left, expressions=listed)
        return bound
    if any(_width(part, widths) for part in bound.iter_expressions()):
        raise Unsupported(f"a CHAR column in {name_of(bound) or 'BETWEEN'} is not maintained incrementally")
    return bound


def _pair(written: Sequence[exp.Expr], bound: Sequence[exp.Expr], widths: Mapping[str, int]) -> Sequence[exp.Expr]:
    is_char = [bool(_width(value, widths)) for value in bound]
    if any(is_char) and all(
        has_width or _is_constant(syntax) for has_width, syntax in zip(is_char, written, strict=True)
    ):
        return _aligned(bound, widths)
    return bound


def _aligned(values: Sequence[exp.Expr], widths: Mapping[str, int]) -> Sequence[exp.Expr]:
    """CHAR columns and constants, all as wide as the widest. A number makes Spark cast, and not pad."""
    if any(value.is_number or isinstance(value, exp.Boolean) for value in values):
        return values
    if not all(_width(value, widths) or value.is_string or isinstance(value, exp.Null) for value in values):
        raise Unsupported("a CHAR column compared with a computed constant is not maintained incrementally")
    widest = max(len(value.name) if value.is_string else _width(value, widths) for value in values)

    def widened(value: exp.Expr) -> exp.Expr:
        if value.is_string:
            return exp.convert(value.name.ljust(widest))
        return call("rpad", value, widest) if 0 < _width(value, widths) < widest else value

    return [*map(widened, values)]


def _width(value: exp.Expr, widths: Mapping[str, int]) -> int:
    return widths.get(value.name, 0) if isinstance(value, exp.Column) else 0


def _is_constant(syntax: exp.Expr) -> bool:
    return not columns_of(syntax) and not syntax.find(exp.Query) and not isinstance(syntax, exp.Identifier)
