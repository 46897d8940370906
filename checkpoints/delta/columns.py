"""A Delta table's columns and those of its change feed, as plans see them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from streamer.checkpoints.java import select
from streamer.operators import types
from streamer.operators.plan import WEIGHT
from streamer.operators.types import Type
from streamer.sql_text import quote

CHANGE_TYPE = "_change_type"
FEED_COLUMNS = (CHANGE_TYPE, "_commit_version", "_commit_timestamp")
PHYSICAL_NAME = "delta.columnMapping.physicalName"

_DECLARED = "__CHAR_VARCHAR_TYPE_STRING"


def type_of(found: T.DataType) -> Type:
    match found:
        case T.DecimalType():
            return types.decimal(found.precision, found.scale)
        case T.ArrayType():
            return types.array(type_of(found.elementType))
        case T.MapType():
            return types.mapping(type_of(found.keyType), type_of(found.valueType))
        case T.StructType():
            return types.struct((field.name, type_of(field.dataType)) for field in found.fields)
        case T.CharType() | T.VarcharType():
            return types.STRING
        case T.UserDefinedType():
            return Type(types.Kind.OTHER, found.simpleString())
    return types.primitive(found.simpleString().upper())


def types_of(schema: T.StructType) -> list[Type]:
    return [type_of(field.dataType) for field in schema.fields]


def declared_type(field: T.StructField) -> str:
    """Its type as it was written, if that has a CHAR or a VARCHAR in it."""
    return str(field.metadata.get(_DECLARED, ""))


def is_padded(field: T.StructField) -> bool:
    """Spark pads what is compared with a CHAR(n) column, but only where it sees the column itself."""
    return "char(" in declared_type(field).replace("varchar(", "")


def char_width(field: T.StructField) -> int:
    found = re.fullmatch(r"char\((\d+)\)", declared_type(field))
    return int(found[1]) if found else 0


def as_plans_read(rows: DataFrame, schema: T.StructType | None = None) -> DataFrame:
    """The rows with each CHAR(n) column as a plain string. Some writers, and a stream, leave out its padding.

    Their table's `schema` spares asking Spark for it.
    """
    for field in (schema or rows.schema).fields:
        if width := char_width(field):
            column = F.col(quote(field.name))
            value = F.rpad(column, F.greatest(F.length(column), F.lit(width)), " ")
            rows = rows.withColumn(field.name, value)
    return rows


def physical_names(field: T.StructField, prefix: str = "") -> Iterator[tuple[str, str]]:
    """A column and the fields within it, each with the name that it has in the files, where that is another."""
    name, pending = prefix + field.name, [field.dataType]
    if (stored := field.metadata.get(PHYSICAL_NAME, field.name)) != field.name:
        yield name, stored
    while pending:
        match pending.pop():
            case T.StructType(fields=parts):
                yield from (pair for part in parts for pair in physical_names(part, f"{name}."))
            case T.ArrayType(elementType=item):
                pending.append(item)
            case T.MapType(keyType=key, valueType=value):
                pending += [key, value]


def signed(feed: DataFrame, weight: str, schema: T.StructType | None = None) -> DataFrame:
    """The feed's rows, with a weight column in place of the feed's own."""
    sign = f"CASE WHEN {CHANGE_TYPE} IN ('insert', 'update_postimage') THEN 1 ELSE -1 END AS {weight}"
    return select(feed, *(quote(name) for name in (schema or feed.schema).names if name not in FEED_COLUMNS), sign)


def as_delta(feed: DataFrame, schema: T.StructType | None = None) -> DataFrame:
    """A feed's rows as plans read them. `schema` is its table's, if the feed is known to have just those columns."""
    return signed(as_plans_read(feed, schema), WEIGHT.name, schema)
