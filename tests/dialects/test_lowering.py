"""Lowered text gives the rows that the original gives on its own engine. DuckDB stands in for Spark."""

import re
import sqlite3
from contextlib import closing

import pytest

from streamer.operators.lowering import Untranslatable, lower
from tests.harness.dialect_cases import CASES, REFUSALS, TABLES, columns_of
from tests.harness.duck_lowered import DuckSpark


@pytest.fixture(scope="module")
def duck():
    with closing(DuckSpark(TABLES.values())) as engine:
        yield engine


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


@each(case for case in CASES if "no-duckdb" not in case.options)
def test_the_lowered_text_gives_the_expected_rows(duck, case):
    case.check(*duck.fetch(case.lowered(), case.zone))


@each(CASES)
def test_nothing_is_left_to_lower(case):
    lowered = case.lowered()
    assert lower(lowered, "spark", columns_of) == lowered
    assert not re.search(r"DISTINCT ON|FETCH|MATERIALIZED|[=<>] (ALL|ANY|SOME)\b", lowered)


@each(case for case in CASES if case.engine == "duckdb")
def test_duckdb_gives_the_expected_rows_for_the_original(duck, case):
    case.check(*duck.fetch_own(case.query, case.zone))


@each(case for case in CASES if case.engine == "sqlite")
def test_sqlite_gives_the_expected_rows_for_the_original(case):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE t ({', '.join(TABLES['t'].columns)})")
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", TABLES["t"].rows)
        cursor = connection.execute(case.query)
        case.check([column[0] for column in cursor.description], cursor.fetchall())


def test_a_case_fails_on_other_rows():
    case = CASES[0]
    with pytest.raises(AssertionError, match="expected"):
        case.check(case.names, case.rows[1:])


@pytest.mark.parametrize(("dialect", "words", "query"), REFUSALS, ids=[words for _, words, _ in REFUSALS])
def test_a_refusal_names_the_construct(dialect, words, query):
    with pytest.raises(Untranslatable, match=re.escape(words)):
        lower(query, dialect, columns_of)


@pytest.mark.parametrize(
    "query",
    [
        "select  7 / 2 , nvl(x,0) -- as written\nfrom t order by 1 limit 3;",
        "SELECT any(x > 1), s LIKE ANY ('a%', 'b%'), count(DISTINCT x), array_agg(x) FROM t GROUP BY s",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) SELECT * FROM n",
        "SELECT FROM WHERE (",
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
    ],
    ids=["spacing", "look-alikes", "recursive union", "unreadable", "deep"],
)
def test_sparks_own_text_comes_back_as_it_is(query):
    assert lower(query, "spark", columns_of) == query


def test_a_users_function_passes_through():
    lowered = lower("SELECT risk(x), shop.fee(x)::int / 2, my_total(x) OVER () FROM t", "postgres", columns_of)
    assert re.search(r"RISK\(`t`.`x`\) AS `risk`.*shop\.fee\(.* DIV 2.*MY_TOTAL\(`t`.`x`\) OVER \(\)", lowered, re.I)


def test_nested_quantifiers_are_refused_before_they_multiply():
    query = "SELECT x FROM t"
    for _ in range(20):
        query = f"SELECT x FROM t WHERE x = ALL ({query})"
    with pytest.raises(Untranslatable, match="nested too deeply"):
        lower(query, "spark", columns_of)
