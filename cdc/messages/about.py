"""A message's metadata, such as its operation, log position and transaction, as SQL over its parsed `body`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from streamer.cdc.messages import frames, positions
from streamer.cdc.messages.codecs import ddl, struct_type
from streamer.cdc.messages.layouts import Layout
from streamer.sql_text import quote

_TEXT, _LONG = T.StringType(), T.LongType()
_SOURCE: dict[str, T.DataType] = {
    **dict.fromkeys(("sequence", "file", "snapshot", "name", "db", "schema", "table"), _TEXT),
    **dict.fromkeys(("commit_lsn", "scn", "commit_scn"), _TEXT),
    **dict.fromkeys(("lsn", "pos", "ts_ms", "server_id"), _LONG),
}
_DETAILS: dict[str, T.DataType] = dict.fromkeys(("row", "change_lsn", "event_serial_no", "rs_id", "ssn"), _TEXT)
_TRANSACTION = {"id": _TEXT, "data_collection_order": _LONG}
_CLOCKS = {"ts_ns": 1, "ts_us": 1000, "ts_ms": 1_000_000}


def transaction_of(id: str) -> str:
    """SQL for a transaction's id, without the event's LSN that PostgreSQL adds after a colon."""
    return f"IF({id} RLIKE '^[0-9]+:[0-9]+$', substring_index({id}, ':', 1), {id})"


@dataclass(frozen=True)
class About:
    """Builds the SQL for the metadata of one layout's messages. `is_keyless` adds what tells equal events apart."""

    layout: Layout
    is_keyless: bool = False

    def parsed(self, row: Mapping[str, T.DataType]) -> str:
        """The SQL of `body`. `row` has an envelope's images, or a flattened record's own fields."""
        source = _SOURCE | (_DETAILS if self.is_keyless else {})
        source = {name: type for name, type in source.items() if self._has(name)} or _SOURCE
        wanted: dict[str, T.DataType]
        if self.layout.is_envelope:
            wanted = {
                "source": struct_type(list(source.items())),
                "transaction": struct_type(list(_TRANSACTION.items())),
            }
            wanted |= {"op": _TEXT} | dict.fromkeys(_CLOCKS if self.is_keyless else (), _LONG)
        else:
            wanted = {f"__{via}{name}": type for name, type in source.items() for via in ("", "source_")}
            wanted |= dict.fromkeys(("__op", "__deleted"), _TEXT)
        return self.layout.parse("IF(FALSE, value, NULL)" if self.layout.fault else "value", wanted | dict(row))

    @property
    def op(self) -> str:
        said = self._get(_TEXT, "op")
        if not self.layout.is_envelope:
            said = f"IF({self._get(_TEXT, '__deleted')} = 'true', 'd', coalesce({self._get(_TEXT, '__op')}, 'u'))"
        return f"IF(value_frame = '{frames.NONE}', 'x', {said})"

    @property
    def columns(self) -> dict[str, str]:
        def of_envelope(type: T.DataType, *path: str) -> str:
            return self._get(type, *path) if self.layout.is_envelope else f"CAST(NULL AS {ddl(type)})"

        source, txn = self._source, of_envelope(_TEXT, "transaction", "id")
        found = {
            "position": positions.of_event(source),
            "snapshot": source("snapshot"),
            "committed_at": source("ts_ms"),
            "server": source("server_id"),
            "origin": f"xxhash64({source('name')}, {', '.join(self._table)})",
            "collection": f"IF({txn} IS NULL, NULL, {self._collection})",
            "txn": transaction_of(txn),
            "txn_order": of_envelope(_LONG, "transaction", "data_collection_order"),
        }
        if self.is_keyless:
            clocks = (f"try_multiply({of_envelope(_LONG, name)}, {factor})" for name, factor in _CLOCKS.items())
            found["processed_at"] = f"coalesce({', '.join(clocks)})"
            found["is_signalled"] = f"coalesce(NOT {self._is_anew}, FALSE)"
            found["detail"] = f"xxhash64({', '.join(map(source, [*_DETAILS, 'scn']))})"
        return found

    def outline(self, framed: DataFrame) -> DataFrame:
        """The events' metadata alone, without their rows. `is_anew` says that the connector had seen no commit yet."""
        rows = framed.selectExpr("partition", "offset", "sent_at", "value_frame", f"{self.parsed({})} AS body")
        columns = self.columns | {
            "said": self.op,
            "connector": self._source("name"),
            "collection": self._collection,
            "is_anew": f"coalesce({self._is_anew}, FALSE)",
        }
        rows = rows.selectExpr("* EXCEPT (body)", *(f"{value} AS {name}" for name, value in columns.items()))
        return rows.selectExpr("*", "IF(said = 'r' AND snapshot = 'incremental', 'u', said) AS op")

    @property
    def _is_anew(self) -> str:
        """NULL unless the database is PostgreSQL, whose events name the commit before them."""
        return f"startswith({self._source('sequence')}, '[null')"

    @property
    def _table(self) -> list[str]:
        """SQL for the parts of the source table's name. SQL Server and Oracle put the database before the schema."""
        source = self._source
        database = f"IF(coalesce({source('commit_lsn')}, {source('scn')}) IS NULL, NULL, {source('db')})"
        return [database, f"coalesce({source('schema')}, {source('db')})", source("table")]

    @property
    def _collection(self) -> str:
        return f"nullif(concat_ws('.', {', '.join(self._table)}), '')"

    def _has(self, name: str) -> bool:
        return self.layout.source is None or name in self.layout.source

    def _get(self, type: T.DataType, *path: str) -> str:
        return f"CAST({f'body.{quote(*path)}' if self.layout.has(*path) else 'NULL'} AS {ddl(type)})"

    def _source(self, name: str) -> str:
        type = (_SOURCE | _DETAILS)[name]
        if self.layout.is_envelope:
            return self._get(type, "source", name) if self._has(name) else f"CAST(NULL AS {ddl(type)})"
        # In a flattened record, __ts_ms is the connector's time and not the database's.
        spellings = [f"__source_{name}", *([] if name == "ts_ms" else [f"__{name}"])]
        return f"coalesce({', '.join(self._get(type, spelling) for spelling in spellings)})"
