"""Streaming queries, schedules and diamonds."""

import json
import shutil

import pytest

from streamer import RefreshError, Streamer
from tests.harness.delta import TOTALS, commits, eventually, rows


def test_a_running_stream_carries_changes_down_a_chain_and_keeps_schedules(shop, tmp_path):
    shop.create_stream_table("totals", TOTALS)
    shop.create_stream_table("large", "SELECT g FROM totals WHERE total > 100", schedule="1s")
    shop.create_stream_table("hourly", "SELECT id FROM t", schedule="1h")
    shop.start()
    assert len(shop.spark.streams.active) == 1
    shop.sql("INSERT INTO t VALUES (4, 'a', 100)")
    record = eventually(lambda: [r for r in shop.get_refresh_history("large") if r.initiated_by == "STREAM"])[0]
    assert (record.action, rows(shop, "large")) == ("DIFFERENTIAL", [("a",)])
    assert record.cause.startswith("batch ")

    # Another process makes a table, and leaves its first load to the service.
    Streamer(home=tmp_path / "home").create_stream_table("late", "SELECT COUNT(*) AS n FROM large", initialize=False)
    eventually(lambda: shop.status("late")[0].is_populated)
    shop.stop()
    assert (shop.spark.streams.active, rows(shop, "late"), len(rows(shop, "hourly"))) == ([], [(1,)], 3)
    (manifest,) = (tmp_path / "home/checkpoints").glob("*/*/streamer.json")
    assert json.loads(manifest.read_text())["format"] == 1


def test_a_short_schedule_waits_for_a_commit_in_its_handler_and_not_for_a_trigger(shop):
    shop.create_stream_table("totals", TOTALS, schedule="250ms")
    shop.start()
    (query,) = shop.spark.streams.active
    for total in (31, 32):
        shop.sql("INSERT INTO t VALUES (4, 'b', 1)")
        eventually(lambda total=total: rows(shop, "totals")[-1] == ("b", total))
    eventually(lambda: shop.status("totals")[0].frontier.sequence == 3)
    assert query.status["isTriggerActive"]
    assert shop.status("totals")[0].effective_schedule_seconds == 0.25
    assert shop.spark.conf.get("spark.sql.streaming.pollingDelay", None) is None
    shop.stop()
    assert shop.get_refresh_history("totals")[0].initiated_by == "STREAM"


def test_catching_up_survives_a_replayed_batch_a_manual_refresh_and_a_lost_checkpoint(shop, tmp_path):
    shop.sql("CREATE TABLE c AS SELECT 'a' AS g, 1 AS weight")
    shop.create_stream_table("weighted", "SELECT SUM(x * weight) AS total FROM t JOIN c USING (g)", schedule="1h")
    shop.sql("INSERT INTO t VALUES (4, 'a', 100)")
    shop.sql("UPDATE c SET weight = 2")
    assert [result.action for result in shop.run(once=True)] == ["DIFFERENTIAL"]
    assert (shop.get_refresh_history()[0].initiated_by, rows(shop, "weighted")) == ("STREAM", [(260,)])

    # The batch is logged but not committed, and the table goes past it in one source alone.
    (generation,) = (tmp_path / "home/checkpoints").glob("*/*")
    shutil.rmtree(generation / "commits")
    shop.sql("INSERT INTO t VALUES (5, 'a', 1000)")
    shop.refresh_stream_table("weighted")
    assert shop.run(once=True) == []
    assert (generation / "commits/0").exists()
    assert (rows(shop, "weighted"), len(commits(shop.location("weighted")))) == ([(2260,)], 3)

    # A damaged checkpoint gives way to a new generation, and the stream still does the work.
    max((generation / "offsets").glob("[0-9]")).write_text("damaged")
    shop.sql("INSERT INTO t VALUES (6, 'b', 1)")
    shop.run(once=True)
    assert (shop.get_refresh_history()[0].initiated_by, generation.exists()) == ("STREAM", False)

    shutil.rmtree(tmp_path / "home/checkpoints")
    shop.sql("DELETE FROM t WHERE id = 4")
    assert [result.action for result in shop.run(once=True)] == ["DIFFERENTIAL"]
    assert rows(shop, "weighted") == [(2060,)]


def test_a_diamond_moves_when_one_arm_filters_a_commit_out_and_waits_when_one_fails(shop):
    shop.create_stream_table("small", "SELECT id, 60 / x AS share FROM t WHERE x < 15", schedule="1h")
    shop.create_stream_table("every", "SELECT id, x FROM t", schedule="1h")
    shop.create_stream_table(
        "both", "SELECT COUNT(*) AS n, COUNT(share) AS small FROM every LEFT JOIN small USING (id)"
    )
    shop.sql("INSERT INTO t VALUES (4, 'a', 100)")
    shop.run(once=True)
    assert (rows(shop, "both"), len(commits(shop.location("small")))) == ([(4, 1)], 1)
    assert len({json.dumps(table.frontier.cut) for table in shop.status()}) == 1

    shop.sql("INSERT INTO t VALUES (5, 'a', 0)")
    with pytest.raises(RefreshError, match="both waits for small"):
        shop.refresh_stream_table("both")
    assert (rows(shop, "both"), len(rows(shop, "every")), shop.verify("both").ok) == ([(4, 1)], 5, True)


def test_a_char_column_is_padded_and_compared_alike_in_a_streaming_batch(st):
    st.sql("CREATE TABLE codes (id INT, c CHAR(3), v VARCHAR(5))")
    st.create_stream_table("short", "SELECT id, c, c = v AS same FROM codes WHERE c = 'a'", refresh_mode="DIFFERENTIAL")
    st.sql("INSERT INTO codes VALUES (1, 'a', 'a'), (2, 'a', 'a  '), (3, 'ab', 'a')")
    st.run(once=True)
    record = st.get_refresh_history()[0]
    assert (record.initiated_by, record.action) == ("STREAM", "DIFFERENTIAL")
    assert (rows(st, "short"), st.verify("short").ok) == ([(1, "a  ", False), (2, "a  ", True)], True)
