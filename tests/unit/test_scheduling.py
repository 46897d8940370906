"""Cuts, pulls and schedules: the decisions that need no Spark."""

import math
from datetime import datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import DefinitionError, Settings
from streamer.catalog import schema
from streamer.catalog.controls import HOME, Gate, RefreshGroup, StoredSettings, Watermark, WatermarkGroup
from streamer.catalog.database import Database
from streamer.catalog.graph import Graph
from streamer.catalog.records import Heartbeat
from streamer.catalog.world import World
from streamer.checkpoints.frontier import choose_cut
from streamer.models.definitions import schedule
from streamer.models.definitions.grammar import parse_command
from streamer.monitoring.statuses import data_timestamps, waiting
from streamer.operators import bounds
from streamer.operators.text.monotony import why_not_monotone
from streamer.scheduling import planning, setbacks
from streamer.scheduling.agenda import Stream, agenda, is_current
from streamer.scheduling.board import Board
from streamer.scheduling.holds import aligned
from streamer.scheduling.request import SCHEDULED
from streamer.scheduling.timing import Timing
from tests.harness.records import START, at, frontier, having, source, table
from tests.harness.simulation import Simulation


def world_of(*tables, controls=(), **own):
    return World.of(tables, controls=[StoredSettings(name=HOME, values=own), *controls])


def plan(world, *targets, latest=None, **known):
    latest = latest or dict.fromkeys(world.graph.sources, 1)
    return planning.plan(world, targets, planning.Observations(latest, **known), SCHEDULED, START)


def due(world, seconds, latest=None, streams=None):
    found = agenda(world, latest or dict.fromkeys(world.graph.sources, 1), streams or {}, at(seconds))
    return sorted(found.with_stream + found.others)


def diamond(**options):
    return [table("fast", "1s", "s"), table("slow", "1m", "s"), table("tip", "10s", "fast", "slow", **options)]


@pytest.mark.parametrize("seed", range(25))
def test_under_random_failures_and_ddl_order_holds_no_diamond_splits_and_nothing_starves(seed):
    simulation = Simulation(seed)
    simulation.run(120, writes=True, troubles=True)
    simulation.mend()
    before = dict(simulation.latest)
    simulation.run(420, writes=True)
    graph = simulation.world.graph
    assert [uid for uid, own in graph.tables.items() if not is_current(graph, own, before)] == []
    simulation.run(240, writes=False)
    graph, commits = simulation.world.graph, simulation.commits.total()
    assert all(is_current(graph, own, simulation.latest) for own in graph.tables.values())
    simulation.run(30, writes=False)
    assert simulation.commits.total() == commits


def test_a_cut_never_goes_below_a_frontier_nor_past_what_exists():
    latest = {"a": 9, "b": 9, "c": 9, "restored": 2}
    cut = choose_cut({"a": 5, "b": 5}, [{"a": 7, "b": 3}, {"restored": 6, "other": 1}], latest)
    assert cut == {"a": 7, "b": 5, "c": 9, "restored": 2}


def test_a_table_pulls_calculated_parents_and_every_ancestor_of_a_source_that_it_meets_twice():
    world = world_of(
        table("far", "1h", "s"),
        table("arm", "1h", "far"),
        table("lazy", "calculated", "u"),
        table("own", "1h", "v"),
        table("end", "1m", "arm", "s", "lazy", "own", diamond_consistency="none"),
    )
    assert plan(world, "end").pulled_by == dict.fromkeys(["far", "arm", "lazy"], "end")
    assert (plan(world, "arm").tables, plan(world, "arm", unfit={"far"}).tables) == (["arm"], ["far", "arm"])
    intervals = Timing(world).intervals
    assert (intervals["lazy"], intervals["own"], len(world.graph.components())) == (60, 3600, 1)


def test_a_long_chain_is_ordered_and_a_cycle_is_named():
    world = world_of(*(table(f"t{n}", "calculated", f"t{n - 1}") for n in range(3000, 0, -1)))
    assert plan(world, "t3000").tables == [f"t{n}" for n in range(1, 3001)]
    assert len(world.graph.descendants("t1")) == 2999
    graph = Graph([table("a", "1s", "b", "s"), table("b", "1s", "a"), table("c", "1s", "b")])
    assert (graph.cycle_through("a"), graph.units, graph.base_sources("c")) == (["a", "b"], [("a", "b"), ("c",)], {"s"})


