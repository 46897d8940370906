"""A project's Python files, its variables and its groups."""

import pytest

from streamer import Streamer, StreamerError
from tests.harness.delta import rows

PROJECT = """
variables: {least: 0, word: "it's"}
targets: {dev: {}, prod: {least: 15}}
target: dev
refresh_groups:
  pair: {members: [totals, loud]}
"""
# But for its import, a file of Spark's Declarative Pipelines.
PROGRAM = """
from pyspark.sql import SparkSession, functions as F
from streamer import pipelines as dp
from helping import shout

spark = SparkSession.active()

@dp.materialized_view(comment="by group", partition_cols=["g"], table_properties={"team": "sales"})
@dp.expect("small", "total < 25")
def totals():
    return spark.read.table("large").groupBy("g").agg(F.sum("x").alias("total"))

@dp.temporary_view
def large():
    return spark.table("t").where(F.col("x") > int(spark.conf.get("least")))

@dp.materialized_view(name="loud")
def anything():
    return spark.table("totals").select(shout("g").alias("g"))

for name in ("a", "b"):
    @dp.table(name=f"only_{name}")
    def only(name=name):
        return spark.sql(f"SELECT x FROM t WHERE g = '{name}'")
"""
HELPING = "from pyspark.sql.functions import udf\n\n@udf\ndef shout(text):\n    return text + '!'\n"
SCRIPT = """
CREATE TABLE t (g STRING, x INT);
CREATE MATERIALIZED VIEW said AS SELECT '${word}' AS word, COUNT(*) AS n FROM loud WHERE length(g) > ${least};
CREATE HISTORY TABLE past FROM totals KEY (g);
"""


@pytest.fixture
def project(spark, tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMER_HOME", raising=False)
    (tmp_path / "tables").mkdir()
    files = {"streamer.yml": PROJECT, "tables/a.py": PROGRAM, "tables/helping.py": HELPING, "tables/b.sql": SCRIPT}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def doing(changes):
    return {change.name: change.action for change in changes if change.action != "keep"}


def test_functions_become_tables_that_another_process_keeps(project):
    st = Streamer(project=project)
    plan = st.plan()
    assert set(doing(plan)) == {"t", "large", "totals", "loud", "only_a", "only_b", "said", "past", "pair"}
    assert "small" in next(change.strategy for change in plan if change.name == "totals")
    assert not st.status() and doing(st.apply()) == doing(plan)
    st.sql("INSERT INTO t VALUES ('a', 10), ('a', 20), ('b', 5)")

    other = Streamer(project=project)
    assert {result.action for result in other.refresh_all()} == {"DIFFERENTIAL"}
    assert (rows(other, "loud"), rows(other, "said")) == ([("a!",), ("b!",)], [("it's", 2)])
    assert (rows(other, "only_b"), other.violations("totals").count(), doing(other.plan())) == ([(5,)], 1, {})

    prod = Streamer(project=project, target="prod")
    assert doing(prod.apply()).items() >= {"large": "alter", "totals": "rebuild", "said": "rebuild"}.items()
    assert rows(prod, "totals") == [("a", 20)]

    (project / "tables/b.sql").write_text(SCRIPT.rpartition("CREATE HISTORY")[0])
    prod.refresh_all()
    with pytest.raises(StreamerError, match="KEPT_ROWS"):
        prod.apply(prune=True)
    assert doing(prod.apply(prune=True, discard_kept=True)) == {"past": "drop"}


def test_a_function_may_read_files_and_a_view_may_call_python(project):
    (project / "people.csv").write_text("id,name\n1,Ann\n")
    (project / "tables/people.py").write_text(f"""
from streamer.pipelines import materialized_view, temporary_view
from helping import shout

@temporary_view
def raw():
    return spark.read.option("header", True).csv({str(project / "people.csv")!r}).withColumn("name", shout("name"))

@materialized_view
def people():
    return spark.table("raw").where("id > 0")
""")
    Streamer(project=project).apply()
    (project / "people.csv").write_text("id,name\n1,Ann\n2,Bo\n")
    (other := Streamer(project=project)).run(once=True)
    assert (rows(other, "people"), doing(other.plan())) == ([("1", "Ann!"), ("2", "Bo!")], {})


def test_a_mistake_is_named_with_its_line(project):
    for old, new, cause in (
        ('shout("g")', 'shout("nope")', r"a\.py.*19.*nope"),
        ('.agg(F.sum("x")', '.pivot("x").agg(F.sum("x")', r"a\.py.*11.*cannot read rows"),
        ('table("large")', 'table("larg")', "larg"),
        ("partition_cols", "partiton_cols", "partiton_cols"),
        ('spark.table("t")', 'spark.table("loud")', "(?i)cycle|circle"),
        ("for name in", "for name", r"a\.py.*21.*SyntaxError"),
    ):
        (project / "tables/a.py").write_text(PROGRAM.replace(old, new))
        with pytest.raises(StreamerError, match=f"(?s){cause}".replace("(?s)(?i)", "(?si)")):
            Streamer(project=project).plan()
    with pytest.raises(StreamerError, match="no target prd"):
        Streamer(project=project, target="prd")


def test_a_group_that_cannot_be_changed_stays_as_it_was(project):
    (st := Streamer(project=project)).apply()
    (project / "streamer.yml").write_text(PROJECT.replace("loud]", "only_a]") + "  rest: [only_a, only_b]\n")
    st.create_refresh_group("rest", ["only_a", "only_b"])
    with pytest.raises(StreamerError, match="only_a is already in the refresh group rest"):
        Streamer(project=project).apply()
    assert [sorted(group.members) for group in st.refresh_groups()] == [["loud", "totals"], ["only_a", "only_b"]]
