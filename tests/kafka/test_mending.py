"""Events that are missing or out of their log's order, and sources that mend themselves."""

import json
import time
from datetime import timedelta

import pytest
from kafka.admin import ConfigResource

from streamer import SourceError
from streamer.monitoring import health
from tests.harness.delta import rows
from tests.harness.events import Table

T = 1_700_000_000_000


def binlog(table, op, row, file, /, **source):
    return table.event(op, row, file=f"bin.{file:06}", pos=next(table.positions), lsn=None, sequence=None, **source)


@pytest.mark.parametrize("sign", [{"server_id": 2}, {"server_id": 1, "ts_ms": T + 1000}], ids=["server", "time"])
def test_a_position_that_steps_back_with_a_new_change_asks_for_a_snapshot(st, kafka, t, sign):
    table, signals = Table(), kafka.topic()
    first = binlog(table, "c", (1, "open"), 9, server_id=1, name="shop", db="main", table="t")
    t.send(first)
    t.add(signal_topic=signals)
    assert t.after(first) == [(1, "open")]
    own = {"name": "shop", "db": "main", "table": "t"} | sign
    t.stops("POSITION_WENT_BACK", binlog(table, "u", (1, "paid"), 2, **own))
    t.stops("POSITION_WENT_BACK")
    (signal,) = kafka.read(signals)
    assert (signal.key, json.loads(signal.value)["data"]["data-collections"]) == (b"shop", [r"main\.t"])
    assert t.after(
        binlog(table, "r", (1, "paid"), 2, snapshot="last", **own), binlog(table, "c", (2, "new"), 2, **own)
    ) == [
        (1, "paid"),
        (2, "new"),
    ]
    assert (t.status.status, st.alerts()[0].event) == ("ACTIVE", "source_resynced")


def test_a_topic_whose_start_has_expired_is_read_from_its_next_snapshot(st, kafka, t):
    table = Table()
    kafka.delete_before(t.topic, t.send(*table.snapshot((1, "a"), (2, "b")), table.event("c", (3, "c")))[1])
    t.add()
    st.add_debezium_source("rest", bootstrap_servers=kafka.servers, topic=t.topic, allow_partial=True)
    t.stops("MISSING_EVENTS")
    assert rows(st, "rest") == [(2, "b"), (3, "c")]
    assert t.after(*table.snapshot((1, "a"), (2, "b"), (3, "c"))) == rows(st, "rest") == [(1, "a"), (2, "b"), (3, "c")]


def test_a_new_snapshot_takes_rows_away_only_if_it_is_known_to_be_whole(st, t):
    table = Table()
    t.send(*table.snapshot((1, "a"), (2, "b"), (3, "c")))
    t.add()
    t.after()
    *running, last = table.snapshot((1, "new"), (3, "c"))
    assert (len(t.after(*running)), t.rows[0], t.status.status) == (3, (1, "a"), "HELD")
    assert (t.after(last), t.status.status) == ([(1, "new"), (3, "c")], "ACTIVE")
    # That of a signal goes on from its connector's last commit, and may have had a filter.
    t.stops("SNAPSHOT_IN_DOUBT", table.event("r", (3, "c"), snapshot="last"))
    t.stops("SNAPSHOT_IN_DOUBT")
    st.resync_source("t")
    assert t.after(table.event("c", (4, "d"))) == [(3, "c"), (4, "d")]


def test_a_compacted_topic_that_was_left_too_long_may_lack_deletes(kafka, t):
    table = Table()
    with kafka.admin() as client:
        settings = {"cleanup.policy": "compact", "delete.retention.ms": "1", "segment.ms": "1"}
        client.alter_configs([ConfigResource("TOPIC", t.topic, settings | {"min.cleanable.dirty.ratio": "0"})])
    t.send(table.event("c", (1, "a")), table.event("c", (2, "b")))
    t.add()
    t.after()
    t.send(*table.delete(1))
    deadline = time.monotonic() + 120
    while any(json.loads(message.key)["payload"]["id"] == 1 for message in kafka.read(t.topic)):
        assert time.monotonic() < deadline
        t.send(table.event("u", (2, "b")))
        time.sleep(0.5)
    t.stops("MISSING_EVENTS")


def test_a_table_with_no_key_is_not_doubled_by_a_replay_or_an_incremental_snapshot(t):
    table = Table(key=())
    own = {"lsn": None, "sequence": None, "commit_lsn": "00000031:00000002:0009"}
    inserts = [table.event("c", (1, "a"), change_lsn=f"00000031:00000002:000{n}", **own) for n in (1, 2)]
    t.send(*inserts)
    t.add()
    assert t.after(*inserts) == t.after(table.event("r", (1, "a"), snapshot="incremental")) == [(1, "a")] * 2
    t.stops("MISSING_EVENTS", table.event("r", (2, "b"), snapshot="incremental"))


@pytest.mark.parametrize("is_first", [True, False], ids=["first snapshot", "later snapshot"])
def test_a_change_with_no_key_from_the_second_of_a_signalled_snapshot_is_not_counted_twice(t, is_first):
    table = Table(key=())

    def signalled(time, *rows):
        marks, at = ["first", *["true"] * (len(rows) - 2), "last"], (n := next(table.positions), n + 1)
        return [table.event("r", row, snapshot=mark, at=at, ts_ms=time) for row, mark in zip(rows, marks, strict=True)]

    t.send(*(signalled(T + 5000, (1, "a"), (2, "b")) if is_first else table.snapshot((1, "a"), (0, "x"))))
    t.add()
    if not is_first:
        t.after()
        t.after(table.event("d", before=(0, "x")), *signalled(T + 5000, (1, "a"), (2, "b")))
    assert t.after() == [(1, "a"), (2, "b")]
    t.stops("SNAPSHOT_IN_DOUBT", table.event("c", (2, "b"), ts_ms=T + 5200))
    assert t.rows == [(1, "a"), (2, "b")]
    t.after(*signalled(T + 9000, (1, "a"), (2, "b")))
    assert t.after(table.event("c", (2, "b"), ts_ms=T + 11_000)) == [(1, "a"), (2, "b"), (2, "b")]


