"""The writes that Delta's own commands make, each with its frontier.

They are a table's first, one that changes its columns, and any to a table that Streamer's merge is not tested on.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, DataFrameWriter
from pyspark.sql import functions as F
from pyspark.sql import types as T

from streamer.checkpoints.delta.columns import type_of
from streamer.checkpoints.delta.direct.commits import Commit
from streamer.checkpoints.delta.direct.log import CHANGE_FEED, COLUMN_MAPPING, DeltaLog, Head
from streamer.checkpoints.delta.direct.properties import set_properties
from streamer.checkpoints.delta.storing import Storing
from streamer.operators.plan import DELETE, INSERT, OPERATION
from streamer.sql_text import quote

# Parquet cannot have these in a column's name.
_NEEDS_MAPPING = set(" ,;{}()\n\t=")
# Only a new table is given the features of its types unasked.
_FEATURES = {"TIMESTAMP_NTZ": "timestampNtz", "VARIANT": "variantType"}


def append(log: DeltaLog, commit: Commit, rows: DataFrame) -> None:
    rows.write.format("delta").options(**commit.options).mode("append").save(log.location)


def overwrite(log: DeltaLog, commit: Commit, rows: DataFrame) -> None:
    rows.write.format("delta").options(**commit.options).mode("overwrite").save(log.location)


def merge(log: DeltaLog, commit: Commit, changes: DataFrame, fields: Sequence[str], sought: Mapping[str, str]) -> None:
    """`changes` has the fields' new values and each row's operation. Its `sought` columns find a stored row."""
    view, operation, names = f"_st_merged_{uuid.uuid4().hex}", f"s.{OPERATION.name}", list(map(quote, fields))
    same = [f"{operation} <> '{INSERT}'", *(f"t.{quote(field)} <=> s.{column}" for field, column in sought.items())]
    changes.createTempView(view)
    try:
        with commit.in_session(with_transaction=True):
            log.spark.sql(
                f"MERGE INTO {quote('delta', log.location)} t USING {view} s ON {' AND '.join(same)} "
                f"WHEN MATCHED AND {operation} = '{DELETE}' THEN DELETE "
                f"WHEN MATCHED THEN UPDATE SET {', '.join(f't.{name} = s.{name}' for name in names)} "
                f"WHEN NOT MATCHED AND {operation} = '{INSERT}' "
                f"THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f's.{name}' for name in names)})"
            )
    finally:
        # The public call would analyse the view again, to find it in the cache.
        log.spark._jsparkSession.sessionState().catalog().dropTempView(view)


def reshape(log: DeltaLog, head: Head | None, commit: Commit, rows: DataFrame, storing: Storing) -> None:
    """Make a table of some rows, or give one their columns. What users have said of a column that stays is kept."""
    parts = list(type_of(rows.schema).walk())
    needs_mapping = any(_NEEDS_MAPPING & set(name) for part in parts for name, _ in part.parts)

    def writer(rows: DataFrame) -> DataFrameWriter:
        return rows.write.format("delta").partitionBy(*storing.partition_by)

    if head is None:
        properties = {key: value for key, value in storing.properties.items() if key.startswith("delta.")}
        if needs_mapping:
            writer(rows.limit(0)).options(**properties, **{COLUMN_MAPPING: "name"}).save(log.location)
            overwrite(log, commit, rows)
        else:
            options = properties | commit.options | {"overwriteSchema": "true"}
            writer(rows).options(**options).mode("overwrite").save(log.location)
        return
    needed = {_FEATURES[part.sql] for part in parts if part.sql in _FEATURES}
    if missing := needed.difference(head.protocol.get("readerFeatures", ())):
        set_properties(log, {f"delta.feature.{name}": "supported" for name in sorted(missing)})
    if head.cluster_columns:
        log.spark.sql(f"ALTER TABLE {quote('delta', log.location)} CLUSTER BY NONE")
    # Delta will not write rows and change mapped columns in one commit while the change feed is on.
    if is_mapped := needs_mapping or head.is_mapped:
        set_properties(log, {CHANGE_FEED: "false"})
    try:
        if is_mapped and not head.is_mapped:
            set_properties(log, {COLUMN_MAPPING: "name"})
        options = commit.options | {"overwriteSchema": "true"}
        writer(_with_comments(rows, head.schema)).options(**options).mode("overwrite").save(log.location)
    finally:
        if is_mapped:
            set_properties(log, {CHANGE_FEED: "true"})


def _with_comments(rows: DataFrame, old: T.StructType) -> DataFrame:
    def column(was: T.StructField, now: T.StructField) -> Column:
        value = F.col(quote(now.name)) if was.dataType == now.dataType else F.col(quote(now.name)).cast(now.dataType)
        return value.alias(now.name, metadata=now.metadata)

    schema = _commented(rows.schema, old)
    assert isinstance(schema, T.StructType)
    return rows.select(*map(column, rows.schema.fields, schema.fields))


def _commented(new: T.DataType, old: T.DataType | None) -> T.DataType:
    match new, old:
        case T.StructType(), T.StructType():
            known = {field.name.lower(): field for field in old.fields}
            return T.StructType([_commented_field(field, known.get(field.name.lower())) for field in new.fields])
        case T.ArrayType(), T.ArrayType():
            return T.ArrayType(_commented(new.elementType, old.elementType), new.containsNull)
        case T.MapType(), T.MapType():
            key, value = _commented(new.keyType, old.keyType), _commented(new.valueType, old.valueType)
            return T.MapType(key, value, new.valueContainsNull)
    return new


def _commented_field(new: T.StructField, old: T.StructField | None) -> T.StructField:
    said = {"comment": old.metadata["comment"]} if old and "comment" in old.metadata else {}
    return T.StructField(new.name, _commented(new.dataType, old and old.dataType), new.nullable, new.metadata | said)
