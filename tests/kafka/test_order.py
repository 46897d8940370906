"""Events that come twice, late, or many to a key."""

import pytest

from streamer import SourceError
from tests.harness.delta import eventually
from tests.harness.events import PLACEHOLDER, Table


def test_many_events_for_one_key_in_a_batch_leave_its_last_row(st, t):
    table = Table()
    t.send(*table.snapshot((1, "a"), (2, "b"), (3, "c")))
    t.add()
    st.create_stream_table("counted", "SELECT v, count(*) AS n FROM t GROUP BY v")
    assert t.after() == [(1, "a"), (2, "b"), (3, "c")]
    assert st.read("t").columns == st.sql("SELECT * FROM t").columns == ["id", "v"]

    passing = [table.event("c", (7, "0")), *(table.event("u", (7, str(n))) for n in range(10)), *table.delete(7)]
    twice = [table.event("c", (4, "d")), table.event("u", (4, "e"))]
    again = [*table.delete(1), table.event("c", (1, "new"))]
    rekeyed = [*table.delete(2, at=(900, 901)), table.event("c", (9, "b"), at=(900, 901))]
    assert t.after(*passing, *twice, *again, *rekeyed) == [(1, "new"), (3, "c"), (4, "e"), (9, "b")]
    assert st.get_refresh_history("counted")[0].action == "DIFFERENTIAL" and st.verify("counted").ok

    # The connector starts again, and its replay is cut off between a delete and its tombstone.
    assert t.after(*passing[:5], twice[0], again[0]) == [(1, "new"), (3, "c"), (4, "e"), (9, "b")]
    assert t.after(again[1], table.event("u", (4, "f"))) == [(1, "new"), (3, "c"), (4, "f"), (9, "b")]
    assert (t.status.replayed, t.status.lag, t.status.key) == (7, 0, ["id"])


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({"at": (100, 500)}, {"at": (600, 200)}),
        ({"file": "bin.000009", "pos": 900, "row": 0}, {"file": "bin.000010", "pos": 4, "row": 0}),
        ({"commit_lsn": "00000031:00000d08:0025"}, {"commit_lsn": "00000032:00000008:0003"}),
        ({"scn": "990", "commit_scn": "999"}, {"scn": "980", "commit_scn": "1000"}),
    ],
    ids=["interleaved transactions", "a new binary log", "SQL Server", "Oracle"],
)
def test_the_later_commit_wins_wherever_it_stands_in_kafka(t, earlier, later):
    table, unset = Table(), {} if "at" in later else {"lsn": None, "sequence": None}
    old, new = (
        [table.event("u", (n, v), **at, **unset) for n in (1, 2)] for v, at in (("old", earlier), ("new", later))
    )
    t.send(old[0], new[0], new[1], old[1])
    t.add()
    assert t.after() == [(1, "new"), (2, "new")]


def test_among_the_statements_of_one_binary_log_position_kafkas_order_holds(t):
    def event(v, pos, row):
        return Table().event("u", (1, v), file="bin.000009", pos=pos, row=row, lsn=None, sequence=None)

    t.send(event("first", 900, 5), event("second", 900, 0), event("replayed", 800, 9))
    t.add()
    assert t.after() == [(1, "second")]
    assert t.after(event("first", 900, 5), event("second", 900, 0)) == [(1, "second")]


def test_a_key_with_a_null_part_is_one_row(t):
    table = Table({"a": "int32", "b": "string", "v": "int32"}, ("a", "b"))
    t.send(table.event("c", (1, None, 1)), table.event("c", (1, "x", 1)))
    t.add()
    assert t.after() == [(1, "x", 1), (1, None, 1)]
    assert t.after(table.event("u", (1, None, 2))) == [(1, "x", 1), (1, None, 2)]


def test_a_truncate_takes_what_came_before_it_in_any_partition(mirrored):
    table, t = Table(), mirrored(partitions=2)
    t.send(*table.snapshot((1, "a"), (2, "b")))
    t.add()
    late, truncate, after = table.event("c", (3, "late")), table.event("t"), table.event("c", (4, "kept"))
    t.send(after, partition=1)
    assert t.after() == [(1, "a"), (2, "b"), (4, "kept")]
    assert t.after(truncate, table.event("c", (1, "back"))) == [(1, "back"), (4, "kept")]
    t.send(late, partition=1)
    assert t.after(truncate) == [(1, "back"), (4, "kept")]


def test_an_incremental_snapshot_has_no_lsn_and_still_counts(t):
    table = Table()
    t.send(table.event("c", (1, "a")), table.event("r", (1, "read"), snapshot="incremental", lsn=None))
    t.add()
    assert t.after(table.event("r", (2, "read"), snapshot="incremental", lsn=None)) == [(1, "read"), (2, "read")]


