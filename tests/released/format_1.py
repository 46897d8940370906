"""What `format_1.tar.gz` holds. Commit 6ba4150 wrote it, and it is never written again.

It was made by running this file, with that commit's checkout on PYTHONPATH, as `python format_1.py FOLDER`.
"""

import os
import sys
import tarfile
from datetime import datetime, timezone
from pathlib import Path

from streamer import Streamer
from tests.harness.brokers import running_kafka
from tests.harness.delta import as_if_large
from tests.harness.events import Table

ARCHIVE = Path(__file__).with_suffix(".tar.gz")
BROKER = "RELEASED_BROKER"
TOPICS = KEYED, KEYLESS, PUBLISHED = "old.public.notes", "old.public.visits", "old.out.totals"

SETUP = [
    "CREATE TABLE orders (id INT, customer INT, amount DECIMAL(10,2), weight DOUBLE, day DATE)",
    "INSERT INTO orders SELECT id, id % 4, id * 1.25, id / 3, DATE'2024-03-01' + INT(id % 3) FROM range(1, 13)",
    "CREATE TABLE customers AS SELECT * FROM VALUES (0, 'north'), (1, 'south'), (2, 'north'), (7, NULL) v(id, region)",
    "CREATE TABLE edges AS SELECT * FROM VALUES (1, 2), (2, 3), (3, 4) v(a, b)",
    "CREATE TABLE prices AS SELECT 'tea' AS item, 3 AS price",
    "CREATE TABLE loads AS SELECT 1 AS n",
    "CREATE TABLE debits AS SELECT 1 AS id, 5 AS n",
    "CREATE TABLE credits AS SELECT 1 AS id, 7 AS n",
    "CREATE VIEW large_orders AS SELECT id, customer, amount FROM orders WHERE amount > 4",
    "CREATE FUNCTION doubled(x DECIMAL(10,2)) RETURNS DECIMAL(12,2) RETURN x * 2",
]
CLOSURE = (
    "WITH RECURSIVE r AS (SELECT a, b FROM edges {} SELECT r.a, e.b FROM r JOIN edges e ON r.b = e.a) SELECT * FROM r"
)
QUERIES = {
    "filtered": "SELECT id, customer, doubled(amount) AS twice FROM large_orders",
    "joined": "SELECT o.id, o.amount, o.day, c.region FROM orders o LEFT JOIN customers c ON o.customer = c.id",
    "totals": "SELECT region, sum(amount) AS total, max(id) AS last FROM joined GROUP BY region",
    "grand": "SELECT sum(total) AS total, count(*) AS regions FROM totals",
    "spread": "SELECT avg(weight) AS mean, stddev(weight) AS sd FROM orders GROUP BY day",
    "buyers": "SELECT day, sum(amount) AS total, count(DISTINCT customer) AS n FROM orders GROUP BY day",
    "busy": "SELECT customer FROM orders GROUP BY customer HAVING count(*) > 2",
    "ranked": "SELECT id, rank() OVER (PARTITION BY customer ORDER BY amount DESC) AS place FROM orders",
    "best": "SELECT id FROM orders ORDER BY amount DESC, id LIMIT 3",
    "labels": "SELECT o.id, r FROM orders o, LATERAL (SELECT upper(region) AS r FROM customers WHERE id = o.customer)",
    "paths": CLOSURE.format("UNION ALL"),
    "reached": CLOSURE.format("UNION"),
    "noted": "SELECT n.v, count(*) AS visits FROM notes n JOIN visits v ON n.id = v.id GROUP BY n.v",
    "priced": "SELECT item, price + 1 AS price FROM polled",
    "gated": "SELECT sum(n) AS n FROM loads",
    "balance": "SELECT id, c.n - d.n AS n FROM credits c JOIN debits d USING (id)",
}
OPTIONS = {"joined": {"partition_by": "day", "comment": "Each order's region"}, "buyers": {"on_rebuild": "wait"}}
RECOMPUTED = "SELECT count(*) AS n FROM customers"
CYCLE = "SELECT a, b FROM edges UNION SELECT c.a, e.b FROM circle c JOIN edges e ON c.b = e.a"
# That release rounded the statistics of `exact`, and so computed `least` without its one row.
LEAST = "SELECT id FROM exact WHERE amount = 1.123456789012345678BD"


def messages():
    """The two tables' events so far, and what makes their next ones."""
    notes, visits = Table(), Table(key=())
    sent = {
        KEYED: [*notes.snapshot((1, "a"), (2, "b"), (3, "c")), *notes.delete(3)],
        KEYLESS: visits.snapshot((1, "x"), (1, "x"), (2, "y")),
    }
    return notes, visits, sent


def fill(kafka):
    os.environ[BROKER] = kafka.servers
    for topic in TOPICS:
        kafka.topic(topic)
    for topic, own in messages()[2].items():
        kafka.send(topic, *own)


def write(home):
    st, servers = Streamer(home=home, project=False), f"${{env:{BROKER}}}"
    st.configure(allow_circular=True, history_retention_days=0)
    for statement in SETUP:
        st.sql(statement)
    st.add_debezium_source("notes", bootstrap_servers=servers, topic=KEYED)
    st.add_debezium_source("visits", bootstrap_servers=servers, topic=KEYLESS)
    st.add_polled_source("polled", table="prices")
    st.run(once=True)
    for name, query in QUERIES.items():
        st.create_stream_table(name, query, **OPTIONS.get(name, {}))
    st.create_stream_table("recomputed", RECOMPUTED, refresh_mode="FULL")
    st.create_stream_table("circle", "SELECT a, b FROM edges")
    st.alter_stream_table("circle", query=CYCLE)
    st.publish("totals", topic=PUBLISHED, bootstrap_servers=servers)
    st.create_refresh_group("pair", ["busy", "best"])
    st.create_watermark_group("books", ["debits", "credits"])
    for source in ("debits", "credits"):
        st.advance_watermark(source, datetime(2024, 3, 1, tzinfo=timezone.utc))
    st.gate_source("loads")
    st.sql("INSERT INTO loads VALUES (2)")
    st.sql("UPDATE orders SET amount = amount + 1 WHERE id = 5")
    st.sql("INSERT INTO edges VALUES (4, 5)")
    st.run(once=True)
    wide = "CAST(id || '.123456789012345678' AS DECIMAL(38,18))"
    st.sql(f"CREATE TABLE amounts AS SELECT id, {wide} AS amount FROM range(1, 10, 1, 1)")
    with as_if_large():
        st.create_stream_table("exact", "SELECT * FROM amounts")
        st.sql("DELETE FROM amounts WHERE id = 5")
        st.refresh_stream_table("exact")
        st.create_stream_table("least", LEAST)
    assert st.read("least").count() == 0


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    is_hadoops = Path(entry.name).name.startswith(".") and entry.name.endswith(".crc")
    return None if is_hadoops or entry.name == "home/logs" else entry


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "kafka").mkdir(parents=True)
    with running_kafka(folder / "kafka") as broker:
        fill(broker)
        write(folder / "home")
    with tarfile.open(ARCHIVE, "w:gz") as archive:
        archive.add(folder / "home", "home", filter=_anonymous)
