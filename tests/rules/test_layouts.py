"""A stage's layout changes with what it stores, and not with how the planner gets there."""

from contextlib import closing

import pytest

from streamer.operators.rewrites import REWRITES
from streamer.operators.rewrites.delay_failures import delay_failures
from streamer.operators.rewrites.prune_columns import prune_columns
from streamer.operators.rewrites.push_filters import push_filters
from streamer.operators.stages import compile_query, compiling
from tests.harness.duck import DuckLake

JOINED = "SELECT a.g, SUM(y) AS s FROM (SELECT g, x + 1 AS y FROM t) a, u WHERE a.g = u.g AND u.x > 0 GROUP BY a.g"


@pytest.fixture
def lake():
    with closing(DuckLake()) as lake:
        for name in "tu":
            lake.execute(f"CREATE TABLE {name} (g INT, x INT)")
        yield lake


def layouts(lake, query):
    return [stage.layout for stage in compile_query(query, ["g", "s"], lake).stages]


@pytest.mark.parametrize(
    "left_out", [prune_columns, push_filters, delay_failures], ids=lambda rewrite: rewrite.__name__
)
def test_no_rewrite_within_a_stage_changes_its_layout(lake, monkeypatch, left_out):
    before = layouts(lake, JOINED)
    lake.execute("ALTER TABLE t ADD COLUMN unused INT")
    monkeypatch.setattr(compiling, "REWRITES", tuple(own for own in REWRITES if own is not left_out))
    assert layouts(lake, JOINED) == before


def test_other_rows_or_values_are_another_layout(lake):
    changes = [("", ""), ("x + 1", "x - 1"), ("> 0", "> 1"), ("u.x", "y"), ("SUM", "MAX"), ("a.g = u.g", "a.g = u.x")]
    queries = [JOINED.replace(old, new) for old, new in changes]
    queries += [f"SELECT a.g, SUM({side}.x) AS s FROM t a JOIN t b ON a.g < b.g GROUP BY a.g" for side in "ab"]
    queries += [f"SELECT g, SUM(u.x) AS s FROM t {kind} JOIN u USING (g) GROUP BY g" for kind in ("", "LEFT", "FULL")]
    assert len({layouts(lake, query)[0] for query in queries}) == len(queries)
