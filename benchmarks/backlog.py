"""Change events of one table, with the fields that Debezium's PostgreSQL connector sends."""

from __future__ import annotations

import json
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from benchmarks import servers
from streamer.sql_text import literal

TABLE = "shop.public.sales"
ROW = "id BIGINT, customer BIGINT, store INT, amount DECIMAL(10,2), note STRING"

_CLOCKS = "now AS ts_ms, now * 1000 AS ts_us, now * 1000000 AS ts_ns"


def messages(spark: SparkSession, count: int, *, with_schemas: bool) -> DataFrame:
    """In the order of their positions: 40% inserts, 50% updates from all over, and 10% deletes."""
    keys, deletes = int(count * 0.4), int(count * 0.9)
    kinds = spark.range(0, count, 1, 1).selectExpr(
        "id + 1 AS lsn",
        "unix_millis(now()) AS now",
        f"CASE WHEN id < {keys} THEN 'c' WHEN id < {deletes} THEN 'u' ELSE 'd' END AS op",
        f"CASE WHEN id < {keys} THEN id WHEN id < {deletes} THEN pmod(xxhash64(id), {keys}) "
        f"ELSE 3 * (id - {deletes}) END AS id",
    )
    row = (
        "struct(id, pmod(xxhash64(id, 1), 10000) AS customer, pmod(xxhash64(id, 2), 1000) AS store, "
        "format_string('%.2f', pmod(xxhash64(lsn), 100000) / 100) AS amount, hex(xxhash64(id, 4)) AS note)"
    )
    source = (
        f"struct('{servers.DEBEZIUM}' AS version, 'postgresql' AS connector, 'shop' AS name, {_CLOCKS}, "
        """'false' AS snapshot, 'shop' AS db, format_string('["%d","%d"]', lsn - 1, lsn) AS sequence, """
        "'public' AS schema, 'sales' AS table, lsn AS txId, lsn, NULL AS xmin)"
    )
    value = (
        f"struct(IF(op = 'd', {row}, NULL) AS before, IF(op = 'd', NULL, {row}) AS after, {source} AS source, "
        f"NULL AS transaction, op, {_CLOCKS})"
    )

    def text(payload: str, schema: dict[str, Any]) -> str:
        bare = f"to_json({payload}, map('ignoreNullFields', 'false'))"
        opening = '{"schema":' + json.dumps(schema, separators=(",", ":")) + ',"payload":'
        return f"concat({literal(opening)}, {bare}, '}}')" if with_schemas else bare

    key = _struct(f"{TABLE}.Key", _fields("int64", "id"))
    return kinds.selectExpr(f"{text('struct(id)', key)} AS key", f"{text(value, _envelope())} AS value")


def _envelope() -> dict[str, Any]:
    row = _fields("int64", "id customer?") + _fields("int32", "store?") + _fields("string", "amount? note?")
    source = _fields("string", "version connector name snapshot? db sequence? schema table")
    source += _fields("int64", "ts_ms ts_us? ts_ns? txId? lsn? xmin?")
    transaction = _fields("string", "id") + _fields("int64", "total_order data_collection_order")
    blocks = [
        *(_struct(f"{TABLE}.Value", row, optional=True, field=side) for side in ("before", "after")),
        _struct("io.debezium.connector.postgresql.Source", source, field="source"),
        _struct("event.block", transaction, optional=True, field="transaction"),
    ]
    return _struct(f"{TABLE}.Envelope", blocks + _fields("string", "op") + _fields("int64", "ts_ms? ts_us? ts_ns?"))


def _fields(type: str, names: str) -> list[dict[str, Any]]:
    """A question mark follows the name of one that is optional."""
    return [{"type": type, "optional": name.endswith("?"), "field": name.rstrip("?")} for name in names.split()]


def _struct(name: str, fields: list[dict[str, Any]], **more: object) -> dict[str, Any]:
    return {"type": "struct", "fields": fields, "optional": False, "name": name, **more}
