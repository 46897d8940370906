"""Reading chosen files of a Delta table, with no job to list them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from streamer.checkpoints.delta.common.entries import MOST_PLAIN_FILES, NUMBER, DataFile
from streamer.checkpoints.delta.common.heads import Head
from streamer.checkpoints.delta.common.log import DeltaLog
from streamer.checkpoints.delta.direct.snapshots import DELTA, base_of
from streamer.checkpoints.java import java_class, note_shape, scala_object, select, static

_SOURCES = "org.apache.spark.sql.execution.datasources"
_PARQUET = f"{_SOURCES}.parquet.ParquetFileFormat"
plain_scans: WeakSet[DataFrame] = WeakSet()


def read_files(log: DeltaLog, head: Head, files: Sequence[DataFile], more: StructField | None = None) -> DataFrame:
    """The live rows of some files that were written with the head's columns, and perhaps one `more`."""
    schema = StructType([*head.schema.fields, *([more] if more else [])])
    if (rows := _read_plain(log, head, files, schema)) is not None:
        return rows
    rows = read_by_delta(log, head, files)
    if more is None:
        return rows
    relation = _relation(rows)
    wider = relation.dataSchema().add(more.name, more.dataType.simpleString())
    return _with(log, relation, wider, relation.fileFormat())


def read_by_delta(log: DeltaLog, head: Head, files: Sequence[DataFile]) -> DataFrame:
    """With their partitions' values, their columns' names of today, and what Delta shows as `_metadata`."""
    none = scala_object("scala.None")
    return DataFrame(
        base_of(head).deltaLog().createDataFrame(base_of(head), as_actions(log, files), False, none), log.spark
    )


def are_plain(head: Head, files: Sequence[DataFile]) -> bool:
    is_plain = head.is_plain and not head.partition_columns and all(file.is_plain for file in files)
    return is_plain and 0 < len(files) <= MOST_PLAIN_FILES


def _read_plain(log: DeltaLog, head: Head, files: Sequence[DataFile], schema: StructType) -> DataFrame | None:
    """The files as Parquet, if that is all they are. It takes half the time to plan."""
    if not are_plain(head, files):
        return None
    none, paths = scala_object("scala.None"), scala_object("scala.collection.immutable.Nil")
    for file in reversed(files):
        paths = paths.prepended(java_class("org.apache.hadoop.fs.Path")(log.place_of(file)))
    # A DataFrameReader would also search the class path for the format, and the folders for partitions.
    session, (flat, unpartitioned, options, parquet) = log.spark._jsparkSession, _constants(java_class(_PARQUET))
    listed = session, paths, options, none, scala_object(f"{_SOURCES}.NoopCache"), unpartitioned, none
    index = java_class(f"{_SOURCES}.InMemoryFileIndex")(*listed)
    # Spark passes over a file that is gone or cut to nothing, where Delta fails. It reads one that is named twice once.
    if index.sizeInBytes() != sum(file.size for file in files) or len({file.path for file in files}) < len(files):
        return None
    columns = _in_java(java_class("org.apache.spark.sql.types.DataType"), schema.json())
    relation = java_class(f"{_SOURCES}.HadoopFsRelation")(index, flat, columns, none, parquet, options, session)
    plain_scans.add(rows := DataFrame(session.baseRelationToDataFrame(relation), log.spark))
    return note_shape(rows, schema.json())


@lru_cache(maxsize=1)
def _constants(parquet: Any) -> tuple[Any, Any, Any, Any]:
    """No columns, no partitions, no options, and the format."""
    unpartitioned = java_class(f"{_SOURCES}.PartitionSpec").emptySpec()
    options = java_class("scala.collection.immutable.HashMap")()
    return unpartitioned.partitionColumns(), java_class("scala.Some")(unpartitioned), options, parquet()


@lru_cache(maxsize=256)
def _in_java(types: Any, schema: str) -> Any:
    return types.fromJson(schema).asNullable()


def with_places(log: DeltaLog, head: Head, scan: DataFrame, file: str, row: str) -> DataFrame:
    """The rows of a scan of the head, with two more columns: each one's file's number, and its index there."""
    is_hidden = scan not in plain_scans and "deletionVectors" not in head.protocol.get("readerFeatures", ())
    if is_hidden and (relation := _relation(scan)).fileFormat().getClass().getSimpleName().startswith("Delta"):
        # Delta shows a row's index only where the protocol allows deletion vectors. Only this read is told that.
        feature = scala_object(f"{DELTA}.DeletionVectorsTableFeature")
        protocol = (
            base_of(head)
            .protocol()
            .merge(
                java_class("scala.Option")
                .apply(java_class(f"{DELTA}.actions.Protocol").forTableFeature(feature))
                .toList()
            )
        )
        scan = _with(
            log,
            relation,
            relation.dataSchema(),
            base_of(head).deltaLog().fileFormat(protocol, base_of(head).metadata()),
        )
    metadata = "_metadata"
    if metadata in map(str.lower, head.schema.names):
        scan, metadata = scan.select("*", scan.metadataColumn(metadata).alias(file)), file
    stored = f"* EXCEPT ({file})" if metadata == file else "*"
    return select(scan, stored, f"{NUMBER.format(metadata)} AS {file}", f"{metadata}.row_index AS {row}")


def as_action(log: DeltaLog, action: dict[str, Any]) -> Any:
    return static(f"{DELTA}.actions.Action", "fromJson")(json.dumps({"add": action}))


def as_actions(log: DeltaLog, files: Sequence[DataFile]) -> Any:
    """A Scala sequence of Delta's own AddFile. It is for reading, so they have no statistics."""
    text = json.dumps([{key: value for key, value in file.action.items() if key != "stats"} for file in files])
    mapper = static(f"{DELTA}.util.JsonUtils", "mapper")()
    listed = mapper.getTypeFactory().constructFromCanonical(
        f"scala.collection.immutable.Vector<{DELTA}.actions.AddFile>"
    )
    return mapper.readValue(text, listed)


def _relation(scan: DataFrame) -> Any:
    return scan._jdf.logicalPlan().collectLeaves().head().relation()


def _with(log: DeltaLog, relation: Any, schema: Any, format: Any) -> DataFrame:
    """The same files, read with other columns or in another way."""
    session, parts = log.spark._jsparkSession, (relation.location(), relation.partitionSchema(), schema)
    other = relation.copy(*parts, relation.bucketSpec(), format, relation.options(), session)
    return DataFrame(session.baseRelationToDataFrame(other), log.spark)
