import random
from contextlib import closing

import pytest

from streamer.operators import limits
from streamer.operators.errors import RunawayRecursion, Unsupported
from streamer.operators.explanation import describe
from streamer.operators.plan import TARGET, Loop
from streamer.operators.stages import compile_query
from streamer.operators.text.recursion import for_analysis
from tests.harness.duck import DuckLake
from tests.harness.rows import assert_same_table

REACH = "WITH RECURSIVE r(n) AS (SELECT 0 {} SELECT b FROM r JOIN e ON a = n) SELECT n FROM r"
CLOSURE = "WITH RECURSIVE r AS (SELECT a, b FROM e UNION SELECT r.a, e.b FROM r JOIN e ON r.b = e.a) SELECT * FROM r"


@pytest.fixture
def lake():
    with closing(DuckLake()) as lake:
        lake.execute("CREATE TABLE e (a INT, b INT)")
        yield lake


@pytest.mark.parametrize("seed", range(4))
def test_reachability_in_a_graph_full_of_cycles(lake, seed):
    draw = random.Random(seed)
    queries = {"reach": REACH.format("UNION"), "closure": CLOSURE}
    for name, query in queries.items():
        lake.create(name, query)
    for _ in range(6):
        lake.execute(f"DELETE FROM e WHERE (a * 3 + b) % 4 = {draw.randrange(4)}")
        lake.execute(f"INSERT INTO e VALUES {', '.join(str((draw.randrange(6), draw.randrange(6))) for _ in range(4))}")
        for name, query in queries.items():
            assert lake.refresh(name).rescanned == []
            assert_same_table(lake.read(name), lake.recompute(query), name)


def test_a_cycle_under_union_all_stops_and_leaves_the_table_as_it_was(lake, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 4)
    lake.execute("INSERT INTO e VALUES (0, 1), (1, 2), (2, 3)")
    lake.create("reach", REACH.format("UNION ALL"))
    lake.execute("INSERT INTO e VALUES (3, 0)")
    with pytest.raises(RunawayRecursion, match="query r has not ended after 4 levels"):
        lake.refresh("reach")
    assert sorted(lake.read("reach").rows) == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize(("limit", "words"), [("MAX_ROUNDS", "after 5 rounds"), ("MAX_RECURSIVE_ROWS", "after 5 rows")])
def test_a_union_that_keeps_making_values_stops(lake, monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(RunawayRecursion, match=words):
        lake.create("endless", "WITH RECURSIVE r(n) AS (SELECT 0 UNION SELECT n + 1 FROM r) SELECT n FROM r")


@pytest.mark.parametrize("operator", ["UNION", "UNION ALL"])
def test_verify_finds_a_wrong_row(lake, operator):
    lake.execute("INSERT INTO e VALUES (0, 1), (1, 2)")
    lake.create("reach", REACH.format(operator))
    assert lake.differences("reach") == 0
    lake.connection.execute("UPDATE reach_stored SET n = 9 WHERE n = 2")
    assert lake.differences("reach") == 2


@pytest.mark.parametrize("size", [1 << 10, 1 << 32])
def test_a_round_of_union_all_is_one_step(lake, size):
    (stage,) = compile_query(REACH.format("UNION ALL"), ["n"], lake).stages
    plan = stage.differential(["e"], {"e": size, TARGET: size})
    (position,) = [n for n, step in enumerate(plan) if isinstance(step, Loop)]
    body = describe(plan[position:][: plan[position].length + 1])
    assert [text.split()[0] for text in body if not text.startswith(("collect", "let"))] == ["repeat", "materialise"]


def test_the_digest_covers_the_step_and_the_operator(lake):
    queries = [REACH.format("UNION"), REACH.format("UNION ALL"), REACH.format("UNION").replace("a = n", "a > n")]
    assert len({compile_query(query, ["n"], lake).stages[0].digest for query in queries}) == 3


@pytest.mark.parametrize(
    "step",
    [
        "SELECT max(n) FROM r",
        "SELECT DISTINCT b FROM r JOIN e ON a = n",
        "SELECT b FROM e LEFT ANTI JOIN r ON a = n",
        "SELECT b FROM e LEFT JOIN r ON a = n",
        "SELECT x.n + y.n FROM r x JOIN r y ON x.n < y.n",
        "(SELECT n FROM r UNION ALL SELECT a FROM e)",
    ],
)
def test_a_step_that_is_not_linear_is_refused(lake, step):
    with pytest.raises(Unsupported, match="does not treat each row on its own"):
        compile_query(f"WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL {step}) SELECT n FROM r", ["n"], lake)


def test_a_recursion_that_only_a_limit_ends_is_left_to_spark(lake):
    query = "WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r LIMIT 3"
    with pytest.raises(Unsupported, match="LIMIT without ORDER BY"):
        compile_query(query, ["n"], lake)


@pytest.mark.parametrize(
    "text",
    [
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT 2 {} SELECT n FROM r, (SELECT 1 UNION SELECT 2)) FROM r",
        "WITH RECURSIVE p AS (SELECT 1 UNION SELECT 2), `r` AS ((SELECT 1 AS n {} SELECT n FROM R)) SELECT 'union'",
        "WITH RECURSIVE r(n) (SELECT 1 {} SELECT n AS m FROM r) SELECT * FROM r",
        "SELECT * FROM (WITH RECURSIVE r AS ((SELECT 1) {} (SELECT * FROM r)) SELECT * FROM r UNION SELECT 2)",
    ],
)
@pytest.mark.parametrize("operator", ["union", "UNION DISTINCT", "UNION ALL"])
def test_only_the_recursive_union_changes_for_analysis(text, operator):
    assert for_analysis(text.format(operator)) == text.format("UNION ALL")
