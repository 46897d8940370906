"""Spark's SQL and types in DuckDB's terms."""

import re
from functools import cache, lru_cache
from pathlib import Path

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.dialects.spark import Spark

from streamer.operators import types
from streamer.operators.dialect import parenthesised
from tests.harness.duck_aggregates import as_spark_means

# Spark's functions that sqlglot does not translate, or not as the plans use them, are DuckDB macros.
MACROS = "".join(path.read_text() for path in sorted(Path(__file__).with_name("macros").glob("*.sql")))
UNTRANSLATED = {*re.findall(r"CREATE MACRO (\w+)", MACROS), "count", "sum", "abs", "coalesce", "hex", "least"}
TYPE_NAMES = {
    "INTEGER": "INT",
    "HUGEINT": "BIGINT",
    "VARCHAR": "STRING",
    "BLOB": "BINARY",
    '"NULL"': "VOID",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMP",
}
SPARK, DUCKDB = Spark(), DuckDB()
_PRINTED = {"expressions", "from_", "joins", "laterals", "where", "group"}


def type_of(duck):
    if duck.id == "decimal":
        return types.decimal(*(value for _, value in duck.children))
    if duck.id == "list":
        return types.array(type_of(duck.children[0][1]))
    if duck.id == "map":
        return types.mapping(*(type_of(part) for _, part in duck.children))
    if duck.id == "struct":
        return types.struct((name, type_of(part)) for name, part in duck.children)
    return types.primitive(TYPE_NAMES.get(str(duck), str(duck)))


@cache
def _data_type(text):
    return exp.DataType.build(text.replace("VOID", "INT"), dialect=SPARK)


def _translated(node):
    if isinstance(node, exp.DataType) and node.this == exp.DType.USERDEFINED:
        return _data_type(node.args["kind"]).copy()
    if not isinstance(node, exp.Anonymous):
        return node
    name, arguments = node.name.lower(), list(node.expressions)
    if name == "forall":
        arguments = [exp.Transform(this=arguments[0], expression=arguments[1]), exp.Null()]
    if name == "any_value":
        arguments = arguments[:1]  # DuckDB's always passes over NULLs
    if name == "struct":
        names = [a.alias or f"col{n}" for n, a in enumerate(arguments, 1)]
        pairs = zip(names, arguments, strict=True)
        return exp.Struct(
            expressions=[exp.PropertyEQ(this=exp.to_identifier(n), expression=a.unalias()) for n, a in pairs]
        )
    if name == "transform":
        return exp.Transform.from_arg_list(arguments)
    build = Spark.Parser.FUNCTIONS.get(name.upper())
    if build is None or name in UNTRANSLATED or name == "any_value":
        return exp.Anonymous(this=name, expressions=arguments)
    try:
        return build(arguments)
    except TypeError:
        return build(arguments, dialect=SPARK)


def to_duckdb(tree):
    """A plan's tree as DuckDB's SQL.

    Most of a plan is nested SELECTs that list columns. They are the same in both dialects, and are printed here,
    which is several times faster than copying them for sqlglot.
    """
    kind, clauses = type(tree), {key for key, value in tree.args.items() if value}
    if kind in (exp.Column, exp.Table) and clauses == {"this"} and _is_bare(tree.this):
        return tree.this.this
    if kind is exp.Alias and _is_bare(tree.args["alias"]):
        return f"{to_duckdb(tree.this)} AS {tree.alias}"
    if kind is exp.Subquery and clauses == {"this"}:
        return f"({to_duckdb(tree.this)})"
    if kind is exp.Union and clauses == {"this", "expression"}:
        return f"{to_duckdb(tree.this)} UNION ALL {to_duckdb(tree.expression)}"
    if kind is exp.Select and clauses <= _PRINTED and _is_plain(tree):
        return _select(tree)
    return _generated(tree)


def _is_bare(name):
    return type(name) is exp.Identifier and not name.quoted and ("__" in name.this or name.this.startswith("_st_"))


def _is_plain(select):
    source, group = select.args.get("from_"), select.args.get("group")
    return (
        source is not None
        and type(source.this) in (exp.Table, exp.Subquery)
        and all(join.args.get("on") for join in select.args.get("joins") or [])
        and (group is None or list(group.args) == ["expressions"])
    )


def _select(select):
    parts = ["SELECT", ", ".join(map(to_duckdb, select.expressions)), "FROM", to_duckdb(select.args["from_"].this)]
    for join in select.args.get("joins") or []:
        parts += [join.kind or join.side, "JOIN", to_duckdb(join.this), "ON", to_duckdb(join.args["on"])]
    parts += map(_generated, select.args.get("laterals") or [])
    if where := select.args.get("where"):
        parts += ["WHERE", to_duckdb(where.this)]
    if group := select.args.get("group"):
        parts += ["GROUP BY", ", ".join(map(to_duckdb, group.expressions))]
    return " ".join(parts)


@lru_cache(maxsize=4096)
def _generated(tree):
    root = exp.Paren(this=parenthesised(tree))
    for node in reversed(list(root.find_all(exp.Anonymous, exp.DataType))):
        if (translated := _translated(node)) is not node:
            # Building the translation may have taken the node's children, but not its place.
            node.parent.set(node.arg_key, translated, node.index)
    return DUCKDB.generate(as_spark_means(root).this, copy=False)


@lru_cache(maxsize=256)
def transpiled(text):
    """A user's Spark SQL as DuckDB's. No code of the planner's has a hand in it."""
    return DUCKDB.generate(as_spark_means(SPARK.parse(text)[0]), copy=False)
