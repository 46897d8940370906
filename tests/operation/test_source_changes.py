"""Each thing that can be done to a source, or to a stream table, under a running service. See docs/recovery.md."""

import shutil
from pathlib import Path

import deltalake
import pyarrow
import pytest

from streamer import Streamer
from streamer.scheduling.request import RefreshRequest
from tests.harness.delta import eventually, rows

GOES_ON, RECOMPUTES, REBUILDS = "DIFFERENTIAL", "FULL", "REINITIALIZE"
SUMS = "SELECT g, SUM(x) AS total FROM {t} GROUP BY g"


def setting(key, value):
    return f"ALTER TABLE {{t}} SET TBLPROPERTIES ('delta.{key}' = '{value}')"


def location(st, source):
    return st.sql(f"DESCRIBE DETAIL {source}").first().location.removeprefix("file:")


def write_with_delta_rs(st, source):
    table = deltalake.DeltaTable(location(st, source))
    schema = pyarrow.schema([("id", pyarrow.int32()), ("g", pyarrow.string()), ("x", pyarrow.int32())])
    deltalake.write_deltalake(table, pyarrow.Table.from_pylist([{"id": 7, "g": "c", "x": 7}], schema), mode="append")
    table.update({"x": "x + 1"}, predicate="id = 1")
    table.delete("id = 3")


def vacuum(st, source):
    st.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    st.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "1")
    st.sql(f"VACUUM {source} RETAIN 0 HOURS")


def clean_the_log(st, source):
    table = deltalake.DeltaTable(location(st, source))
    table.create_checkpoint()
    for file in Path(location(st, source), "_delta_log").glob("0*"):
        if int(file.name[:20]) < table.version():
            file.unlink()


MAPPED, WIDENING = setting("columnMapping.mode", "name"), setting("enableTypeWidening", "true")
UPDATE = "UPDATE {t} SET x = x + 1 WHERE id = 1"
VALUES = "VALUES (1, 'a', 10), (2, 'a', 20), (3, 'b', 30)"

# The steps, and the most drastic action that they may cause or else a word of the error. Then any other settings.
CASES = {
    "added": (["ALTER TABLE {t} ADD COLUMN y INT", UPDATE], GOES_ON),
    "added_under_a_star": (["ALTER TABLE {t} ADD COLUMN y INT"], REBUILDS, {"query": "SELECT * FROM {t}"}),
    "unused_dropped": ([MAPPED, "ALTER TABLE {t} DROP COLUMN id", "DELETE FROM {t} WHERE x = 10"], GOES_ON),
    "unused_renamed": ([MAPPED, "ALTER TABLE {t} RENAME COLUMN id TO n", "DELETE FROM {t} WHERE x = 10"], GOES_ON),
    "unused_widened": ([WIDENING, "ALTER TABLE {t} ALTER COLUMN id TYPE BIGINT", UPDATE], GOES_ON),
    "used_dropped": ([MAPPED, "ALTER TABLE {t} DROP COLUMN x"], "`x`"),
    "used_renamed": ([MAPPED, "ALTER TABLE {t} RENAME COLUMN x TO y"], "`x`"),
    "used_widened": ([WIDENING, "ALTER TABLE {t} ALTER COLUMN x TYPE DOUBLE"], REBUILDS),
    "overwritten": (["INSERT OVERWRITE {t} VALUES (1, 'a', 10), (5, 'c', 5)"], GOES_ON),
    "truncated": (["TRUNCATE TABLE {t}"], GOES_ON),
    "restored": ([UPDATE, "DELETE FROM {t} WHERE id = 3", "RESTORE TABLE {t} TO VERSION AS OF 2"], GOES_ON),
    "replaced_where": (["INSERT INTO {t} REPLACE WHERE g = 'a' VALUES (1, 'a', 1)"], GOES_ON),
    "optimized": (["INSERT INTO {t} VALUES (4, 'a', 1)", "OPTIMIZE {t}"], GOES_ON),
    "deletion_vectors": ([setting("enableDeletionVectors", "true"), "DELETE FROM {t} WHERE id = 1"], GOES_ON),
    "a_partition_goes": (["DELETE FROM {t} WHERE g = 'b'"], GOES_ON, {"layout": "PARTITIONED BY (g)"}),
    "a_partition_comes": (
        ["INSERT OVERWRITE {t} PARTITION (g = 'c') VALUES (4, 1), (5, 2)"],
        GOES_ON,
        {"layout": "PARTITIONED BY (g)"},
    ),
    "clustered": (["ALTER TABLE {t} CLUSTER BY (g)", UPDATE, "OPTIMIZE {t}"], GOES_ON),
    "mapped": ([MAPPED, UPDATE], GOES_ON),
    "turned_partitioned": (
        [f"REPLACE TABLE {{t}} PARTITIONED BY (g) AS SELECT * FROM {VALUES} v(id, g, x)", UPDATE],
        REBUILDS,
    ),
    "made_again": (["DROP TABLE {t}", "CREATE TABLE {t} AS SELECT 9 AS id, 'z' AS g, 9 AS x"], REBUILDS),
    "dropped": (["DROP TABLE {t}"], "cannot be found"),
    "feed_off_and_on": (
        [setting("enableChangeDataFeed", "false"), UPDATE, setting("enableChangeDataFeed", "true")],
        RECOMPUTES,
    ),
    "vacuumed": ([UPDATE, vacuum], RECOMPUTES),
    "log_cleaned": ([UPDATE, UPDATE, clean_the_log], RECOMPUTES),
    "view_replaced": (
        ["ALTER VIEW {t}_v AS SELECT g FROM {t} WHERE x < 15"],
        REBUILDS,
        {"query": "SELECT * FROM {t}_v"},
    ),
    "delta_rs": ([write_with_delta_rs], GOES_ON),
    "its_table_truncated": (["TRUNCATE TABLE {t}_kept"], REBUILDS),
    "its_folder_lost": ([lambda st, source: shutil.rmtree(st.location(f"{source}_kept"))], REBUILDS),
}


