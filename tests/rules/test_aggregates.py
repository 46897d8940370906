"""What scenarios cannot show: accuracy against exact arithmetic, limits, and the number of stored tables."""

import random
import statistics
import time
from contextlib import closing
from fractions import Fraction

import pytest

from streamer.operators import functions
from streamer.operators.binding import bind
from streamer.operators.dialect import parse
from streamer.operators.errors import TooComplex, Unsupported
from streamer.operators.rewrites.merge_projections import merge_projections
from streamer.operators.stages import compile_query
from streamer.operators.strategies import strategy_for
from tests.harness.duck import DuckLake
from tests.harness.rows import assert_same_rows


@pytest.fixture
def lake():
    with closing(DuckLake()) as lake:
        lake.execute("CREATE TABLE t (id INT, g INT, x DOUBLE, y DOUBLE, s STRING)")
        yield lake


def insert(lake, rows):
    values = ", ".join(
        f"({id}, 1, CAST('{x!r}' AS DOUBLE), CAST('{y!r}' AS DOUBLE), NULL)" for id, (x, y) in rows.items()
    )
    lake.execute(f"INSERT INTO t VALUES {values}")


@pytest.mark.parametrize(("mean", "tolerance"), [(0, 1e-13), (1e4, 1e-10), (1e9, 1e-5)])
def test_moments_stay_accurate_while_rows_come_and_go_and_seldom_need_a_rescan(lake, mean, tolerance):
    draw = random.Random(1)

    def point():
        return (x := draw.gauss(mean, 1)), x + draw.gauss(0, 1)

    rows = {id: point() for id in range(200)}
    insert(lake, rows)
    lake.create("moments", "SELECT VAR_POP(x) AS v, COVAR_POP(x, y) AS c FROM t")
    rescans = 0
    for id in range(200, 210):
        del rows[gone := draw.choice(list(rows))]
        lake.execute(f"DELETE FROM t WHERE id = {gone}")
        insert(lake, {id: rows.setdefault(id, point())})
        rescans += bool(lake.refresh("moments").rescanned)
    xs, ys = ([Fraction(value) for value in values] for values in zip(*rows.values(), strict=True))
    covariance = statistics.mean(x * y for x, y in zip(xs, ys, strict=True)) - statistics.mean(xs) * statistics.mean(ys)
    assert lake.read("moments").rows[0] == pytest.approx((statistics.pvariance(xs), covariance), rel=tolerance)
    assert rescans <= 1


@pytest.mark.parametrize(("constant", "other"), [(0.1, 0.7), (1e9 + 0.1, 1e9 + 0.3), (1e16, 1e16 + 2), (1e-9, 1e16)])
def test_the_variance_of_a_constant_is_exactly_zero(lake, constant, other):
    insert(lake, {1: (constant, 0), 2: (constant, 0), 3: (constant, 0), 4: (other, 0)})
    lake.create("spread", "SELECT VAR_POP(x) AS v FROM t")
    lake.execute("DELETE FROM t WHERE id = 4")
    lake.refresh("spread")
    assert lake.read("spread").rows == [(0.0,)]
    insert(lake, dict.fromkeys(range(5, 12), (constant, 0)))
    assert not lake.refresh("spread").rescanned
    assert lake.read("spread").rows == [(0.0,)]


