"""Spark's SQL and types in DuckDB's terms."""

import re
from functools import cache
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.dialects.spark import Spark

from operators import types
from operators.dialect import parenthesised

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
SPARK = Spark()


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
    """A plan's tree as DuckDB's SQL."""
    root = exp.Paren(this=parenthesised(tree))
    for node in reversed(list(root.walk())):
        if (translated := _translated(node)) is not node:
            # Building the translation may have taken the node's children, but not its place.
            node.parent.set(node.arg_key, translated, node.index)
    return root.this.sql("duckdb", copy=False)


def transpiled(text):
    """A user's Spark SQL as DuckDB's, by sqlglot alone: no code of the planner's has a hand in it."""
    return sqlglot.transpile(text, read="spark", write="duckdb")[0]
