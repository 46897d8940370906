"""A lake as teams keep one: UUID keys, a partition a day, deletion vectors, and changes from all over."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import SparkSession

from streamer.sql_text import quote

DAYS, SENSORS = 365, 2000
_CHANGED_ORDERS, _CHANGED_CUSTOMERS = 140, 10
_FIRST_DAY = "DATE'2012-01-01'"

ORDERS = {
    "filter": "SELECT order_id, customer_id, amount, placed_at FROM orders WHERE status <> 'cancelled'",
    "join": "SELECT order_id, amount, placed_at, name, region FROM orders JOIN customers USING (customer_id)",
    "max": "SELECT customer_id, MAX(amount) AS largest, COUNT(*) AS n FROM orders GROUP BY customer_id",
    "latest": "SELECT customer_id, order_id, amount, placed_at FROM (SELECT *, ROW_NUMBER() OVER "
    "(PARTITION BY customer_id ORDER BY placed_at DESC, order_id) AS n FROM orders) WHERE n = 1",
    "join-aggregate": "SELECT region, day, SUM(amount) AS total, COUNT(*) AS n "
    "FROM orders JOIN customers USING (customer_id) GROUP BY region, day",
}
_BY_DAY = "PARTITION BY sensor ORDER BY day"
SERIES = {
    "rolling sum": f"SELECT sensor, day, SUM(value) OVER ({_BY_DAY} ROWS 6 PRECEDING) AS week FROM readings",
    "lag": f"SELECT sensor, day, value - LAG(value) OVER ({_BY_DAY}) AS gain FROM readings",
    "running total": f"SELECT sensor, day, SUM(value) OVER ({_BY_DAY}) AS total FROM readings",
    "latest": f"SELECT sensor, day, value FROM (SELECT *, ROW_NUMBER() OVER ({_BY_DAY} DESC) AS n FROM readings) "
    "WHERE n = 1",
}


def _uuid(number: str, salt: str) -> str:
    parts = ", ".join(
        f"substr(md5(concat('{salt}', {number})), {at}, {n})" for at, n in ((1, 8), (9, 4), (13, 4), (17, 4), (21, 12))
    )
    return f"concat_ws('-', {parts})"


def _drawn(below: int, *salts: int) -> str:
    return f"pmod(xxhash64(id, {', '.join(map(str, salts))}), {below})"


@dataclass
class Lake:
    """Its tables lie in `folder`, outside any home. There is a customer for each ten orders."""

    spark: SparkSession
    folder: Path
    rows: int
    files: int = DAYS
    has_feed: bool = True
    only_appends: bool = False
    _round: int = 0

    def make_orders(self) -> None:
        customers = f"SELECT {self._customer(0)} FROM range(0, {self.rows // 10}, 1, {max(1, self.rows // 5_000_000)})"
        self._create("customers", "", customers)
        # Each day's ids follow each other, so a task writes its days one after another.
        self.spark.conf.set("spark.sql.files.maxRecordsPerFile", str(self.rows // self.files + 1))
        self._create(
            "orders", "PARTITIONED BY (day)", f"SELECT {self._order(0)} FROM range(0, {self.rows}, 1, {DAYS // 5})"
        )
        self.spark.conf.unset("spark.sql.files.maxRecordsPerFile")

    def change_orders(self) -> None:
        """One commit to each table. Of the orders, 70% are updated, 15% deleted and 15% new."""
        self._round += 1
        fresh = round(_CHANGED_ORDERS * (1 if self.only_appends else 0.15))
        new = f"SELECT id FROM range({self.rows + self._round * fresh}, {self.rows + (self._round + 1) * fresh}, 1, 1)"
        if self.only_appends:
            self.spark.sql(f"INSERT INTO {self.name('orders')} SELECT {self._order(0)} FROM ({new})")
            return
        old = f"SELECT {_drawn(self.rows, self._round)} AS id FROM range({_CHANGED_ORDERS - fresh})"
        goes = f"id < {self.rows} AND {_drawn(85, self._round, 9)} < 15"
        rows = f"SELECT {self._order(self._round)}, {goes} AS goes, id >= {self.rows} AS comes FROM ({old} UNION {new})"
        days = ", ".join(f"DATE'{day}'" for (day,) in self.spark.sql(f"SELECT DISTINCT day FROM ({rows})").collect())
        self.spark.sql(
            f"MERGE INTO {self.name('orders')} t USING ({rows}) s ON t.order_id = s.order_id AND t.day IN ({days}) "
            "WHEN MATCHED AND goes THEN DELETE WHEN MATCHED THEN UPDATE SET amount = s.amount, status = s.status "
            "WHEN NOT MATCHED AND comes THEN INSERT *"
        )
        moved = f"SELECT DISTINCT {_drawn(self.rows // 10, self._round, 1)} AS id FROM range({_CHANGED_CUSTOMERS})"
        self.spark.sql(
            f"MERGE INTO {self.name('customers')} t USING (SELECT {self._customer(self._round)} FROM ({moved})) s "
            "ON t.customer_id = s.customer_id WHEN MATCHED THEN UPDATE SET region = s.region"
        )

    def make_series(self) -> None:
        """A file has a few weeks, as after a compaction."""
        self._create("readings", "", self._readings(0, self.rows, max(1, self.rows // 100_000)))

    def add_day(self) -> None:
        first, self._round = self.rows + self._round * SENSORS, self._round + 1
        self.spark.sql(f"INSERT INTO {self.name('readings')} {self._readings(first, first + SENSORS, 1)}")

    def name(self, table: str) -> str:
        return quote("delta", str(self.folder / table))

    def _create(self, table: str, layout: str, query: str) -> None:
        properties = f"delta.enableDeletionVectors = true, delta.enableChangeDataFeed = {self.has_feed}"
        self.spark.sql(f"CREATE TABLE {self.name(table)} USING delta {layout} TBLPROPERTIES ({properties}) AS {query}")

    def _order(self, salt: int) -> str:
        day = f"date_add({_FIRST_DAY}, INT(least(id * {DAYS} DIV {self.rows}, {DAYS - 1})))"
        status = f"elt(INT({_drawn(5, 4, salt)}) + 1, 'new', 'paid', 'shipped', 'returned', 'cancelled')"
        return (
            f"{_uuid('id', 'o')} AS order_id, {_uuid(_drawn(self.rows // 10, 1), 'c')} AS customer_id, "
            f"CAST({_drawn(100_000, 2, salt)} / 100 AS DECIMAL(10,2)) AS amount, {status} AS status, "
            f"timestamp_seconds(unix_date({day}) * 86400L + {_drawn(86_400, 3)}) AS placed_at, {day} AS day"
        )

    def _customer(self, salt: int) -> str:
        return f"{_uuid('id', 'c')} AS customer_id, concat('name ', id) AS name, INT({_drawn(50, 5, salt)}) AS region"

    def _readings(self, first: int, end: int, files: int) -> str:
        return (
            f"SELECT {_uuid(f'id % {SENSORS}', 's')} AS sensor, date_add({_FIRST_DAY}, INT(id DIV {SENSORS})) AS day, "
            f"CAST({_drawn(100_000, 6)} / 100 AS DECIMAL(10,2)) AS value FROM range({first}, {end}, 1, {files})"
        )
