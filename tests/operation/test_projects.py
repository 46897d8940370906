"""Making a home agree with its project."""

import pytest

from streamer import Streamer, StreamerError

FIRST = {
    "a_top": "SELECT g, shout(g) AS loud FROM shop.totals WHERE total > 10",
    "totals": "CREATE STREAM TABLE shop.totals AS SELECT g, SUM(x) AS total FROM positive GROUP BY g",
    "under": "CREATE VIEW positive AS SELECT * FROM t WHERE x > 0;\nCREATE TABLE t (g STRING NOT NULL, x INT)",
}


class Folder:
    def __init__(self, path):
        self.path = path
        (path / "tables").mkdir()
        (path / "streamer.yml").write_text("udfs: own\nspark:\n  spark.sql.session.timeZone: Asia/Tokyo\n")
        (path / "own.py").write_text("def register(spark):\n    spark.udf.register('shout', lambda text: text + '!')\n")
        self.write(**FIRST)
        self.st = Streamer(project=path)

    def write(self, **files):
        for name, text in files.items():
            (self.path / f"tables/{name}.sql").write_text(text)


@pytest.fixture
def folder(spark, tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMER_HOME", raising=False)
    return Folder(tmp_path)


def doing(changes):
    return [f"{change.action} {change.name}" for change in changes if change.action != "keep"]


def test_apply_does_what_the_plan_says_upstream_first_and_then_nothing(folder):
    st, plan = folder.st, folder.st.plan()
    assert doing(plan) == ["create shop", "create t", "create positive", "create shop.totals", "create a_top"]
    assert [change.strategy.partition(":")[0] for change in plan[3:]] == ["DIFFERENTIAL"] * 2
    assert (st.status(), st.spark.catalog.tableExists("t")) == ([], False)
    assert st.apply() == plan and st.spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
    st.sql("INSERT INTO t VALUES ('a', 20), ('b', 1), ('b', -5)")
    other = Streamer(project=folder.path)
    assert other.refresh_stream_table("a_top").action == "DIFFERENTIAL"
    assert [tuple(row) for row in other.read("a_top").collect()] == [("a", "a!")]

    folder.write(a_top=FIRST["a_top"].replace("SELECT", "select  /* respelled */"))
    before = st.get_refresh_history(), st._catalog.revision()
    assert (doing(st.apply()), (st.get_refresh_history(), st._catalog.revision())) == ([], before)

    # The new query of the table above would break the old query of the one below.
    folder.write(**{name: FIRST[name].replace("total ", "amount ") for name in ("a_top", "totals")})
    assert doing(st.apply()) == ["rebuild shop.totals", "rebuild a_top"]
    folder.write(under=FIRST["under"].replace("x > 0", "x < 0"))
    assert doing(st.apply()) == ["alter positive", "rebuild shop.totals"]
    assert [tuple(row) for row in st.read("shop.totals").collect()] == [("b", -5)] and doing(st.plan()) == []

    folder.write(
        a_top="", totals=FIRST["totals"].replace(" AS SELECT", " SCHEDULE '1h' AS SELECT").replace("total ", "amount ")
    )
    assert doing(st.apply()) == ["alter shop.totals", "drop a_top"] and len(st.status()) == 2
    assert doing(st.apply(prune=True)) == ["drop a_top"]
    assert [(table.name, table.schedule) for table in st.status()] == [("shop.totals", "1h")]


def test_a_new_column_goes_from_a_source_through_a_view_in_one_apply(folder):
    def write(columns, line):
        (folder.path / "rates.csv").write_text(f"{columns.replace(' INT', '')}\n{line}\n")
        (folder.path / "streamer.yml").write_text(f"sources:\n  rates:\n    path: rates.csv\n    schema: {columns}\n")
        last = columns.split(",")[-1].split()[0]
        folder.write(a_top=f"SELECT {last} FROM v", totals="", under="CREATE VIEW v AS SELECT * FROM rates")
        return Streamer(project=folder.path)

    assert doing(write("a INT", "1").apply()) == ["create rates", "create v", "create a_top"]
    st = write("a INT,b INT", "1,2")
    assert doing(st.apply()) == ["alter rates", "alter v", "rebuild a_top"]
    assert (st.read("a_top").first().b, doing(st.plan())) == (2, [])


def test_a_prune_spares_what_is_read_beside_a_source_whose_columns_are_not_known(folder):
    folder.st.create_stream_table("older", "SELECT 1 AS a")
    (folder.path / "rates.csv").write_text("a\n1\n")
    (folder.path / "streamer.yml").write_text("sources:\n  rates: {path: rates.csv}\n")
    folder.write(a_top="", totals="", under="CREATE VIEW v AS SELECT a FROM rates JOIN older USING (a)")
    assert doing(Streamer(project=folder.path).plan(prune=True)) == ["create rates", "create v"]


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("SELECT g\n\nFROM shop.totls", r"a_top.sql, line 3: .*\n.*Did you mean shop.totals\?"),
        ("-- a note\nSELECT g,\n  totl\nFROM shop.totals", r"a_top.sql, line 3: .*`totl`.*Did you mean .*`total`"),
        ("CREATE STREAM TABLE a\nAS SELECT g\nFROM t\nWHERE x > > 1", "a_top.sql, line 4: Syntax error"),
        ("CREATE STREAM TABLE a OPTIONS (cluster_by = totl) AS SELECT * FROM shop.totals", r"Did you mean total\?"),
        ("SELECT * FROM b;\nCREATE STREAM TABLE b AS SELECT * FROM a_top", "a_top -> b -> a_top"),
    ],
)
def test_a_mistake_in_a_query_is_placed_and_nothing_is_made(folder, query, told):
    folder.write(a_top=query)
    with pytest.raises(StreamerError, match=told):
        folder.st.apply()
    assert not folder.st.spark.catalog.tableExists("t")


