"""What the scenarios cannot show: errors, and the shapes that keep a subquery cheap."""

from contextlib import closing

import duckdb
import pytest

from streamer.operators.errors import Unsupported
from streamer.operators.stages import compile_query
from streamer.operators.tree import InnerJoin, MarkJoin
from streamer.operators.tree.traversal import plain_scan, walk
from tests.harness.duck import DuckLake


@pytest.fixture
def lake():
    with closing(DuckLake()) as lake:
        for table in "tuv":
            lake.execute(f"CREATE TABLE {table} (k BIGINT, x BIGINT)")
            lake.execute(f"INSERT INTO {table} VALUES (1, 10), (2, 20)")
        yield lake


@pytest.mark.parametrize("subquery", ["SELECT x FROM u WHERE u.k = t.k", "SELECT x FROM u WHERE k = 1"])
def test_a_scalar_subquery_fails_when_it_gains_a_second_row(lake, subquery):
    lake.create("q", f"SELECT k, ({subquery}) AS x FROM t")
    lake.execute("INSERT INTO u VALUES (1, 10)")
    with pytest.raises(duckdb.Error, match="More than one row"):
        lake.refresh("q")


def test_a_second_row_is_no_error_when_its_outer_row_goes_in_the_same_batch(lake):
    query = "SELECT k, (SELECT x FROM u WHERE u.k = t.k) AS x FROM t"
    lake.create("q", query)
    lake.execute("INSERT INTO u VALUES (1, 11)")
    lake.execute("DELETE FROM t WHERE k = 1")
    lake.refresh("q")
    assert lake.read("q").rows == [(2, 20)]


@pytest.mark.parametrize(
    ("condition", "internal_tables"),
    [
        ("EXISTS (SELECT DISTINCT x FROM u WHERE u.k = t.k AND u.x > t.x LIMIT 1)", 0),
        ("x IN (SELECT x FROM u UNION SELECT x FROM v)", 0),
        ("x NOT IN (SELECT x FROM u WHERE u.k = t.k)", 0),
        ("x NOT IN (SELECT x FROM u)", 1),
        ("x > (SELECT COUNT(*) FROM u WHERE u.k = t.k)", 1),
        ("x > (SELECT COUNT(*) FROM u WHERE u.k < t.k)", 2),
    ],
)
def test_a_subquery_stores_no_more_than_it_must(lake, condition, internal_tables):
    lake.create("q", f"SELECT k FROM t WHERE {condition}")
    assert len(lake.kept["q"].program.stages) - 1 == internal_tables


def test_a_mark_join_moves_onto_the_side_that_it_reads(lake):
    lake.create("q", "SELECT u.x FROM t, u WHERE t.x IN (SELECT x FROM v) AND t.k = u.k")
    nodes = walk(lake.kept["q"].program.tree)
    (mark,), (join,) = ([node for node in nodes if isinstance(node, kind)] for kind in (MarkJoin, InnerJoin))
    assert plain_scan(mark.left).source == "t"
    assert len(join.conditions) == 1


def test_a_correlation_that_every_arm_of_an_or_has_is_a_key(lake):
    arms = "(u.k = t.k AND u.x = 1) OR (u.k = t.k AND u.x > 5)"
    lake.create("q", f"SELECT k FROM t WHERE (SELECT COUNT(*) FROM u WHERE {arms}) > 0")
    assert [stage.inputs for stage in lake.kept["q"].program.stages[:-1]] == [["u"]]


def test_the_cast_of_a_column_hides_the_outer_column_of_that_name(lake):
    query = "SELECT k FROM t WHERE EXISTS (SELECT 1 FROM (SELECT CAST(x AS INT) FROM u) WHERE x = 10)"
    (stage, _) = compile_query(query, ["k"], lake).stages
    assert stage.inputs == ["u"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k FROM t WHERE (x IN (SELECT x FROM u)) = FALSE",
        "SELECT k FROM t WHERE NOT CASE WHEN k > 1 THEN x IN (SELECT x FROM u) ELSE FALSE END",
        "SELECT NOT missing AS found FROM (SELECT x NOT IN (SELECT x FROM u) AS missing FROM t)",
        "SELECT k FROM t WHERE x NOT IN ((SELECT x FROM u))",
    ],
)
def test_an_in_subquery_whose_nulls_spark_may_treat_either_way_is_refused(lake, query):
    with pytest.raises(Unsupported, match="IN "):
        lake.create("q", query)


@pytest.mark.parametrize(
    ("condition", "groups"),
    [("name = 'a'", 1), ("name LIKE 'a%'", 1), ("name > 'a'", 3), ("name = 'a' AND 6 / p.k > 1", 3)],
)
def test_an_aggregate_under_a_join_stores_only_the_groups_of_rows_that_are_picked_by_name(condition, groups):
    with closing(DuckLake()) as lake:
        lake.execute("CREATE TABLE p AS SELECT * FROM (VALUES (1, 'a'), (2, 'b'), (3, 'c')) v(k, name)")
        lake.execute("CREATE TABLE u AS SELECT * FROM (VALUES (1, 1), (2, 2), (3, 3)) v(k, x)")
        lake.create(
            "q", f"SELECT name FROM p JOIN (SELECT k, SUM(x) AS s FROM u GROUP BY k) g USING (k) WHERE {condition}"
        )
        *_, (_, state), _ = lake._tables("q")
        assert lake.connection.execute(f"SELECT count(*) FROM {state}").fetchall() == [(groups,)]