@pytest.fixture(scope="module")
def service(spark, tmp_path_factory):
    st = Streamer(home=tmp_path_factory.mktemp("home"), auto_backoff=False)
    st.spark.conf.set("spark.sql.shuffle.partitions", "1")
    st.start()
    yield st
    st.stop()


@pytest.mark.parametrize("source", CASES)
def test_each_event_has_its_outcome(service, source):
    st, name, (steps, outcome, *more) = service, f"{source}_kept", CASES[source]
    own = {"query": SUMS, "layout": ""} | dict(*more)
    query = own["query"].format(t=source)
    st.sql(f"CREATE TABLE {source} (id INT, g STRING, x INT) {own['layout']}")
    st.sql(f"INSERT INTO {source} {VALUES}")
    if "_v" in own["query"]:
        st.sql(f"CREATE VIEW {source}_v AS SELECT g FROM {source}")
    st.create_stream_table(name, query, "1s")
    try:
        eventually(lambda: st.spark.streams.active)
        before = rows(st, name)
        # The stream reads on, and the table takes all the steps at once.
        st.suspend_stream_table(name)
        for step in steps:
            step(st, source) if callable(step) else st.sql(step.format(t=source))
        st.resume_stream_table(name)
        if outcome not in (GOES_ON, RECOMPUTES, REBUILDS):
            assert outcome in eventually(lambda: st.status(name)[0].last_error) and rows(st, name) == before
            return

        def refreshed():
            return [line for line in st.get_refresh_history(name) if line.initiated_by != "INITIAL"]

        expected = sorted(map(tuple, st.sql(query).collect()), key=repr)
        eventually(lambda: refreshed() and (refreshed()[0].status == "FAILED" or rows(st, name) == expected))
        others = {(line.action, line.error_message) for line in refreshed()} - {(GOES_ON, None)}
        assert others == {(outcome, None)} - {(GOES_ON, None)}
        assert outcome == GOES_ON or all(line.reason for line in refreshed() if line.action == outcome)

        st.sql(f"INSERT INTO {source} (g, x) VALUES ('d', 4)")
        seen = len(refreshed())
        eventually(lambda: len(refreshed()) > seen or rows(st, name) != expected)
        eventually(lambda: st.spark.streams.active)
        assert st.verify(name).ok
    finally:
        st.drop_stream_table(name)
        eventually(lambda: not st.spark.streams.active)


def test_a_table_goes_past_a_batch_whose_version_has_been_cleaned_from_the_log(shop):
    shop.create_stream_table("kept", SUMS.format(t="t"))
    table = shop._catalog.table("kept")
    for _ in range(2):
        shop.sql("UPDATE t SET x = x + 1")
    clean_the_log(shop, "t")
    request = RefreshRequest("STREAM", cut=dict.fromkeys(table.frontier.cut, 2))
    result = shop._runtime.refresher.refresh([table.uid], request).outcomes[table.uid]
    assert (result.action, shop.verify("kept").ok) == (RECOMPUTES, True)
    assert min(result.frontier.cut.values()) > 2


def test_a_field_of_a_struct_that_is_dropped_and_added_again_rebuilds_the_table(st):
    st.sql("CREATE TABLE t (s STRUCT<a: INT, b: INT>) TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    st.sql("INSERT INTO t SELECT named_struct('a', 1, 'b', 2)")
    st.create_stream_table("kept", "SELECT s.b FROM t")
    st.sql("ALTER TABLE t DROP COLUMN s.b")
    st.sql("ALTER TABLE t ADD COLUMN s.b INT")
    assert (st.refresh_stream_table("kept").action, rows(st, "kept")) == (REBUILDS, [(None,)])


def test_tables_of_two_time_zones_each_read_a_partitions_timestamp_as_their_query_does(st):
    st.sql("CREATE TABLE t (x INT, at TIMESTAMP) PARTITIONED BY (at)")
    st.spark.conf.set("spark.databricks.delta.write.utcTimestampPartitionValues", "false")
    for name, zone in (("east", "Asia/Tokyo"), ("west", "America/Lima")):
        st.spark.conf.set("spark.sql.session.timeZone", zone)
        st.create_stream_table(name, "SELECT x, hour(at) AS h FROM t")
    st.sql("INSERT INTO t VALUES (1, TIMESTAMP'2026-01-01 05:00:00')")
    assert [result.action for result in st.run(once=True)] == [GOES_ON] * 2
    assert st.verify("east").ok and st.verify("west").ok


def test_a_table_that_is_mapped_by_id_takes_a_new_query(st, tmp_path):
    st.spark.conf.set("spark.databricks.delta.properties.defaults.columnMapping.mode", "id")
    st = Streamer(st.spark, home=tmp_path / "mapped")
    st.sql("CREATE TABLE t (id INT, g STRING)")
    st.sql("INSERT INTO t VALUES (1, 'a'), (3, 'b')")
    st.create_stream_table("kept", "SELECT id FROM t")
    assert st.spark.sql("DESCRIBE DETAIL kept").first().properties["delta.columnMapping.mode"] == "id"
    st.alter_stream_table("kept", "SELECT g FROM t WHERE id = 3")
    assert rows(st, "kept") == [("b",)]
    st.sql("UPDATE t SET g = 'c' WHERE id = 3")
    assert st.refresh_stream_table("kept").action == GOES_ON
    assert rows(st, "kept") == [("c",)]