def test_a_key_that_comes_to_another_partition_keeps_its_later_row(mirrored):
    table, t = Table(), mirrored(partitions=2)
    t.send(table.flat((2, "b")), table.flat((1, "old")))
    t.send(table.flat((1, "new")), partition=1)
    t.add()
    assert t.after() == [(1, "new"), (2, "b")]


def test_a_snapshot_with_no_marked_end_has_ended_once_its_connector_streams(st, kafka, t):
    table, other = Table(), kafka.topic(f"{t.topic}_next")
    t.send(*(table.event("r", (n, "a"), snapshot="true") for n in (1, 2)))
    t.add()
    kafka.send(other, table.event("r", (1, "a"), snapshot="true"))
    assert (len(t.after()), t.status.status) == (2, "HELD")
    kafka.send(other, table.event("c", (2, "b")))
    assert (len(t.after()), t.status.status) == (2, "ACTIVE")
    # With no heartbeats, that was the last sign of it.
    assert t.status.data_timestamp.timestamp() == pytest.approx(kafka.read(other)[-1].timestamp / 1000, abs=0.01)


def test_transactions_stay_whole_and_those_of_a_held_source_hold_only_its_readers(st, kafka, mirrored):
    table, ends = Table(), kafka.topic("ora.transaction")
    a, b = mirrored("a", "ora.s.a"), mirrored("b", "ora.s.transaction")
    for each in (a, b):
        each.send(*table.snapshot((1, "old"), (2, "old")))
        each.add()
    st.create_stream_table("pairs", "SELECT a.v AS x, b.v AS y FROM a JOIN b USING (id) WHERE id = 1")
    st.create_stream_table("alone", "SELECT v FROM b WHERE id = 1")

    def part(row, txn, time=T):
        return table.event("u", row, transaction={"id": txn, "data_collection_order": 1}, ts_ms=time)

    def end(txn, *names, time=T):
        counts = [{"data_collection": f"ORCL.s.{name}", "event_count": 1} for name in names]
        kafka.send(ends, (None, {"status": "END", "id": txn, "data_collections": counts, "ts_ms": time}))

    # The second commits later, by a clock that says earlier.
    a.send(part((2, "t1"), "t1", T + 1))
    end("t1", "a", time=T + 1)
    end("t2", "a", "transaction")
    assert b.after(part((1, "t2"), "t2"))[0] == (1, "old")
    a.after(part((1, "t2"), "t2"))
    assert rows(st, "pairs") == [("t2", "t2")]

    a.send((table.key_of({"id": 1}), b"\xff"))
    end("t3", "a", "transaction")
    with pytest.raises(SourceError, match="UNDECODABLE_MESSAGE"):
        b.after(part((1, "t3"), "t3"))
    assert (rows(st, "alone"), rows(st, "pairs")) == ([("t3",)], [("t2", "t2")])
    later = [
        table.event("r", (1, "t3"), snapshot="first", ts_ms=T + 5),
        table.event("r", (2, "t1"), snapshot="last", ts_ms=T + 5),
    ]
    a.after(*later)
    assert rows(st, "pairs") == [("t3", "t3")]

    for each in (a, b):
        each.send(*table.snapshot((1, "new"), (2, "new"), ends=False))
    assert (a.after(), b.after(), a.status.status) == (a.rows, b.rows, "HELD")


def test_a_silent_connector_is_named_unless_silence_is_said_to_be_quiet(st, t, monkeypatch):
    t.send(Table().event("c", (1, "a")))
    t.add()
    t.after()

    def silent():
        return [own.severity for own in st.health_check(quick=True) if own.check_name == "silent_sources"]

    assert silent() == ["OK"]
    monkeypatch.setattr(health, "_SILENCE", timedelta(0))
    assert silent() == ["WARN"]
    st.alter_source("t", heartbeat_topic="")
    assert silent() == ["OK"]


def test_two_logs_in_a_topic_with_no_key_are_not_taken_for_replays(t):
    table = Table(key=())
    t.send(table.event("c", (1, "a"), at=(900, 901), name="east"))
    t.add()
    t.after()
    t.stops("KEY_NEEDED", table.event("c", (2, "b"), at=(100, 101), name="west"))


def test_a_snapshot_that_cannot_be_read_stays_named_until_its_bad_row_is_put_aside(st, t):
    table = Table()
    t.send(*table.snapshot((1, "a"), (2, "b")))
    t.add()
    t.after()
    t.stops("UNDECODABLE_MESSAGE", *table.snapshot((1, "new"), ("two", "b"), (2, "b")))
    t.stops("UNDECODABLE_MESSAGE")
    st.alter_source("t", on_error="quarantine")
    assert (t.after(), t.status.status, st.dead_letters("t").count()) == ([(1, "new"), (2, "b")], "ACTIVE", 1)


def test_the_end_of_an_old_snapshot_that_is_sent_again_mends_nothing(t):
    table = Table()
    t.send(*(reads := table.snapshot((1, "a"), (2, "b"))))
    t.add()
    t.after()
    t.stops("KEY_NOT_UNIQUE", table.event("c", (1, "again")), reads[-1])
