"""Working copies of the TPC-H tables, and rounds of changes to them."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from benchmarks.tpch_data import TABLES
from streamer import Streamer

_ORDER_KEYS = {"orders": "o_orderkey", "lineitem": "l_orderkey"}
# Each table's key, how many there are per unit of scale, and an update that the queries can see.
_UPDATES = {
    "orders": ("o_orderkey", 6_000_000, "o_orderdate = o_orderdate + 40, o_orderpriority = '1-URGENT'"),
    "lineitem": ("l_orderkey", 6_000_000, "l_discount = 0.06, l_quantity = l_quantity + 1, l_shipmode = 'AIR'"),
    "customer": ("c_custkey", 150_000, "c_nationkey = (c_nationkey + 1) % 25, c_mktsegment = 'BUILDING'"),
    "part": ("p_partkey", 200_000, "p_type = 'PROMO PLATED BRASS', p_brand = 'Brand#12', p_size = p_size % 15 + 1"),
    "supplier": ("s_suppkey", 10_000, "s_nationkey = (s_nationkey + 1) % 25"),
    "partsupp": ("ps_partkey", 200_000, "ps_supplycost = ps_supplycost / 2, ps_availqty = ps_availqty + 500"),
}


def attach(streamer: Streamer, generated: Path, folder: Path) -> None:
    """Make the eight tables sources of a home. Delta never rewrites a file, so the copies are hard links."""
    for table in TABLES:
        shutil.copytree(generated / table, folder / table, copy_function=link)
        streamer.add_source(table, folder / table)


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def replace_orders(streamer: Streamer, scale: float, number: int, share: float = 0.001) -> None:
    """Round `number` of TPC-H's refresh functions: a run of new orders at the top, and a run of old ones gone.

    The new orders and their lines are copies of a run from the middle, under new keys.
    """
    keys = int(6_000_000 * scale)
    width = int(keys * share)
    copied, gone = keys // 2 + number * width, number * width
    for table, key in _ORDER_KEYS.items():
        columns = streamer.spark.table(table).columns
        values = ", ".join(f"{key} + {keys - keys // 2}" if column == key else column for column in columns)
        streamer.sql(
            f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {key} > {copied} AND {key} <= {copied + width}"
        )
        streamer.sql(f"DELETE FROM {table} WHERE {key} > {gone} AND {key} <= {gone + width}")


def scatter_updates(streamer: Streamer, number: int, share: float = 0.001) -> None:
    """Round `number` of updates to orders and their lines, with keys from all over both tables."""
    for table, key in _ORDER_KEYS.items():
        chosen = f"pmod(xxhash64({key}, {number}), {round(1 / share)}) = 0"
        streamer.sql(f"UPDATE {table} SET {_UPDATES[table][2]} WHERE {chosen}")


def update_tables(streamer: Streamer, scale: float, number: int, share: float = 0.001) -> None:
    """Round `number` of updates to all eight tables, and of deletes from the dimensions."""
    for table, (key, per_scale, assignments) in _UPDATES.items():
        keys = int(per_scale * scale)
        width = max(2, int(keys * share))
        first = keys // 4 + 2 * number * width
        streamer.sql(f"UPDATE {table} SET {assignments} WHERE {key} > {first} AND {key} <= {first + width}")
        if table not in _ORDER_KEYS:
            streamer.sql(f"DELETE FROM {table} WHERE {key} = {first + width + 1}")
    streamer.sql(f"UPDATE nation SET n_regionkey = (n_regionkey + 1) % 5 WHERE n_nationkey = {(8 + number) % 25}")
    streamer.sql(f"UPDATE region SET r_name = lower(r_name) WHERE r_regionkey = {number % 2 * 4}")
