import random
import re
from contextlib import closing

import pytest

from streamer.operators import interpreter
from streamer.operators.dialect import render
from streamer.operators.errors import Unsupported
from streamer.operators.plan import CLOCK, TARGET
from streamer.operators.stages import compile_query
from streamer.operators.text.clock import pin_clock, reads_clock
from tests.generator import random_case
from tests.harness import clock_cases
from tests.harness.duck import DuckEngine, DuckLake
from tests.harness.rows import assert_same_table

AT = "timestamp_micros(7)"
HOUR = 3600 * 10**6


@pytest.fixture
def lake():
    with closing(DuckLake()) as lake:
        lake.execute("CREATE TABLE t (id INT, ts TIMESTAMP, day DATE)")
        yield lake


def queries_run(lake, query, before, now):
    """The SQL that a refresh runs when only the clock has moved."""
    seen = []

    class Recording(DuckEngine):
        def materialise(self, name, query, measures):
            seen.append(render(query))
            return super().materialise(name, query, measures)

        def narrow(self, name, table, keys):
            assert table == TARGET

    (stage,) = compile_query(query, ["id"], lake).stages
    plan = stage.differential([CLOCK], {"t": 1 << 32, TARGET: 1 << 32})
    interpreter.run(plan, Recording(lake.connection, None, None), now=now, before=before)
    return seen


@pytest.mark.parametrize("seed", [0, 1])
def test_tables_follow_the_clock(seed):
    with closing(DuckLake(seed)) as lake:
        clock_cases.play(lake)
        assert [name for name in lake.kept if lake.differences(name)] == []


def test_a_filter_on_time_reads_between_two_literals(lake):
    (read,) = queries_run(lake, "SELECT id FROM t WHERE ts > now()", 1, 2)
    assert "ts__2 > TIMESTAMP_MICROS(1) AND NOT (ts__2 > TIMESTAMP_MICROS(2))" in read


@pytest.mark.parametrize(("hours", "reads"), [(23, False), (24, True)])
def test_current_date_reads_nothing_while_the_date_stands_still(lake, hours, reads):
    run = queries_run(lake, "SELECT id FROM t WHERE day >= current_date", 0, hours * HOUR)
    assert any("FROM t" in query for query in run) == reads


def test_only_the_stages_that_read_the_clock_say_so(lake):
    program = compile_query("SELECT id FROM t GROUP BY id HAVING max(ts) > now()", ["id"], lake)
    assert [stage.reads_clock for stage in program.stages] == [False, True]
    with pytest.raises(ValueError, match="evaluation time"):
        program.stages[1].initial(1)


def test_a_digest_does_not_depend_on_the_time(lake):
    for name in ("early", "late"):
        lake.create(name, "SELECT id FROM t WHERE ts > now()")
        lake.clock += HOUR
    assert lake.kept["early"].program.stages[0].digest == lake.kept["late"].program.stages[0].digest


@pytest.mark.parametrize(
    ("query", "pinned"),
    [
        ("SELECT NOW( ) /* now() */, 'now()', é -- now()", f"SELECT {AT} /* now() */, 'now()', é -- now()"),
        ("SELECT current_timestamp, current_timestamp() x", f"SELECT {AT}, {AT} x"),
        ("SELECT current_date AS current_date", f"SELECT CAST({AT} AS DATE) AS current_date"),
        ("SELECT extract(YEAR FROM curdate())", f"SELECT extract(YEAR FROM CAST({AT} AS DATE))"),
        ("SELECT localtimestamp()", f"SELECT CAST({AT} AS TIMESTAMP_NTZ)"),
        ("SELECT unix_timestamp(), unix_timestamp(ts)", f"SELECT unix_seconds({AT}), unix_timestamp(ts)"),
        ("SELECT TIMESTAMP 'now'", f"SELECT CAST({AT} AS TIMESTAMP)"),
        ("SELECT CAST('Today' AS DATE)", f"SELECT CAST(CAST({AT} AS DATE) AS DATE)"),
        ("SELECT to_date('yesterday')", f"SELECT to_date(date_add(CAST({AT} AS DATE), -1))"),
        ("SELECT TRANSFORM (now()) USING 'cat' FROM t", f"SELECT TRANSFORM ({AT}) USING 'cat' FROM t"),
        ("SELECT a DIV current_date", f"SELECT a DIV CAST({AT} AS DATE)"),
    ],
)
def test_pinning_edits_only_the_clock(query, pinned):
    assert pin_clock(query, 7) == pinned
    assert reads_clock(query)
    assert not reads_clock(pinned)


@pytest.mark.parametrize(
    "query", ["SELECT now, t.current_date, db.now(), 'today' FROM t", "SELECT day current_date FROM t", "SELECT '"]
)
def test_what_only_looks_like_the_clock_is_left_alone(query):
    assert (pin_clock(query, 7), reads_clock(query)) == (query, False)


def test_a_column_hides_the_clock_of_the_same_name():
    assert pin_clock("SELECT current_date FROM t", 7, ["Current_Date"]) == "SELECT current_date FROM t"


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT current_date FROM (SELECT day AS current_date FROM t) u", "either a column or the clock"),
    ],
)
def test_a_clock_that_cannot_be_told_for_sure_is_refused(lake, query, reason):
    with pytest.raises(Unsupported, match=reason):
        compile_query(query, ["x"], lake)


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_query_with_the_clock_for_its_constants(seed):
    draw, query = random.Random(seed), ""
    while not reads_clock(query):
        case = random_case(draw)
        query = re.sub(r"(?<=[ab] > )[01]\b|(?<=[ab] <> )2\b", "(unix_timestamp() % 3)", case.query)
    with closing(DuckLake(seed)) as lake:
        for statement in case.setup:
            lake.execute(statement)
        lake.create("generated", query)
        for batch in [[], *case.batches]:
            lake.clock += draw.choice([0, 1, 1, 2]) * 10**6
            for statement in batch:
                lake.execute(statement)
            lake.refresh("generated")
            assert_same_table(lake.read("generated"), lake.recompute(query), query)
