"""A home that the first release wrote opens whole, and every table in it goes on from its changes."""

import json
import shutil
import sqlite3
import stat
import tarfile
from contextlib import closing
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import pytest

from streamer import SourceError, Streamer
from streamer.cdc.kafka.broker import Broker
from streamer.cdc.mirroring.progress import Progress
from streamer.operators.rewrites import REWRITES
from streamer.operators.rewrites.push_filters import push_filters
from streamer.operators.stages import compiling
from tests.harness.delta import rows
from tests.released import format_1 as released

CHANGES = [
    "ALTER TABLE orders ADD COLUMN note STRING",
    "INSERT INTO orders VALUES (20, 1, 99.50, 0.5, DATE'2024-03-04', 'new')",
    "UPDATE orders SET customer = 7, amount = amount * 2 WHERE id IN (2, 6)",
    "DELETE FROM orders WHERE id = 12",
    "UPDATE customers SET region = 'west' WHERE id = 1",
    "UPDATE edges SET b = 6 WHERE a = 2",
    "INSERT INTO prices VALUES ('jam', 4)",
    "UPDATE credits SET n = 9",
    "UPDATE debits SET n = 1",
    "DELETE FROM amounts WHERE id = 7",
]


@pytest.fixture(scope="module")
def broker(kafka):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(released.BROKER, kafka.servers)
        released.fill(kafka)
        # A broker gives each topic a new id, and these stand for the ones that the home has read.
        patch.setattr(Broker, "_id", lambda *_: None)
        yield kafka


@pytest.fixture
def home(spark, broker, tmp_path):
    with tarfile.open(released.ARCHIVE) as archive:
        archive.extractall(tmp_path / "archive", filter="data")
    # With the times of today, or Delta would one day clean these logs away.
    return Path(shutil.copytree(tmp_path / "archive/home", tmp_path / "old", copy_function=shutil.copy))


def history_in(home):
    with closing(sqlite3.connect(home / "catalog.db")) as catalog:
        return catalog.execute("SELECT refresh_id, action, rows_inserted FROM refreshes ORDER BY 1").fetchall()


def test_a_table_of_that_release_goes_on_under_other_rewrites(home, monkeypatch):
    monkeypatch.setattr(compiling, "REWRITES", tuple(own for own in REWRITES if own is not push_filters))
    st = Streamer(home=home, project=False)
    st.sql("UPDATE orders SET amount = 1 WHERE id = 11")
    for name in ("filtered", "labels", "buyers"):
        assert (st.refresh_stream_table(name).action, st.verify(name).ok) == ("DIFFERENTIAL", True), name


def test_every_table_goes_on_and_is_right_with_its_history_whole(home, broker):
    before, checkpoints = history_in(home), sorted((home / "checkpoints").glob("*/*"))
    st = Streamer(home=home, project=False)
    assert not (home / "catalog.db").stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert (len(before), [gate.source_table for gate in st.source_gates() if gate.gated]) == (
        len(set(before)),
        ["loads"],
    )
    assert [sorted(group.members) for group in st.refresh_groups()] == [["best", "busy"]]
    # Its statistics hid this row from every reader.
    assert [row.id for row in st.sql(released.LEAST).collect()] == [1]
    assert ("may have hidden rows" in st.verify("least").problem, rows(st, "gated")) == (True, [(1,)])

    notes, visits, _ = released.messages()
    replayed = released.messages()[2][released.KEYED][2]
    broker.send(released.KEYED, notes.event("u", (2, "z")), replayed)
    broker.send(released.KEYLESS, visits.event("d", before=(1, "x")))
    for statement in CHANGES:
        st.sql(statement)
    st.ungate_source("loads")
    for source in ("debits", "credits"):
        st.advance_watermark(source, datetime(2024, 3, 2, tzinfo=timezone.utc))
    st.resync_source("polled")
    st.run(once=True)

    lines = st.get_refresh_history(max_rows=1000)
    assert [(line.refresh_id, line.action, line.rows_inserted) for line in lines[::-1][: len(before)]] == before
    taken = {(line.name, line.action) for line in lines[: -len(before)]}
    recomputed = {(name, "FULL") for name in ("recomputed", "circle", "least")}
    assert (
        taken - {("least", "DIFFERENTIAL")} == {(n, "DIFFERENTIAL") for n in [*released.QUERIES, "exact"]} | recomputed
    )
    assert [table.name for table in st.status() if not st.verify(table.name).ok] == []
    expected = {
        "noted": [("a", 1), ("z", 1)],
        "priced": [("jam", 5), ("tea", 4)],
        "gated": [(3,)],
        "balance": [(1, 8)],
        "least": [(1,)],
        "grand": [(Decimal("193.00"), 3)],
        "circle": [(1, 2), (1, 6), (2, 6), (3, 4), (3, 5), (4, 5)],
    }
    assert {name: rows(st, name) for name in expected} == expected
    assert all(folder.exists() for folder in checkpoints)
    sent = {json.loads(record.value)["payload"]["op"] for record in broker.read(released.PUBLISHED) if record.value}
    assert (sent, st.publications()[0].reason) == ({"c", "u", "d"}, None)


def test_a_mirror_of_that_release_knows_a_failover_at_its_first_event(home, broker):
    notes = released.messages()[0]
    broker.send(released.KEYED, notes.event("u", (1, "lower"), at=(50, 51), ts_ms=1_800_000_000_000))
    st = Streamer(home=home, project=False)
    with pytest.raises(SourceError, match="POSITION_WENT_BACK"):
        st.run(once=True)


def test_the_rows_of_its_last_binary_log_position_are_all_read_again():
    read = Progress.model_validate({"frames": [], "highest": (3, 500, 2), "look_back": 12, "events": 13})
    assert (read.highest, read.look_back, read.events) == ((3, 500, 0), 10, 13)
