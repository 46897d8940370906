"""Seeing what happens to real tables."""

import asyncio
from datetime import timedelta

import pytest

from streamer import RefreshError
from streamer.cli.dashboard.app import Dashboard
from tests.harness.dashboards import until
from tests.harness.homes import ago, record

TOTALS = "SELECT g, SUM(100 DIV x) AS total FROM t GROUP BY g"


def rows(st, query):
    return [tuple(row) for row in st.sql(query).collect()]


def test_a_failure_shows_in_sql_in_alerts_and_with_a_remedy(shop):
    shop.create_stream_table("totals", TOTALS)
    shop.sql("INSERT INTO t VALUES (4, 'c', 0), (5, 'c', 1)")
    assert [(own.source_table, own.pending_commits, own.pending_rows) for own in shop.pending_changes()] == [
        ("t", 1, 2)
    ]
    for _ in range(2):
        with pytest.raises(RefreshError):
            shop.refresh_stream_table("totals")
    assert [own.error_type for own in shop.diagnose_errors()] == ["data"]
    joined = (
        "SELECT s.status, d.source_table, h.status, h.start_time <= now(), get_json_object(s.options, '$.tier') "
        "FROM Streamer.stream_tables s "
        "JOIN streamer.dependencies d ON d.stream_table = s.name JOIN streamer.refresh_history h USING (name) "
        "ORDER BY refresh_id LIMIT 2"
    )
    assert rows(shop, joined) == [("ERROR", "t", status, True, "hot") for status in ("COMPLETED", "FAILED")]
    shop.sql("CREATE OR REPLACE TABLE t AS SELECT 'a' AS g, 5L AS x")
    shop.refresh_stream_table("totals")
    assert rows(shop, "SELECT event FROM streamer.alerts ORDER BY alert_id") == [("refresh_failed",), ("rebuilt",)]
    assert rows(shop, "SELECT status FROM streamer.health_summary UNION ALL SELECT name FROM streamer.sources") == [
        ("OK",)
    ]
    assert not [table for table in shop.spark.catalog.listTables() if table.isTemporary]


def test_explain_names_the_rewrites_and_times_the_steps_that_spark_shows(shop):
    shop.sql("CREATE VIEW v AS SELECT * FROM t")
    shop.create_stream_table("firsts", "SELECT DISTINCT ON (g) g, x FROM v ORDER BY g, x")
    shop.sql("UPDATE t SET x = 5 WHERE id = 2")
    found = shop.explain("firsts")
    assert found.rewrites[:3] == ["distinct_on", "expand_views", "prune_columns"] and not found.analysis
    assert found.last_refresh == "Its last refresh was FULL: this is its first load."
    found = shop.explain("firsts", analyze=True)
    assert found.analysis[-1].step == "commit" and found.analysis[-1].rows and "DIFFERENTIAL" in found.last_refresh
    context = shop.spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    jobs = context.statusStore().jobsList(None).toIndexedSeq()
    named = {str(jobs.apply(number).description()) for number in range(jobs.size())}
    assert {f"Some(Refresh of firsts: {step})" for step in (found.analysis[0].step, "commit")} <= named


def test_the_dashboard_refreshes_rearms_and_shows_the_delta_sql(shop):
    shop.create_stream_table("totals", TOTALS, fuse="on", fuse_ceiling=1)
    shop.sql("INSERT INTO t VALUES (4, 'c', 1), (5, 'd', 1)")

    async def steer():
        async with Dashboard(shop, interval=0.5).run_test(size=(120, 50), notifications=True) as pilot:
            await until(pilot, "ACTIVE")
            for keys, text in (("r", "SUSPENDED"), ("Ay", "DIFFERENTIAL +2 -0"), ("d", "materialise")):
                await pilot.press(*keys)
                await until(pilot, text)

    asyncio.run(steer())
    assert shop.read("totals").count() == 4


def test_streamer_watches_itself_and_applies_its_advice_only_when_told_to(shop):
    shop.create_stream_table("totals", TOTALS)
    shop.create_stream_table("copy", "SELECT * FROM t")
    uids = {table.name: table.uid for table in shop._catalog.tables()}
    shop._catalog.refreshes.forget_before(ago(0))
    start = ago(1000)
    for number in range(20):
        own = {"action": "FULL", "ms": 1000} if number < 2 else {"ms": 100, "change_ratio": 0.05}
        record(shop, uids["totals"], start_time=ago(2000 - 10 * number), **own)
    assert all(own.exists for own in shop.setup_dog_feeding()) and len(shop.setup_dog_feeding()) == 5
    assert rows(shop, "SELECT * FROM streamer.df_threshold_advice") == [("totals", 18, 2, 0.5, "HIGH")]

    record(shop, uids["totals"], "FULL", 90_000, start_time=start)
    record(shop, uids["copy"], ms=5000, start_time=start + timedelta(seconds=70))
    shop.sql("INSERT INTO t VALUES (4, 'c', 1)")
    shop.run(once=True)
    assert rows(shop, "SELECT name FROM streamer.df_anomaly_signals WHERE is_slow") == [("totals",)]
    assert rows(shop, "SELECT * FROM streamer.df_scheduling_interference") == [("copy", "totals", 1, 5000)]
    assert rows(shop, "SELECT SUM(last_pending_rows) FROM streamer.df_backlog_trends") == [(2,)]
    assert shop.status("totals")[0].options.differential_max_change_ratio is None

    shop.configure(dog_feeding_auto_apply="threshold_only")
    shop._runtime.dog_feeding.step(now=True)
    assert shop.status("totals")[0].options.differential_max_change_ratio == 0.8
    assert shop.alerts()[0].event == "threshold_applied" and shop.scheduler_overhead().df_refreshes_1h >= 5
    shop.teardown_dog_feeding()
    assert ([table.name for table in shop.status()], shop.spark.catalog.listTables("streamer")) == (
        ["copy", "totals"],
        [],
    )
