"""Spark's answers to the planner's questions."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as spark_types
from sqlglot import exp

from streamer.operators import types
from streamer.operators.dialect import render
from streamer.operators.environment import Field, Source
from streamer.operators.errors import Unsupported
from streamer.operators.types import Type
from streamer.spark import failures, plans
from streamer.sql_text import quote

_DECLARED = "__CHAR_VARCHAR_TYPE_STRING"


def type_of(found: spark_types.DataType) -> Type:
    match found:
        case spark_types.DecimalType():
            return types.decimal(found.precision, found.scale)
        case spark_types.ArrayType():
            return types.array(type_of(found.elementType))
        case spark_types.MapType():
            return types.mapping(type_of(found.keyType), type_of(found.valueType))
        case spark_types.StructType():
            return types.struct((field.name, type_of(field.dataType)) for field in found.fields)
        case spark_types.CharType() | spark_types.VarcharType():
            return types.STRING
        case spark_types.UserDefinedType():
            return Type(types.Kind.OTHER, found.simpleString())
    return types.primitive(found.simpleString().upper())


def types_of(schema: spark_types.StructType) -> list[Type]:
    return [type_of(field.dataType) for field in schema.fields]


def declared_type(field: spark_types.StructField) -> str:
    """Its type as it was written, if that has a CHAR or a VARCHAR in it."""
    return str(field.metadata.get(_DECLARED, ""))


def is_padded(field: spark_types.StructField) -> bool:
    """Spark pads what is compared with a CHAR(n) column, but only where it sees the column itself."""
    return "char(" in declared_type(field).replace("varchar(", "")


def _width(field: spark_types.StructField) -> int:
    found = re.fullmatch(r"char\((\d+)\)", declared_type(field))
    return int(found[1]) if found else 0


def as_source(name: str, title: str, schema: spark_types.StructType) -> Source:
    def as_field(field: spark_types.StructField) -> Field:
        is_nested = is_padded(field) and not _width(field)
        obstacle = f"the CHAR inside {field.name} is not maintained incrementally" if is_nested else None
        return Field(field.name, type_of(field.dataType), obstacle, _width(field))

    return Source(name, title, tuple(map(as_field, schema.fields)))


def as_plans_read(rows: DataFrame) -> DataFrame:
    """The rows with each CHAR(n) column as a plain string. Some writers, and a stream, leave out its padding."""
    for field in rows.schema.fields:
        if width := _width(field):
            column = F.col(quote(field.name))
            value = F.rpad(column, F.greatest(F.length(column), F.lit(width)), " ")
            rows = rows.withColumn(field.name, value)
    return rows


def rejected(error: BaseException) -> Unsupported:
    return Unsupported(f"Spark does not accept the planner's form of it: {failures.describe(error)}")


class SparkEnvironment:
    def __init__(self, session: SparkSession, sources: Mapping[str, Source], aggregates: frozenset[str]) -> None:
        self.aggregates = aggregates
        self._session = session
        self._sources = sources
        self._answers: dict[tuple[str, bool], list[Type]] = {}
        """A program is cut again, in another worker's session, when its stored tables are found."""

    def source(self, name: str) -> Source | None:
        return self._sources.get(name)

    def types(self, query: exp.Select, *, row_wise: bool) -> list[Type]:
        if (key := (render(query), row_wise)) not in self._answers:
            self._answers[key] = self._ask(query, *key)
        return self._answers[key]

    def _ask(self, query: exp.Select, text: str, row_wise: bool) -> list[Type]:
        try:
            analysed = plans.analyse_query(self._session, text)
        except failures.SPARK_FAILURES as error:
            raise rejected(error) from error
        if row_wise and not plans.is_row_wise(analysed):
            names = sorted({f"{call.name}()" for call in query.find_all(exp.Anonymous)})
            raise Unsupported(f"one of {', '.join(names)} is not a function of one row, and has no delta rule")
        return types_of(analysed.schema)
