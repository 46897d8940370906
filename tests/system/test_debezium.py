"""PostgreSQL to Debezium to Kafka to stream tables, under random transactions, with both ends killed."""

import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager

import duckdb

from streamer import Streamer
from tests.harness.brokers import running_kafka
from tests.harness.command import COMMAND, as_json, environment, streamer
from tests.harness.connectors import running_debezium
from tests.harness.delta import eventually
from tests.harness.postgres import running_postgres

SCHEMA = """
CREATE TABLE accounts (id int PRIMARY KEY, region text, balance numeric(12,2));
CREATE TABLE payments (id serial PRIMARY KEY, account int, amount numeric(12,2));
CREATE TABLE notes (account int);
ALTER TABLE notes REPLICA IDENTITY FULL;
INSERT INTO accounts SELECT n, 'r' || n % 3, 0 FROM generate_series(0, 19) n;
INSERT INTO payments (account, amount) VALUES (0, 0);
INSERT INTO notes VALUES (0);
"""
QUERIES = {
    "joined": "SELECT p.id, region, amount FROM {0}payments p JOIN {0}accounts a ON a.id = p.account",
    "noted": "SELECT region, count(*) AS n FROM {0}notes JOIN {0}accounts ON id = account GROUP BY region",
    # Each transaction keeps this at zero.
    "books": "SELECT (SELECT sum(balance) FROM {0}accounts) - (SELECT sum(amount) FROM {0}payments) AS gap",
}


def transaction(draw):
    account, amount, payment = draw.randrange(20), draw.randrange(10_000) / 100, draw.randrange(2, 60)
    booked = "UPDATE accounts SET balance = balance + {} WHERE id = " + str(account)
    statements = draw.choice(
        [
            [f"INSERT INTO payments (account, amount) VALUES ({account}, {amount})", booked.format(amount)],
            [f"INSERT INTO payments (account, amount) VALUES ({account}, {amount})", booked.format(amount)],
            [
                booked.format(f"-coalesce((SELECT amount FROM payments WHERE id = {payment}), 0)"),
                f"DELETE FROM payments WHERE id = {payment}",
            ],
            [f"UPDATE payments SET id = -id WHERE abs(id) = {payment}"],
            [f"UPDATE accounts SET region = 'r{draw.randrange(4)}' WHERE id = {account}"],
            [f"INSERT INTO notes VALUES ({account}), ({account})", f"DELETE FROM notes WHERE account = {payment}"],
        ]
    )
    return f"BEGIN; {'; '.join(statements)}; {'ROLLBACK' if draw.random() < 0.1 else 'COMMIT'};"


@contextmanager
def service(home):
    own = environment(STREAMER_HOME=home)
    with subprocess.Popen([*COMMAND, "run"], env=own, start_new_session=True, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_the_tables_equal_postgres_after_the_connector_and_the_service_are_killed(tmp_path):
    draw, home = random.Random(6), tmp_path / "home"
    connector = {"provide.transaction.metadata": "true", "heartbeat.interval.ms": 1000}
    with running_kafka(tmp_path) as kafka, running_postgres() as postgres:
        postgres.execute(SCHEMA)

        def write_until(condition):
            deadline = time.monotonic() + 300
            while not condition():
                assert time.monotonic() < deadline
                postgres.execute("".join(transaction(draw) for _ in range(5)))
                time.sleep(1)

        def refreshes():
            return sum(record.action == "DIFFERENTIAL" for record in Streamer(home=home).get_refresh_history("joined"))

        with running_debezium(tmp_path, kafka, postgres, {"bank": connector}) as debezium:
            eventually(lambda: kafka.has_messages(*(f"bank.public.{t}" for t in ("accounts", "payments", "notes"))))
            made = "".join(f"CREATE STREAM TABLE {name} AS {query.format('bank.')};" for name, query in QUERIES.items())
            source = f"CREATE SOURCE bank OPTIONS (bootstrap_servers = '{kafka.servers}', topic_pattern = 'bank.*');"
            streamer(home, "sql", input=source + made)
            with service(home):
                write_until(lambda: refreshes() >= 1)
                postgres.execute("".join(transaction(draw) for _ in range(20)))
                time.sleep(0.5)
                debezium.kill()
                postgres.execute("".join(transaction(draw) for _ in range(20)))
                debezium.start()
                write_until(lambda: refreshes() >= 2)
            postgres.execute("".join(transaction(draw) for _ in range(20)) + "INSERT INTO notes VALUES (-1);")
            eventually(lambda: b'"account":-1' in (kafka.read("bank.public.notes")[-1].value or b""))
            time.sleep(1)
        streamer(home, "run", "--once")
        assert {(s["status"], s["lag"]) for s in as_json(home, "source", "list")} == {("ACTIVE", 0)}
        both = " UNION ALL ".join(
            f"SELECT '{name}' AS t, concat_ws('|', array(*)) AS r FROM (SELECT CAST(struct(*) AS STRING) FROM {name})"
            for name in QUERIES
        )
        found = sorted((row["t"], row["r"]) for row in as_json(home, "sql", both))
        rows = {name: postgres.execute(query.format("")).splitlines() for name, query in QUERIES.items()}
        assert found == sorted((name, "{" + row.replace("|", ", ") + "}") for name in QUERIES for row in rows[name])

    (books,) = (table["location"] for table in as_json(home, "list") if table["name"] == "books")
    assert duckdb.execute("SELECT DISTINCT gap FROM read_parquet(?)", [f"{books}/*.parquet"]).fetchall() == [(0,)]
