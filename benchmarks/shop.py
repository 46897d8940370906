"""Generated tables of any size, rounds of changes to them, and the simple shapes of query."""

from __future__ import annotations

from dataclasses import dataclass

from streamer import Streamer

_ROWS_PER_FILE = 1_000_000
_CUSTOMERS = 10_000


@dataclass(frozen=True)
class Shape:
    query: str
    key: str
    """The column that tells its rows apart."""


SHAPES = {
    "scan": Shape("SELECT id, customer, store, amount, note FROM sales", "id"),
    "filter": Shape("SELECT id, store, amount, note FROM sales WHERE amount >= 500", "id"),
    "aggregate": Shape("SELECT store, SUM(amount) AS total, COUNT(*) AS n FROM sales GROUP BY store", "store"),
    "join": Shape("SELECT id, amount, name, region FROM sales JOIN customers USING (customer)", "id"),
    "join-aggregate": Shape(
        "SELECT region, SUM(amount) AS total, COUNT(*) AS n FROM sales JOIN customers USING (customer) GROUP BY region",
        "region",
    ),
    "key-join": Shape("SELECT id, amount, carrier FROM sales JOIN shipments USING (id)", "id"),
}


def sale(salt: int) -> str:
    return (
        f"id, pmod(xxhash64(id, 1), {_CUSTOMERS}) AS customer, CAST(pmod(xxhash64(id, 2), 1000) AS INT) AS store, "
        f"CAST(pmod(xxhash64(id, 3, {salt}), 100000) / 100 AS DECIMAL(10,2)) AS amount, hex(xxhash64(id, 4)) AS note"
    )


class Shop:
    """`sales` has ids from zero, in files of neighbouring ids. Only it changes."""

    def __init__(self, streamer: Streamer, rows: int, *, with_shipments: bool = False) -> None:
        self._streamer, self._rows, self._next_id, self._round = streamer, rows, rows, 0
        files = max(2, rows // _ROWS_PER_FILE)
        streamer.sql(f"CREATE TABLE sales AS SELECT {sale(0)} FROM range(0, {rows}, 1, {files})")
        streamer.sql(
            "CREATE TABLE customers AS SELECT id AS customer, concat('name ', id) AS name, "
            f"CAST(id % 50 AS INT) AS region FROM range(0, {_CUSTOMERS}, 1, 1)"
        )
        if with_shipments:
            streamer.sql(
                "CREATE TABLE shipments AS SELECT id, hex(xxhash64(id, 5)) AS carrier "
                f"FROM range(0, {rows + rows // 10}, 1, {files})"
            )

    def change(self, count: int, *, scattered: bool) -> None:
        """One commit that changes about so many rows: 70% updates, 15% deletes and 15% inserts."""
        self._round += 1
        touched = round(count * 0.85)
        if scattered:
            ids, bounds = f"range({self._next_id}) WHERE {self._drawn(0, self._rows)} < {touched}", ""
        else:
            first = self._rows // 4 + self._round * touched
            ids, bounds = f"range({first}, {first + touched})", f" AND t.id >= {first} AND t.id < {first + touched}"
        old = f"SELECT id, {self._drawn(1, 85)} < 15 AS goes, FALSE AS comes FROM {ids}"
        new = f"SELECT id, FALSE, TRUE FROM {self._new_ids(count - touched)}"
        self._streamer.sql(
            f"MERGE INTO sales t USING (SELECT {sale(self._round)}, goes, comes FROM ({old} UNION ALL {new})) s "
            f"ON t.id = s.id{bounds} WHEN MATCHED AND goes THEN DELETE WHEN MATCHED THEN UPDATE SET amount = s.amount "
            "WHEN NOT MATCHED AND comes THEN INSERT *"
        )

    def append(self, count: int) -> None:
        self._streamer.sql(f"INSERT INTO sales SELECT {sale(0)} FROM {self._new_ids(count)}")

    def _drawn(self, purpose: int, below: int) -> str:
        return f"pmod(xxhash64(id, {self._round}, {purpose}), {below})"

    def _new_ids(self, count: int) -> str:
        self._next_id += count
        return f"range({self._next_id - count}, {self._next_id}, 1, 1)"