@pytest.mark.parametrize(
    ("query", "stages"),
    [
        ("SELECT SUM(x) + grouping(s) FROM t GROUP BY CUBE (id, g, s)", 1),
        ("SELECT COUNT(DISTINCT x) + COUNT(DISTINCT s) + SUM(y) FROM t GROUP BY g", 2),
        ("SELECT COUNT(DISTINCT x) + median(y) FROM t GROUP BY g", 1),
        (" UNION ".join(f"SELECT id + {n} FROM t" for n in range(400)), 1),
        (" EXCEPT ".join(f"SELECT id + {n} FROM t" for n in range(400)), 2),
        ("SELECT id FROM t INTERSECT SELECT g FROM t UNION SELECT 1 EXCEPT ALL SELECT g FROM t", 2),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_query_stores_few_tables(lake, query, stages):
    assert len(compile_query(query, ["v"], lake).stages) == stages


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (f"CUBE ({', '.join(f'id + {n}' for n in range(40))})", "more than 4,096 grouping sets"),
        (", ".join(["ROLLUP (id, g, s)"] * 7), "more than 4,096 grouping sets"),
        (f"ROLLUP ({', '.join(f'id + {n}' for n in range(51))})", "more than 50 keys"),
        ("GROUPING SETS ((id + g), (g + id))", "written in two ways"),
        ("ROLLUP (id, 'all')", "a constant"),
    ],
    ids=lambda value: value[:30],
)
def test_grouping_sets_that_cannot_be_maintained_are_refused_at_once(lake, keys, reason):
    start = time.process_time()
    with pytest.raises(TooComplex if "4,096" in reason else Unsupported, match=reason):
        compile_query(f"SELECT COUNT(*) FROM t GROUP BY {keys}", ["n"], lake)
    assert time.process_time() - start < 2


def test_a_user_defined_aggregate_recomputes_the_touched_groups(lake):
    lake.connection.execute("CREATE MACRO span(v) AS max(v) - min(v)")
    syntax = functions.mark_aggregates(parse("SELECT g, Span(x + 1) * 2 FROM t GROUP BY g"), {"SPAN"})
    strategy = strategy_for(merge_projections(bind(syntax, lake)), ["g", "v"], lake)
    assert strategy.description == "recompute the touched groups, for span"


@pytest.mark.parametrize(
    ("call", "is_open"),
    [
        ("listagg(s)", True),
        ("listagg(s) WITHIN GROUP (ORDER BY id)", True),
        ("listagg(s, ',') WITHIN GROUP (ORDER BY id, s DESC)", False),
        ("listagg(DISTINCT s, ',') WITHIN GROUP (ORDER BY s) FILTER (WHERE id > 0)", False),
    ],
)
def test_an_order_that_includes_the_value_leaves_one_answer(call, is_open):
    assert functions.depends_on_order(parse(call)) == is_open


@pytest.mark.parametrize(
    ("measures", "empty"), [("COUNT(*) AS n, MAX(x) AS m", None), ("COUNT(*) AS n, MAX(s) AS m", 0)]
)
def test_an_empty_cell_of_a_pivot_is_null_unless_a_measure_has_no_fixed_width(lake, measures, empty):
    lake.execute("INSERT INTO t VALUES (1, 1, 1, 1, 'a')")
    lake.create("cells", f"SELECT one_n, two_n FROM t PIVOT ({measures} FOR g IN (1 AS one, 2 AS two))")
    assert lake.read("cells").rows == [(1, empty)]


def test_equal_maps_are_one_group_whatever_the_order_of_their_entries(lake):
    lake.execute("CREATE TABLE maps (m MAP<STRING, INT>)")
    lake.execute("INSERT INTO maps VALUES (map('b', 2, 'a', 1)), (NULL)")
    lake.create("by_map", "SELECT m, COUNT(*) AS n FROM maps GROUP BY m")
    lake.execute("INSERT INTO maps VALUES (map('a', 1, 'b', 2))")
    lake.refresh("by_map")
    assert_same_rows(lake.read("by_map").rows, [({"a": 1, "b": 2}, 2), (None, 1)])


def test_a_stored_page_is_never_taken_for_that_of_another_limit(lake):
    def digest(page):
        return compile_query(f"SELECT id FROM t ORDER BY id {page}", ["id"], lake).stages[-1].digest

    assert len({digest(page) for page in ("LIMIT 2", "LIMIT 3", "LIMIT 2 OFFSET 1", "LIMIT 1 OFFSET 2")}) == 4
    assert digest("LIMIT 1 + 1") == digest("LIMIT 2")
