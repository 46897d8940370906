"""a / b  ->  a DIV b, in a dialect where the quotient of two whole numbers is whole."""

from __future__ import annotations

from typing import Any

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.reading import FieldsOf
from streamer.operators.lowering.syntax import innermost_first


def integer_division(root: exp.Expr, dialect: Dialect, fields_of: FieldsOf) -> None:
    divisions = [node for node in innermost_first(root, exp.Div) if node.args.get("typed")]
    if not divisions:
        return
    for number, node in enumerate(divisions):
        node.meta["division"] = number
    typed = {node.meta.get("division"): node for node in _typed(root.this, dialect, fields_of).find_all(exp.Div)}
    for number, node in enumerate(divisions):
        sides = [typed[number].left, typed[number].right] if number in typed else [exp.Null()]
        node.set("typed", False)
        if all(side.type and side.type.is_type(*exp.DataType.INTEGER_TYPES) for side in sides):
            divisor = exp.Nullif(this=node.right, expression=exp.Literal.number(0)) if node.args.get("safe") else None
            node.replace(exp.IntDiv(this=node.left, expression=divisor or node.right))
        elif not any(side.type and side.type.is_type(*exp.DataType.REAL_TYPES) for side in sides):
            raise Untranslatable(f"the types in {node.sql(dialect)} are unknown, and decide what / means: cast them")


def _typed(query: exp.Expr, dialect: Dialect, fields_of: FieldsOf) -> exp.Expr:
    """A copy with a type on each node. Finding them rewrites the query, so only the types are used."""
    query = query.copy()
    ctes = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    tables: dict[str, Any] = {}
    for table in list(query.find_all(exp.Table)):
        if not isinstance(table.this, exp.Identifier) or (not table.db and table.name.lower() in ctes):
            continue
        if fields := fields_of(tuple(part.name for part in table.parts)):
            name = f"_table{len(tables)}"
            tables[name] = {field.name: exp.DataType.build(field.type.sql, "spark", udt=True) for field in fields}
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
            table.set_kwargs({"this": exp.to_identifier(name), "db": None, "catalog": None})
    schema = MappingSchema(tables, dialect=dialect)
    try:
        query = qualify(query, dialect=dialect, schema=schema, validate_qualify_columns=False)
        return annotate_types(query, schema=schema, dialect=dialect)
    except SqlglotError as error:
        raise Untranslatable(f"the types that decide what / means cannot be found: {error}") from error