def test_a_mistake_in_the_functions_is_placed(folder):
    (folder.path / "own.py").write_text("def register(spark):\n\n    spark.udff.register\n")
    with pytest.raises(StreamerError, match=r"own\.py, line 3: AttributeError"):
        folder.st.plan()


MISTAKES = {
    "DELTA_UNKNOWN_CONFIGURATION": "CREATE STREAM TABLE q OPTIONS (table_properties = ('delta.x' = 1)) "
    "AS SELECT g FROM t",
    "ALL_PARTITION_COLUMNS_NOT_ALLOWED": "CREATE TABLE p (n INT) PARTITIONED BY (n)",
    "INVALID_SCHEDULE": "CREATE STREAM TABLE q SCHEDULE '2s' AS SELECT g FROM t",
    "LOCATION_TAKEN": "CREATE STREAM TABLE q OPTIONS (location = '{0}/same') AS SELECT g FROM t;"
    "CREATE STREAM TABLE r OPTIONS (location = '{0}/same') AS SELECT x FROM t",
    "UNRESOLVED_COLUMN": "CREATE SOURCE p OPTIONS (path = '{0}/rows.csv'); CREATE STREAM TABLE q AS SELECT b FROM p",
    "TABLE_OR_VIEW_NOT_FOUND": "CREATE SOURCE p OPTIONS (table = 'nowhere')",
}


def test_a_plan_fails_wherever_apply_would(folder):
    st = folder.st
    st.configure(min_schedule_seconds=5)
    (folder.path / "rows.csv").write_text("a\n1\n")
    for code, text in MISTAKES.items():
        folder.write(mistake=text.format(folder.path))
        with pytest.raises(StreamerError, match=f"{code}.*mistake.sql"):
            st.plan()
    folder.write(mistake="SELECT g, now() AS at FROM t")
    st.spark.range(1).write.parquet(str(folder.path / "outside"))
    assert any("RESCAN: " in (change.strategy or "") for change in st.plan())
    with (folder.path / "streamer.yml").open("a") as file:
        file.write("sources:\n  outside: {location: outside}\n")
    with pytest.raises(StreamerError, match="NOT_A_DELTA_TABLE"):
        Streamer(project=folder.path).plan()
    assert (st.status(), list((folder.path / "lake").glob("state/*"))) == ([], [])


def test_health_sends_the_user_to_the_file_that_defines_a_table(folder):
    folder.write(plain="SELECT x FROM t")
    (st := folder.st).apply()
    st.sql("REPLACE TABLE t (g STRING)")
    with pytest.raises(StreamerError, match="UNRESOLVED_COLUMN"):
        st.refresh_stream_table("plain")
    checks = Streamer(home=folder.path / "lake", project=False).health_check()
    (remedy,) = (check.remedy for check in checks if check.check_name == "error_tables")
    assert "in plain.sql, and run `streamer apply`" in remedy and "streamer alter" not in remedy