def test_a_large_value_is_carried_past_its_placeholders_and_across_changes_of_key(t):
    table = Table({"id": "int32", "v": "string", "n": "int32"})
    t.send(*table.snapshot((1, "one", 0), (2, "two", 0), (3, "three", 0), (4, None, 0)))
    t.add()
    t.after()

    def rekeyed(old, new):
        at = (n := next(table.positions)), n + 1
        gone = [(*message, [("__debezium.newkey", b"{}")]) for message in table.delete(old, at=at)]
        return [*gone, table.event("c", (new, PLACEHOLDER, 9), at=at)]

    changed = [table.event("u", (1, "changed", 1)), table.event("u", (1, PLACEHOLDER, 2))]
    kept = [table.event("u", (2, PLACEHOLDER, 1)), table.event("u", (4, PLACEHOLDER, 1))]
    twice, split = [*rekeyed(3, 5), *rekeyed(5, 6)], rekeyed(2, 7)
    assert t.after(*changed, *kept, *twice, *split[:2]) == [(1, "changed", 2), (4, None, 1), (6, "three", 9)]
    assert (7, "two", 9) in t.after(split[2])
    with pytest.raises(SourceError, match="placeholder"):
        t.after(table.event("u", (8, PLACEHOLDER, 1)))


def test_a_table_with_no_key_counts_each_event_once(t):
    table = Table(key=())
    t.send(*table.snapshot((1, "a"), (1, "a"), (2, "b")))
    t.add()

    # The rows of one COPY have one position.
    rows = [table.event("c", (3, "c"), at=(500, 501)) for _ in range(2)]
    for number, (_, value) in enumerate(rows):
        value["payload"]["ts_ns"] = 1000 + number
    update = table.event("u", (1, "z"), (1, "a"))
    assert t.after(update, rows[0]) == [(1, "a"), (1, "z"), (2, "b"), (3, "c")]
    assert t.after(rows[1], update, *rows) == [(1, "a"), (1, "z"), (2, "b"), (3, "c"), (3, "c")]
    emptied = table.event("t", at=(600, 601)), table.event("c", (5, "e"), at=(700, 701))
    assert t.after(*emptied) == [(5, "e")]
    with pytest.raises(SourceError, match="REPLICA IDENTITY FULL"):
        t.after(table.event("u", (5, "f"), at=(800, 801)))


def test_equal_rows_of_one_millisecond_are_told_apart_by_their_numbers(t):
    table = Table(key=())
    rows = [table.event("c", (3, "c"), at=(500, 501), transaction={"data_collection_order": n}) for n in (1, 2)]
    for _, value in rows:
        value["payload"]["ts_ms"] = 1000
    t.send(*rows, *rows)
    t.add()
    assert t.after() == [(3, "c"), (3, "c")]


def test_events_do_not_wait_for_an_end_that_retention_has_taken(st, kafka, mirrored, monkeypatch):
    table, t, ends = Table(), mirrored(topic="short.public.t"), kafka.topic("short.transaction")
    t.send(table.event("c", (1, "a"), transaction={"id": "7:1", "data_collection_order": 1}))
    t.add()
    kafka.send(ends, (None, {"status": "END", "id": "7:700"}), (None, {"status": "BEGIN", "id": "8:800"}))
    kafka.delete_before(ends, 1)
    t.send(table.event("c", (2, "b"), transaction={"id": "8:1", "data_collection_order": 1}))
    assert t.after() == []
    monkeypatch.setattr("streamer.sources.batches._SENDING_MS", 0)
    assert t.after() == [(1, "a")]

    with kafka.admin() as client:
        client.delete_topics([ends])
        eventually(lambda: ends not in client.list_topics())
    kafka.send(kafka.topic(ends), *[(None, {"status": "BEGIN", "id": "9:900"})] * 3)
    with pytest.raises(SourceError, match="made anew"):
        t.after()


def test_a_source_transaction_is_seen_whole_or_not_at_all(st, kafka, mirrored):
    table, a, b = Table(), mirrored("a", "whole.public.a"), mirrored("b", "whole.public.b")
    ends = kafka.topic("whole.transaction")
    for each in (a, b):
        each.send(*table.snapshot((1, "old")))
        each.add()
    st.create_stream_table("pairs", "SELECT a.v AS x, b.v AS y FROM a JOIN b USING (id)")

    def part(v, txn):
        return table.event("u", (1, v), transaction={"id": f"{txn}:1", "data_collection_order": 1})

    def end(txn):
        counts = [{"data_collection": f"public.{name}", "event_count": 1} for name in "ab"]
        return None, {"status": "END", "id": f"{txn}:{txn}00", "data_collections": counts, "ts_ms": 1_700_000_000_000}

    def pairs():
        st.run(once=True)
        return [tuple(row) for row in st.read("pairs").collect()]

    a.send(part("new", 7), part("newer", 8))
    kafka.send(ends, end(7))
    assert pairs() == [("old", "old")]
    b.send(part("new", 7), part("newer", 8))
    assert (pairs(), a.status.lag) == ([("new", "new")], 1)
    kafka.send(ends, end(7), end(8))
    assert pairs() == [("newer", "newer")]
