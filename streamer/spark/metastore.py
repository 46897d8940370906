"""The entries of Spark's own catalog, as plain data that can be saved and put back.

Entries go in directly. CREATE TABLE would load each table's log, which takes four times as long even on a local disk,
and CREATE VIEW would give a `SELECT *` the columns of today.
"""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from streamer.checkpoints.java import case_class, java_class, static
from streamer.spark.jvm import forget_tables, items, optional

_CATALYST = "org.apache.spark.sql.catalyst."
Entry = dict[str, Any]
Key = tuple[str, str]
"""A kind, which is database, table or function, and a name. A view is a table."""


def delta_entry(location: str) -> Entry:
    """An external Delta table. Its schema is in its own log."""
    return {"type": "EXTERNAL", "provider": "delta", "location": location}


class Metastore:
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._catalog = spark._jsparkSession.sharedState().externalCatalog()
        self.identity = int(java_class("java.lang.System").identityHashCode(self._catalog))
        self.is_durable = spark.conf.get("spark.sql.catalogImplementation") != "in-memory"

    def entries(self) -> dict[Key, Entry]:
        keys: list[Key] = []
        for database in items(self._catalog.listDatabases()):
            keys += [("database", database)] if database != "default" else []
            keys += [("table", f"{database}.{name}") for name in items(self._catalog.listTables(database))]
            keys += [("function", f"{database}.{name}") for name in items(self._catalog.listFunctions(database, "*"))]
        return {key: entry for key in keys if (entry := self.get(key)) is not None}

    def get(self, key: Key) -> Entry | None:
        kind, (database, _, name) = key[0], key[1].partition(".")
        if not self._catalog.databaseExists(database):
            return None
        if kind == "database":
            found = self._catalog.getDatabase(database)
            return {"location": _text(found.locationUri()), "comment": found.description()}
        if kind == "function":
            exists = self._catalog.functionExists(database, name)
            return _function_entry(self._catalog.getFunction(database, name)) if exists else None
        return (
            _table_entry(self._catalog.getTable(database, name)) if self._catalog.tableExists(database, name) else None
        )

    def functions_named_in(self, text: str) -> dict[str, Entry]:
        """The stored functions that a text may call, directly or through each other."""
        unseen = {
            f"{database}.{name}": name.lower()
            for database in items(self._catalog.listDatabases())
            for name in items(self._catalog.listFunctions(database, "*"))
        }
        found: dict[str, Entry] = {}
        words = set(re.findall(r"\w+", text.lower()))
        while called := sorted(key for key, name in unseen.items() if name in words and key not in found):
            found |= {key: self.get(("function", key)) or {} for key in called}
            bodies = "".join(uri for key in called for _, uri in found[key].get("resources", []))
            words |= set(re.findall(r"\w+", re.sub(r"\\[nrt]", " ", bodies.lower())))
        return found

    def signature(self, name: str) -> str | None:
        """A text that changes when a table or a view is replaced."""
        database, _, table = name.partition(".")
        try:
            return str(self._catalog.getTable(database, table).toString())
        except AnalysisException:
            if self._catalog.databaseExists(database) and self._catalog.tableExists(database, table):
                raise
        return None

    def view_text(self, database: str, view: str) -> str:
        return str(self._catalog.getTable(database, view).viewText().get())

    def put(self, key: Key, entry: Entry) -> None:
        kind, (database, _, name) = key[0], key[1].partition(".")
        exists = self.get(key) is not None
        if kind == "database":
            made = _make("catalog.CatalogDatabase", name=database, description=entry.get("comment") or "",
                         locationUri=_uri(entry["location"]), properties=_map({}))  # fmt: skip
            self._catalog.alterDatabase(made) if exists else self._catalog.createDatabase(made, True)
        elif kind == "function":
            identifier = _make("FunctionIdentifier", funcName=name, database=_some(database))
            kinds = java_class(_CATALYST + "catalog.FunctionResourceType")
            resources = [
                _make("catalog.FunctionResource", resourceType=kinds.fromString(kind), uri=uri)
                for kind, uri in entry["resources"]
            ]
            made = _make(
                "catalog.CatalogFunction", identifier=identifier, className=entry["class"], resources=_list(resources)
            )
            self._catalog.alterFunction(database, made) if exists else self._catalog.createFunction(database, made)
        else:
            made = self._table(database, name, entry)
            self._catalog.alterTable(made) if exists else self._catalog.createTable(made, True)
        forget_tables(self._spark)

    def remove(self, key: Key) -> None:
        """Take an entry out, and leave its files."""
        kind, (database, _, name) = key[0], key[1].partition(".")
        entry = self.get(key)
        if entry is not None and kind == "function":
            self._catalog.dropFunction(database, name)
        elif entry is not None and kind == "table":
            self.put(key, {**entry, "type": "EXTERNAL"})
            self._catalog.dropTable(database, name, True, False)
        forget_tables(self._spark)

    def _table(self, database: str, name: str, entry: Entry) -> Any:
        location = _uri(entry["location"]) if entry.get("location") else None
        storage = _make("catalog.CatalogStorageFormat", locationUri=_some(location), inputFormat=_some(None),
                        outputFormat=_some(None), serde=_some(None), compressed=False,
                        properties=_map(entry.get("options", {})))  # fmt: skip
        return _make(
            "catalog.CatalogTable",
            identifier=_make("TableIdentifier", table=name, database=_some(database)),
            tableType=getattr(java_class(_CATALYST + "catalog.CatalogTableType"), entry["type"])(),
            storage=storage,
            createTime=time.time_ns() // 1_000_000,
            schema=self._spark._jsparkSession.parseDataType(entry.get("schema", '{"type":"struct","fields":[]}')),
            provider=_some(entry.get("provider")),
            partitionColumnNames=_list(entry.get("partitioning", [])),
            properties=_map(entry.get("properties", {})),
            viewText=_some(entry.get("view")),
            comment=_some(entry.get("comment")),
        )


def _function_entry(function: Any) -> Entry:
    """A SQL function keeps its definition in its resources."""
    resources = [[found.resourceType().resourceType(), found.uri()] for found in items(function.resources())]
    return {"class": function.className(), "resources": resources}


def _table_entry(table: Any) -> Entry:
    location = optional(table.storage().locationUri())
    entry = {
        "type": table.tableType().name(),
        "provider": optional(table.provider()),
        "location": _text(location) if location else None,
    }
    if (entry["provider"] or "").lower() == "delta":
        return entry
    return entry | {
        "schema": table.schema().json(),
        "partitioning": items(table.partitionColumnNames()),
        "options": {pair._1(): pair._2() for pair in items(table.storage().properties())},
        "properties": {pair._1(): pair._2() for pair in items(table.properties())},
        "view": optional(table.viewText()),
        "comment": optional(table.comment()),
    }


def _make(name: str, /, **arguments: Any) -> Any:
    return case_class(_CATALYST + name, **arguments)


def _some(value: Any) -> Any:
    return static("scala.Option", "apply")(value)


def _list(values: list[Any]) -> Any:
    return static("org.apache.spark.api.python.PythonUtils", "toSeq")(values)


def _map(values: Mapping[str, str]) -> Any:
    return static("org.apache.spark.api.python.PythonUtils", "toScalaMap")(dict(values))


def _uri(location: str) -> Any:
    return java_class("org.apache.hadoop.fs.Path")(location).toUri()


def _text(uri: Any) -> str:
    return str(java_class("org.apache.hadoop.fs.Path")(uri).toString())
