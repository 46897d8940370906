"""The name that PostgreSQL gives a select item without an alias."""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.lowering.postgres.calls import CLAUSES, called_name
from streamer.operators.lowering.postgres.parser import name_of

_FIXED: dict[type[exp.Expr], str] = {
    exp.Array: "array",
    exp.AtTimeZone: "timezone",
    exp.CurrentDate: "current_date",
    exp.CurrentTimestamp: "current_timestamp",
    exp.Exists: "exists",
    exp.Extract: "extract",
    exp.Localtimestamp: "localtimestamp",
    exp.StrPosition: "position",
    exp.Substring: "substring",
    exp.Unnest: "unnest",
}
_TYPES = {
    "BOOLEAN": "bool",
    "SMALLINT": "int2",
    "INT": "int4",
    "BIGINT": "int8",
    "DECIMAL": "numeric",
    "FLOAT": "float4",
    "DOUBLE": "float8",
}


def output_name(item: exp.Expr) -> str:
    return _strong(item) or _weak(item) or "?column?"


def _strong(node: exp.Expr) -> str | None:
    """The name of a column or a function, which shows through casts and from the ELSE of a CASE."""
    if isinstance(node, exp.Alias):
        return name_of(node.args["alias"])
    if isinstance(node, exp.Column):
        return name_of(node.this)
    if isinstance(node, exp.Identifier):
        return name_of(node)
    if isinstance(node, exp.Anonymous):
        return called_name(node)
    if isinstance(node, exp.Dot):
        return _strong(node.expression)
    if isinstance(node, (exp.Paren, exp.Cast, exp.Bracket, exp.Collate, *CLAUSES)):
        return _strong(node.this)
    if isinstance(node, exp.Case):
        return _strong(node.args["default"]) if node.args.get("default") else None
    if isinstance(node, exp.Subquery):
        return output_name(node.selects[0]) if node.selects else "column1"
    if isinstance(node, exp.Trim):
        return {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "btrim")
    return _FIXED.get(type(node))


def _weak(node: exp.Expr) -> str | None:
    if isinstance(node, (exp.Paren, exp.Bracket, exp.Collate)):
        return _weak(node.this)
    if isinstance(node, exp.Cast):
        type = node.to.expressions[0] if node.to.this == exp.DType.ARRAY else node.to
        return _TYPES.get(type.this.name, str(type.this.name).lower())
    return "case" if isinstance(node, exp.Case) else None
