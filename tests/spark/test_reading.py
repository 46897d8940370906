"""Spark's word that the planner reads a query as it does."""

import pytest

from streamer.operators.dialect import written_back
from streamer.operators.errors import Unsupported
from streamer.queries.planning import check_reading

NEGATIONS = [
    "b IS NOT NULL",
    "NOT b IS NULL",
    "(b > 1) IS NOT UNKNOWN",
    "(b > 1) IS NOT TRUE",
    "b NOT IN (1, 2)",
    "b NOT BETWEEN 1 AND 2",
    "b IS DISTINCT FROM 1",
    "b != 1",
    "s NOT LIKE 'a_'",
    "s NOT RLIKE 'a'",
]


def query(condition):
    """Spark's optimiser merges this one's projections in some runs and not in others."""
    rows = "SELECT a % 2 AS a, b % 2 AS b, s FROM (SELECT id AS a, -id AS b, string(id) AS s FROM range(3) LIMIT 2)"
    return f"SELECT s, BOOL_AND({condition} OR a > 0) AS held, COUNT_IF(b <= b) AS n FROM ({rows}) GROUP BY s"


@pytest.mark.parametrize("condition", NEGATIONS)
def test_a_negation_is_confirmed_without_the_optimiser(spark, condition):
    text = query(condition)
    assert spark.sql(text).sameSemantics(spark.sql(written_back(text)))


def test_a_query_is_confirmed_every_time(spark):
    text = query("b IS NOT NULL")
    for _ in range(20):
        check_reading(spark, text, spark.sql(text))


def test_another_meaning_is_refused(spark):
    with pytest.raises(Unsupported, match="in the same way"):
        check_reading(spark, query("b IS NOT NULL"), spark.sql(query("b IS NULL")))