def test_a_table_is_due_by_its_schedule_or_with_each_batch_of_its_own_pace():
    world = world_of(table("t", "30s", "s"))
    assert (due(world, 29), due(world, 30)) == ([], ["t"])
    assert due(world, 29, streams={"s": Stream(5, 1, at(28))}) == []
    assert due(world, 29, streams={"s": Stream(30, 1, at(28))}) == ["t"]
    failing = world_of(having(table("t", "1s", "s"), retry_at=at(32)))
    assert [due(failing, seconds, streams={"s": Stream(1, 1, at(28))}) for seconds in (29, 32)] == [[], ["t"]]


def test_intervals_follow_tiers_floors_and_the_tables_below():
    tables = [
        table("leaf", "calculated", "a"),
        table("warm", "10s", "b", tier="warm"),
        table("above", "calculated", "c"),
        table("cold", "3s", "above", tier="cold"),
        table("frozen", "1s", "above", tier="frozen"),
        table("pulled", "calculated", "d"),
        table("nightly", "@daily", "pulled"),
        table("live", "1h", "e", mode="IMMEDIATE"),
    ]
    found = Timing(world_of(*tables, default_schedule_seconds=7, min_schedule_seconds=5)).intervals
    assert [found[own.uid] for own in tables] == [7, 20, 50, 50, None, None, None, 0]
    assert Timing(world_of(*tables, tiered_scheduling=False)).intervals["above"] == 1


def test_a_cron_time_that_finds_nothing_is_not_made_up_for_later():
    hourly = having(table("t", "@hourly", "s"), frontier=frontier({"s": 1}))
    assert (agenda(world_of(hourly), {"s": 1}, {}, at(3600)).passed, due(world_of(hourly), 3600, {"s": 2})) == (
        ["t"],
        ["t"],
    )
    later = agenda(world_of(having(hourly, attempted_at=at(3600))), {"s": 2}, {}, at(3700))
    assert (later.others, later.wake_at) == ([], at(7200))


@pytest.mark.parametrize(
    ("options", "intervals"),
    [
        ({}, [1, 1, 1]),
        ({"diamond_schedule_policy": "slowest"}, [None, None, 60]),
        ({"diamond_consistency": "none"}, [1, 60, 10]),
    ],
)
def test_a_diamond_goes_at_its_policys_pace_and_always_to_one_cut(options, intervals):
    world = world_of(*diamond(**options))
    assert [Timing(world).intervals[uid] for uid in ("fast", "slow", "tip")] == intervals
    assert sorted(plan(world, "tip").tables) == ["fast", "slow", "tip"]


def test_a_tip_waits_for_an_arm_that_cannot_move_unless_that_holds_the_cut():
    fast, slow, tip = diamond()
    world = world_of(fast, having(slow, suspension="by hand", frontier=frontier({"s": 1})), tip)
    assert plan(world, "tip", latest={"s": 1}).tables == ["fast", "tip"]
    found = plan(world, "fast", "tip", latest={"s": 2})
    assert (found.tables, found.waiting) == (
        ["fast"],
        {"tip": "it waits for slow, which cannot move: it is suspended: by hand"},
    )


def test_a_refresh_group_goes_together_with_the_tables_that_share_its_sources():
    group = RefreshGroup(name="g", members=("a", "b"), isolation="read_committed", created_at=START)
    tables = table("via", "1h", "s"), table("own", "1h", "u"), table("a", "1s", "s"), table("b", "1h", "via", "own")
    assert sorted(plan(world_of(*tables, controls=[group]), "a").tables) == ["a", "b", "via"]
    assert len(plan(world_of(*tables, controls=[having(group, isolation="repeatable_read")]), "a").tables) == 4


