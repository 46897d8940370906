"""Changes that Streamer sends, read back by Streamer."""

import json
import shutil
from decimal import Decimal

import pytest

from streamer import SourceError, Streamer
from tests.harness.command import streamer

ROW = (
    "-0.00000012345678901234567890123456789BD AS tiny, -99999999999999999999999999999999999999BD AS huge, "
    "-1.50BD AS price, DATE'2024-02-29' AS day, TIMESTAMP'2024-02-29 01:02:03.456789' AS at, X'00FF' AS data, "
    "TIMESTAMP_NTZ'1969-12-31 23:59:59.5' AS wall, double('NaN') AS ratio, array(map(1, 'a')) AS nested, "
    "parse_json('{\"a\": [1]}') AS document, named_struct('a b', NULL + 1) AS part"
)


@pytest.mark.parametrize(
    "query", [f"SELECT g, {ROW} FROM s", "SELECT g, sum(x) AS total FROM s GROUP BY g"], ids=["rows", "groups"]
)
def test_another_home_mirrors_a_published_table_exactly(st, kafka, tmp_path, query):
    other, topic = Streamer(home=tmp_path / "other"), kafka.topic(partitions=2)
    st.sql("CREATE TABLE s AS SELECT * FROM VALUES ('a', 1), ('a', 1), ('b', 2), (NULL, 3) AS v(g, x)")
    st.create_stream_table("out", query)
    st.publish("out", topic=topic, bootstrap_servers=kafka.servers)
    other.add_debezium_source("copy", bootstrap_servers=kafka.servers, topic=topic)

    def check():
        st.run(once=True)
        other.run(once=True)
        sent, got = (sorted(map(repr, rows.collect())) for rows in (st.read("out"), other.read("copy")))
        assert (got, other.read("copy").dtypes) == (sent, st.read("out").dtypes)

    check()
    st.sql("UPDATE s SET g = 'a' WHERE x = 2")
    st.refresh_stream_table("out")
    st.sql("DELETE FROM s WHERE g IS NULL")
    check()
    assert {json.loads(record.value)["payload"]["op"] for record in kafka.read(topic)} >= {"r", "d"}
    st.alter_stream_table("out", query.replace("FROM s", "FROM (SELECT * FROM s WHERE x = 2)"))
    check()
    assert all(record.key for record in kafka.read(topic)), "a compacted topic would refuse it"
    assert "replaced" in st.publications()[0].reason
    st.unpublish("out")
    st.sql("UPDATE s SET g = 'z'")
    st.refresh_stream_table("out")
    st.publish("out", topic=topic, bootstrap_servers=kafka.servers)
    check()


def test_a_copy_of_a_home_does_not_publish_and_one_from_a_backup_starts_again(kafka, spark, t, tmp_path):
    first, copy = tmp_path / "first", tmp_path / "copy"
    own = Streamer(home=first)
    own.sql("CREATE TABLE s AS SELECT 1 AS x")
    own.create_stream_table("out", "SELECT sum(x) AS total FROM s")
    own.publish("out", topic=t.topic, bootstrap_servers=kafka.servers)
    shutil.copytree(first, copy)
    for _ in range(2):
        own.sql("INSERT INTO s VALUES (1000)")
        own.run(once=True)
    t.add()
    (other := Streamer(home=copy)).sql("INSERT INTO s VALUES (10)")
    with pytest.raises(SourceError, match="PUBLICATION_TAKEN"):
        other.run(once=True)
    assert t.after() == [(2001,)]
    other.publish("out", topic=t.topic, bootstrap_servers=kafka.servers)
    other.run(once=True)
    assert (t.after(), "did not send" in other.publications()[0].reason) == ([(11,)], True)


def test_a_produced_file_becomes_a_source(st, t, kafka, tmp_path):
    file = tmp_path / "orders.csv"
    file.write_bytes("\ufeffOrders\r\n\r\nid;price;op\r\n1;1,5;c\r\n2;2,25;c\r\n1;;d\r\n".encode())
    where = ["--topic", t.topic, "--bootstrap-servers", kafka.servers]
    streamer(tmp_path, "produce", file, *where, "--key", "id", "--op-column", "op")
    t.add()
    assert t.after() == [(2, Decimal("2.25"))]


def test_alerts_go_to_a_topic_once(st, kafka):
    st.sql("CREATE STREAM TABLE one AS SELECT 1 AS x")
    st.configure(alert_kafka_servers=kafka.servers, alert_kafka_topic=(topic := kafka.topic()))
    st.suspend_stream_table("one")
    st.run(once=True)
    st.run(once=True)
    assert [json.loads(message.value)["event"] for message in kafka.read(topic)] == ["suspended"]
