"""Cuts, pulls and schedules: the decisions that need no Spark."""

import math
from datetime import datetime, timedelta, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoints.frontier import choose_cut
from operators import bounds
from streamer import DefinitionError, schedule
from streamer.catalog import schema
from streamer.catalog.database import open_database
from streamer.catalog.graph import Graph
from streamer.catalog.records import Binding, Definition, Dependency, StreamTable
from streamer.pipelines import policy
from streamer.statements.grammar import parse_command


def table(name, when, *reads):
    dependencies = tuple(Dependency(delta_id=other, title=other, location=other) for other in reads)
    return StreamTable(
        uid=f"uid-{name}",
        name=name,
        location=name,
        phase="READY",
        definition=Definition(query="", dialect="spark", namespace=(), settings={}, schedule=when, refresh_mode="AUTO"),
        binding=Binding(mode="DIFFERENTIAL", reason=None, dependencies=dependencies, moves_alone=False),
    )


def test_a_cut_never_goes_below_a_frontier_nor_past_what_exists():
    latest = {"a": 9, "b": 9, "c": 9, "restored": 2}
    cut = choose_cut({"a": 5, "b": 5}, [{"a": 7, "b": 3}, {"restored": 6, "other": 1}], latest)
    assert cut == {"a": 7, "b": 5, "c": 9, "restored": 2}


def test_a_table_pulls_calculated_parents_and_every_ancestor_of_a_source_that_it_meets_twice():
    graph = Graph(
        [
            table("far", "1h", "s"),
            table("arm", "1h", "far"),
            table("lazy", "calculated", "u"),
            table("own", "1h", "v"),
            table("end", "1m", "arm", "s", "lazy", "own"),
        ]
    )
    assert graph.pulled("uid-end") == {"uid-far", "uid-arm", "uid-lazy"}
    assert graph.pulled("uid-arm") == set()
    assert graph.pulled("uid-arm", unfit={"uid-far"}) == {"uid-far"}
    assert (graph.intervals()["uid-lazy"], graph.intervals()["uid-own"], len(graph.components())) == (60, 3600, 1)


def test_a_long_chain_is_ordered_and_a_cycle_is_named():
    chain = [table(f"t{n}", "calculated", f"t{n - 1}") for n in range(3000, 0, -1)]
    assert len(Graph(chain).pulled("uid-t3000")) == 2999
    with pytest.raises(DefinitionError, match=r"a -> b -> a|b -> a -> b"):
        Graph([table("a", "1s", "b"), table("b", "1s", "a")])


def test_a_table_is_due_by_its_schedule_and_backs_off_after_errors():
    now = datetime.now(timezone.utc)
    recent = table("t", "30s").model_copy(update={"attempted_at": now - timedelta(seconds=29)})
    assert not policy.is_due(recent, 30, now, batch_interval=5)
    assert policy.is_due(recent, 30, now, batch_interval=30)
    assert not policy.is_due(recent.model_copy(update={"consecutive_errors": 5}), 1, now, batch_interval=1)


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("1H 30m", 5400), ("2 days", 172800), (None, None)])
def test_schedules(text, seconds):
    assert schedule.seconds(schedule.normalised(text)) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-5s", "30", "1.5h", "5ms", "* * * * *", "999w"])
def test_bad_schedules(text):
    with pytest.raises(DefinitionError, match="INVALID_SCHEDULE"):
        schedule.normalised(text)


@pytest.mark.parametrize(
    "text", ["CREATE STREAM TABLE t", "DROP STREAM TABLE a b", "CREATE STREAM TABLE t OPTIONS (speed = 1) AS SELECT 1"]
)
def test_a_malformed_statement_is_refused(text):
    with pytest.raises(DefinitionError):
        parse_command(text)


def test_the_migrations_build_the_schema_that_the_code_uses(tmp_path):
    with open_database(tmp_path / "catalog.db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-50, 50), min_size=1, max_size=60))
def test_key_ranges_cover_every_key(keys):
    buckets = {int(math.copysign(math.floor(math.log(abs(float(key)) + 1) * 1000), key)) for key in keys}
    ranges = bounds.cover(sorted(buckets), min(keys), max(keys))
    assert len(ranges) <= bounds.MAX_RANGES
    assert all(any(low <= key <= high for low, high in ranges) for key in keys)
