"""PostgreSQL, Debezium and Kafka as they really are."""

import json
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import pytest

from streamer.sql_text import split_statements
from tests.harness.command import as_json
from tests.harness.connectors import running_debezium
from tests.harness.delta import eventually
from tests.harness.postgres import running_postgres

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TYPES = [
    ("boolean", "true", True),
    ("smallint", "-32768", -32768),
    ("bigint", str(2**63 - 1), 2**63 - 1),
    ("real", "1.5", 1.5),
    ("double precision", "0.1", 0.1),
    ("numeric(38,10)", "-1234567890123456789012345678.0123456789", Decimal("-1234567890123456789012345678.0123456789")),
    ("numeric", "1234.5", Decimal("1234.5")),
    ("text", 'é "😀" \\', 'é "😀" \\'),
    ("varchar(9) DEFAULT 'filler'", "text", "text"),
    ("char(3)", "a", "a  "),
    ("bytea", "\\x00ff", b"\x00\xff"),
    ("date", "1969-12-31", date(1969, 12, 31)),
    ("time", "23:59:59.000001", "23:59:59.000001"),
    ("timestamp", "1900-01-01 01:02:03.456789", datetime(1900, 1, 1, 1, 2, 3, 456789)),
    ("timestamp(3)", "2024-02-29 01:02:03.456", datetime(2024, 2, 29, 1, 2, 3, 456000)),
    ("timestamptz", "2024-02-29 01:02:03.456789+02", datetime(2024, 2, 28, 23, 2, 3, 456789, timezone.utc)),
    ("interval", "1 day 1 second", 86_401_000_000),
    ("uuid", UUID, UUID),
    ("jsonb", '{"a": [1]}', '{"a": [1]}'),
    ("inet", "192.0.2.1", "192.0.2.1"),
    ("integer[]", "{1,NULL}", [1, None]),
    ("text[]", '{a,"b c"}', ["a", "b c"]),
]


@pytest.fixture
def postgres():
    with running_postgres() as server:
        yield server


def test_each_common_type_makes_the_trip_unchanged(st, kafka, postgres, tmp_path, monkeypatch):
    values = ", ".join(f"'{text}'" for _, text, _ in TYPES)
    columns = ", ".join(f"c{n} {kind[0]}" for n, kind in enumerate(TYPES))
    postgres.execute(f"""
        CREATE TABLE kinds (id int PRIMARY KEY, {columns}, big text);
        ALTER TABLE kinds ALTER big SET STORAGE EXTERNAL;
        INSERT INTO kinds VALUES (1, {values}, repeat('x', 9000));
    """)
    with running_debezium(tmp_path, kafka, postgres, {"kinds": {}}):
        postgres.execute(f"""
            INSERT INTO kinds VALUES (2, {values}, repeat('x', 9000)), (3, {", ".join(["NULL"] * len(TYPES))}, NULL);
            UPDATE kinds SET id = 0 WHERE id = 1;
            UPDATE kinds SET c0 = true WHERE id = 2;
        """)
        eventually(lambda: len(kafka.read("kinds.public.kinds")) == 7)
    st.add_debezium_source("kinds", bootstrap_servers=kafka.servers, topic="kinds.public.kinds")
    st.run(once=True)
    wanted = [v.astimezone().replace(tzinfo=None) if getattr(v, "tzinfo", None) else v for _, _, v in TYPES]
    expected = [(0, *wanted, "x" * 9000), (2, *wanted, "x" * 9000), (3, *[None] * len(TYPES), None)]
    assert [tuple(row) for row in st.read("kinds").orderBy("id").collect()] == expected

    monkeypatch.setenv("DATABASE_PASSWORD", "unused")
    url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres"
    found = st.verify_source("kinds", url=url, options={"user": "postgres"})
    assert (found.ok, found.rows, found.not_compared) == (True, 3, ["c12", "c16"])
    st.add_polled_source(
        "polled",
        url=url,
        table="kinds",
        columns="id, c6",
        options={"user": "postgres", "password": "${env:DATABASE_PASSWORD}"},
    )
    postgres.execute("DELETE FROM kinds WHERE id = 2")
    st.run(once=True)
    assert [(row.id, row._change_type) for row in st.changes("polled", since=1).collect()] == [(2, "delete")]


def test_a_null_that_was_sent_as_its_default_is_found_in_the_live_table(st, kafka, postgres, tmp_path):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 5); INSERT INTO t VALUES (1, 1)")
    own = {"value.converter": "org.apache.kafka.connect.json.JsonConverter", "heartbeat.interval.ms": 200}
    url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres?user=postgres"
    with running_debezium(tmp_path, kafka, postgres, {"nulls": own}):
        eventually(lambda: kafka.has_messages("nulls.public.t"))
        st.add_debezium_source("t", bootstrap_servers=kafka.servers, topic="nulls.public.t")
        postgres.execute("INSERT INTO t VALUES (2, 2)")
        assert st.verify_source("t", url=url).ok
        postgres.execute("INSERT INTO t VALUES (3, NULL)")
        eventually(lambda: len(kafka.read("nulls.public.t")) == 3)
        found = st.verify_source("t", url=url, wait_seconds=3)
        said = as_json(st._home.root, "source", "verify", "t", "--url", url, "--wait", "0", status=1)
    assert [(own["ok"], own["columns"]) for own in said] == [(False, ["n"])]
    assert (found.ok, found.missing_rows, found.extra_rows, found.keys, found.columns) == (False, 1, 1, ["3"], ["n"])
    assert "MIRROR_DIFFERS" in st.sources("t")[0].last_error


def test_the_example_of_docker_compose_works(st, kafka, postgres, tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "debezium"
    postgres.execute((example / "database.sql").read_text())
    connector = json.loads((example / "connector.json").read_text()) | {"database.hostname": "127.0.0.1"}
    monkeypatch.setenv("KAFKA", kafka.servers)
    with running_debezium(tmp_path, kafka, postgres, {"shop": connector}):
        # Compose, too, starts Streamer only when the connector has made its topics.
        eventually(lambda: kafka.has_messages("shop.public.orders", "shop.public.customers"))
        for statement in split_statements((example / "tables.sql").read_text()):
            st.sql(statement)
        postgres.execute("UPDATE customers SET region = 'north'")
        st.start()
        eventually(lambda: [tuple(row) for row in st.read("sales_by_region").collect()] == [("north", 3, 50)])