def test_a_refresh_groups_quick_member_waits_for_its_slow_one():
    group = RefreshGroup(name="g", members=("a", "b"), isolation="read_committed", created_at=START)
    world, board = world_of(table("a", "1s", "s"), table("b", "1s", "s"), controls=[group]), Board()
    board.add(world, plan(world, "a"), START)
    started = {job.unit: job for job in board.start(world)}
    board.finish([started["a",]])
    board.add(world, plan(world, "a", latest={"s": 2}), START)
    assert board.start(world) == []
    board.finish([started["b",]])
    assert len(board.start(world)) == 2


def test_a_table_with_no_source_can_top_a_diamond():
    world = world_of(table("now", "1h"), table("b", "1h", "now"), table("c", "1h", "now"), table("d", "1h", "b", "c"))
    assert sorted(plan(world, "d").tables) == ["b", "c", "d", "now"]


def test_the_arms_of_a_gated_tip_keep_their_own_schedules():
    tables = *diamond()[:2], table("tip", "10s", "fast", "slow", "g", diamond_schedule_policy="slowest")
    gate = Gate(name="g", location="g", gated_at=START, gated_by="")
    assert due(world_of(*tables, controls=[gate]), 2) == ["fast", "slow"]
    assert due(world_of(*tables, controls=[having(gate, ungated_at=START)]), 2) == []


def test_an_urgent_table_that_someone_else_has_refreshed_is_no_longer_so():
    world = world_of(having(table("t", "@daily", "s"), frontier=frontier({"s": 1})))
    found = [agenda(world, {"s": version}, {}, at(1), urgent=["t"]) for version in (1, 2)]
    assert [(own.urgent, own.others, own.passed) for own in found] == [(set(), [], []), ({"t"}, ["t"], [])]


def test_a_cron_schedule_keeps_to_the_floor():
    world = world_of(table("t", "* * * * * *", "s"), min_schedule_seconds=30)
    assert (due(world, 29), due(world, 30)) == ([], ["t"])


def mark(name, version, **more):
    own = {"version": version, "watermark": at(version), "updated_at": START, "advanced_by": ""}
    return Watermark(**{"name": name, "source": source(name)} | own | more)


def watermark_group(*names, **more):
    own = {"sources": tuple(map(source, names)), "tolerance_secs": 0, "created_at": START}
    return WatermarkGroup(name="".join(names), **own | more)


@pytest.mark.parametrize(("last", "cuts"), [(1, [{}, {}, 2]), (2, [2, 2, 2])])
def test_watermark_groups_that_share_a_source_move_together(last, cuts):
    marks = [mark(name, 2) for name in "abxy"] + [mark("c", last)]
    groups = [watermark_group(*names) for names in ("ab", "bc", "xy")]
    expected = [cut and dict.fromkeys(group.name, cut) for group, cut in zip(groups, cuts, strict=True)]
    assert [group.aligned_cut for group in aligned(world_of(controls=marks), groups)] == expected


