"""Past a limit a query is refused, and below all of them its plans stay small."""

from contextlib import closing

import pytest

from streamer.operators import limits
from streamer.operators.errors import TooComplex
from streamer.operators.explanation import describe
from streamer.operators.limits import check_limits
from streamer.operators.plan import TARGET
from streamer.operators.stages import compile_query
from tests.harness.duck import DuckLake
from tests.harness.rows import assert_same_table

SMALL, LARGE = 1 << 10, 1 << 32


@pytest.fixture(scope="module")
def lake():
    with closing(DuckLake()) as lake:
        for number in range(20):
            lake.execute(f"CREATE TABLE t{number} (a BIGINT, b BIGINT)")
        yield lake


def plan_size(lake, query, size=LARGE):
    """The steps and the characters of all the plans that follow a change to every table."""
    texts = []
    for stage in compile_query(query, ["a", "b"], lake).stages:
        texts += describe(stage.differential(stage.inputs, dict.fromkeys([*stage.inputs, TARGET], size)))
    # Naming a part of a table runs nothing.
    return sum(not text.startswith("let ") for text in texts), sum(len(" ".join(text.split())) for text in texts)


def joined(count, kind="JOIN"):
    joins = "".join(f" {kind} t{n % 20} r{n} ON r{n}.a = r{n - 1}.b" for n in range(1, count))
    return f"SELECT r0.a, r{count - 1}.b FROM t0 r0{joins}"


def chained(count, link):
    ctes = "".join(f", c{n} AS ({link.format(f'c{n - 1}')})" for n in range(1, count))
    return f"WITH c0 AS (SELECT a, b FROM t0){ctes} SELECT x.a, t1.b FROM c{count - 1} x JOIN t1 ON x.a = t1.a"


def nested(count, outer, inner):
    for _ in range(count):
        inner = outer.format(inner)
    return inner


@pytest.mark.parametrize(("kind", "size"), [("JOIN", SMALL), ("JOIN", LARGE), ("LEFT JOIN", LARGE)])
def test_a_join_of_twenty_changed_tables(lake, kind, size):
    steps, characters = plan_size(lake, joined(20, kind), size)
    assert steps < 3 * 20**2
    assert characters < 1_000_000


@pytest.mark.parametrize(
    "link",
    [
        "SELECT a + a AS a, b FROM {0} WHERE b > 0",
        "SELECT a, SUM(b) AS b FROM {0} GROUP BY a",
        "SELECT a, b FROM {0} UNION ALL SELECT b, a FROM {0}",
        "SELECT x.a, y.b FROM {0} x JOIN {0} y ON x.b = y.a",
        "SELECT a, b FROM {0} x WHERE EXISTS (SELECT 1 FROM {0} y WHERE x.b = y.a)",
    ],
)
def test_a_chain_of_thirty_ctes(lake, link):
    steps, characters = plan_size(lake, chained(30, link))
    assert steps < 1_000
    assert characters < 1_000_000


def test_a_chain_that_is_cut_into_stages_stays_right():
    query = chained(7, "SELECT a, b FROM {0} WHERE a > 0 UNION ALL SELECT b, a + 1 FROM {0} WHERE b < 3")
    with closing(DuckLake()) as lake:
        for table in ("t0", "t1"):
            lake.execute(f"CREATE TABLE {table} (a BIGINT, b BIGINT)")
            lake.execute(f"INSERT INTO {table} VALUES (1, 2), (2, 1), (3, 0)")
        lake.create("chain", query)
        assert len(lake.kept["chain"].program.stages) > 1
        lake.execute("UPDATE t0 SET b = b + 1")
        lake.refresh("chain")
        assert_same_table(lake.read("chain"), lake.recompute(query))


@pytest.mark.parametrize(
    "query",
    [
        nested(limits.MAX_NESTING, "SELECT a + 1 AS a, b FROM ({}) x WHERE a > b", "SELECT a, b FROM t0"),
        f"SELECT {nested(limits.MAX_NESTING, 'abs({} + 1)', 'a')} AS a, b FROM t0",
        f"SELECT {nested(limits.MAX_NESTING, 'CASE WHEN b > 0 THEN {} END', 'a')} AS a, b FROM t0",
        f"SELECT a, b FROM t0 WHERE {' OR '.join(f'a = {n}' for n in range(900))}",
        " UNION ALL ".join(["SELECT a, b FROM t0"] * 200),
        chained(150, "SELECT a + b AS a, a - b AS b FROM {0}"),
    ],
    ids=["subqueries", "calls", "cases", "terms", "branches", "ctes"],
)
def test_a_deep_query_within_the_limits_is_planned(lake, query):
    _, characters = plan_size(lake, query)
    assert characters < 50 * len(query)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT 1" + " " * limits.MAX_LENGTH, "characters, and the limit is 500,000"),
        (f"SELECT {nested(101, '({})', '1')}", "101 levels of nesting"),
        (f"SELECT {nested(51, 'CASE WHEN a THEN x[{}] END', '1')}", "102 levels of nesting"),
        (joined(258), "257 joins"),
    ],
    ids=["length", "parentheses", "cases", "joins"],
)
def test_a_text_past_a_limit_is_refused(query, words):
    with pytest.raises(TooComplex, match=words):
        check_limits(query)


def test_strings_and_comments_count_only_for_length():
    check_limits(f"SELECT '{'(' * 200}', {', '.join(['(t.case)', repr('(')] * 200)} -- {'JOIN ' * 300}")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (f"SELECT r0.a, r0.b FROM {', '.join(f't0 r{n}' for n in range(65))}", "65 tables in one join"),
        (chained(400, "SELECT a, b FROM {0}"), "operators above each other"),
        (f"SELECT b, {', '.join(f'x{n} + x{n} AS x{n + 1}' for n in range(40))} FROM t0 t(x0, b)", "expression"),
    ],
    ids=["commas", "ctes", "aliases"],
)
def test_a_tree_past_a_limit_is_refused(lake, query, words):
    with pytest.raises(TooComplex, match=words):
        compile_query(query, ["a", "b"], lake)