def test_a_backlog_is_cut_into_steps():
    world = world_of(having(table("t", "1s", "s", max_bytes_per_refresh=30), frontier=frontier({"s": 2})))
    found = plan(world, "t", latest={"s": 9}, step=lambda _, after, through, most: min(through, after + most // 10))
    assert (found.cut, found.is_partial) == ({"s": 5}, True)


def test_a_gated_load_is_taken_whole_whatever_a_stream_or_a_step_says():
    gate = Gate(name="s", location="s", gated_at=at(-9), ungated_at=at(-1), gated_by="")
    own = having(table("t", "1m", "s", max_bytes_per_refresh=1), frontier=frontier({"s": 2}), fresh_at=at(-8))
    known = {"latest": {"s": 6}, "wanted": {"s": 5}, "step": lambda _, after, *rest: after + 1}
    assert plan(world_of(own, controls=[gate]), "t", **known).cut == {"s": 6}
    assert plan(world_of(having(own, fresh_at=START), controls=[gate]), "t", **known).cut == {"s": 3}
    assert plan(world_of(own, controls=[having(gate, ungated_at=at(1))]), "t", **known).tables == []


def test_a_table_that_is_ahead_of_a_watermark_takes_no_other_past_it():
    group = watermark_group("s", "u", aligned_cut=(cut := {"s": 5, "u": 5}))
    ahead = having(table("a", "1s", "s", "u"), frontier=frontier({"s": 6, "u": 5}))
    found = plan(world_of(ahead, table("b", "1s", "s", "u"), controls=[group]), "a", "b", latest={"s": 7, "u": 7})
    assert (found.tables, found.cut, list(found.waiting)) == (["b"], cut, ["a"])


def test_dispatch_goes_by_kind_then_tier_and_a_job_that_has_waited_passes_them():
    tables = [table("loop", "1s", "loop", "a"), table("cold", "1s", "b", tier="cold"), table("hot", "1s", "c")]
    world = world_of(*tables, *diamond(), table("live", "1s", "d", mode="IMMEDIATE"), parallel_refresh_mode="off")

    def order(board):
        while started := board.start(world):
            yield from started[0].unit
            board.finish(started)

    (board := Board()).add(world, plan(world, *world.graph.tables), START)
    found = list(order(board))
    assert (found[0], sorted(found[1:3]), found[3:]) == ("live", ["fast", "slow"], ["tip", "hot", "cold", "loop"])
    board.add(world, plan(world, "loop"), START)
    board.add(world, plan(world, "live"), at(61))
    assert list(order(board)) == ["loop", "live"]


@pytest.mark.parametrize(("others", "expected"), [(0, 6), (4, 4)])
def test_a_database_bursts_past_its_quota_only_while_the_pool_has_room(others, expected):
    tables = [table(f"{name}.t{n}", "1s", "s") for name, count in (("busy", others), ("own", 9)) for n in range(count)]
    quota = StoredSettings(name="own", values={"per_database_worker_quota": 4})
    world, board = world_of(*tables, controls=[quota], max_dynamic_refresh_workers=10), Board()
    for name in ("busy", "own"):
        board.add(world, plan(world, *(own.uid for own in tables if own.database == name)), START)
        started = board.start(world)
    assert len(started) == expected


def test_a_database_that_is_off_keeps_only_its_own_tables():
    off = StoredSettings(name="a", values={"enabled": False})
    assert due(world_of(table("a.t", "1s", "s"), table("b.t", "1s", "s"), controls=[off]), 5) == ["b.t"]


@pytest.mark.parametrize(("is_passing", "tries"), [(False, 3), (True, 3 + setbacks.FREE_RETRIES)])
def test_failures_wait_ever_longer_and_end_in_suspension(is_passing, tries):
    own, waits = table("t", "1s", "s"), []
    while not own.suspension:
        own = having(
            own, **setbacks.failed(own, Settings(), 1, START, is_passing=is_passing, is_scheduled=True, jitter=1)
        )
        waits.append((own.retry_at - START).total_seconds())
    assert waits == [3, 6, 12, 24, 48, 90, 90, 90][:tries]


def test_backoff_doubles_to_eight_and_ends_with_a_refresh_that_fits():
    factors = [1]
    for seconds in (100, 100, 100, 100, 20, 9):
        factors.append(setbacks.backoff(10, seconds, factors[-1]))
    assert factors == [1, 2, 4, 8, 8, 8, 1]


def test_a_table_backs_off_only_while_another_waits_for_its_worker():
    assert setbacks.backoff(10, 100, 4, is_in_the_way=False) == 1
    tables = table("a", "1s", "s"), table("b", "1s", "s"), table("below", "1s", "a")
    for workers, expected in ((1, 1), (2, 0)):
        world, board = world_of(*tables, max_dynamic_refresh_workers=workers), Board()
        board.add(world, plan(world, *world.graph.tables), START)
        assert len(board.start(world)) == workers
        assert len(board.in_the_way()) == expected


def test_a_schedule_can_be_under_a_second():
    quick = having(table("t", "250ms", "s"), attempted_at=START)
    assert [due(world_of(quick), seconds) for seconds in (0.2, 0.25)] == [[], ["t"]]
    assert Timing(world_of(quick, min_schedule_seconds=1)).intervals == {"t": 1}


def test_a_quiet_source_is_not_stale_and_a_blocked_parent_is():
    cut = frontier({"s": 1})
    tables = [having(own, frontier=cut) for own in (table("a", "1h", "s"), table("b", "1s", "a"))]
    assert data_timestamps(world_of(*tables), Heartbeat(time=at(900), latest={"s": 1})) == {"a": at(900), "b": at(900)}
    world, beat = (
        world_of(having(tables[0], suspension="x"), having(tables[1], fresh_at=at(800))),
        Heartbeat(time=at(900), latest={"s": 2}),
    )
    assert data_timestamps(world, beat) == {"a": START, "b": START}
    assert waiting(world, beat, at(900))["b"] == "it waits for a, which cannot move: it is suspended: x"


@pytest.mark.parametrize(
    ("query", "part"),
    [
        ("SELECT a FROM e UNION SELECT r.a FROM r JOIN e ON r.b = e.a WHERE e.a NOT IN (SELECT max(a) FROM e)", None),
        (
            "SELECT a FROM r LEFT JOIN e USING (a) INTERSECT SELECT a FROM r GROUP BY a EXCEPT SELECT a FROM e",
            None,
        ),
        ("SELECT a FROM e WHERE a > 1 AND (EXISTS (SELECT 1 FROM r) OR a IN (SELECT a FROM r))", None),
        ("WITH c AS (SELECT a FROM r) SELECT count(*) FROM c", "the aggregate COUNT"),
        ("SELECT a FROM r GROUP BY a HAVING sum(b) < 2", "the aggregate SUM"),
        ("SELECT rank() OVER (ORDER BY a) FROM r", "a window function"),
        ("SELECT a FROM e EXCEPT SELECT a FROM r", "EXCEPT"),
        ("SELECT a FROM e WHERE NOT EXISTS (SELECT 1 FROM r)", "NOT EXISTS or NOT IN"),
        ("SELECT a FROM e WHERE a NOT IN (SELECT a FROM r)", "NOT EXISTS or NOT IN"),
        ("SELECT a FROM e LEFT ANTI JOIN r USING (a)", "an anti join"),
        ("SELECT a FROM e LEFT JOIN r USING (a)", "an outer join"),
        ("SELECT a FROM e JOIN r USING (a) RIGHT JOIN e AS f USING (a)", "an outer join"),
        ("SELECT a FROM e WHERE a = (SELECT a FROM r)", "a subquery as a value"),
        ("SELECT EXISTS (SELECT 1 FROM r) FROM e", "a subquery outside FROM and WHERE"),
        ("SELECT a FROM e UNION SELECT a FROM r LIMIT 3", "LIMIT"),
    ],
)
def test_a_query_is_monotone_or_the_part_that_is_not_is_named(query, part):
    assert why_not_monotone(query, ["r"]) == part


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("*/5 * * * *", "2026-03-02 12:05Z"),
        ("30 */5 * ? * *", "2026-03-02 12:00:30Z"),
        ("@Weekly", "2026-03-08 00:00Z"),
        ("0  6 * * MON/2", "2026-03-04 06:00Z"),
        ("0 6 * * sat Asia/Kolkata", "2026-03-07 00:30Z"),
        ("CRON_TZ=America/New_York 30 2 8 3 *", "2026-03-08 07:00Z"),
        ("@daily Europe/Paris", "2026-03-02 23:00Z"),
    ],
)
def test_cron_expressions(text, first):
    assert schedule.next_time(schedule.normalised(text), START) == datetime.fromisoformat(first.replace("Z", "+00:00"))


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("1H 30m", 5400), ("2 days", 172800), (None, None)])
def test_schedules(text, seconds):
    assert schedule.seconds(schedule.normalised(text)) == seconds


@pytest.mark.parametrize(
    "text", ["", "0s", "-5s", "30", "1.5h", "5ms", "61 * * * *", "999w", "@often", "0 0 30 2 *", "@daily Mars/Olympus"]
)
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
    with Database(tmp_path / "catalog.db").engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-50, 50), min_size=1, max_size=60))
def test_key_ranges_cover_every_key(keys):
    buckets = {int(math.copysign(math.floor(math.log(abs(float(key)) + 1) * 1000), key)) for key in keys}
    ranges = bounds.cover(sorted(buckets), min(keys), max(keys))
    assert len(ranges) <= bounds.MAX_RANGES
    assert all(any(low <= key <= high for low, high in ranges) for key in keys)
