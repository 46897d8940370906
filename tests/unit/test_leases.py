"""Locks between processes, on a SQLite catalog. tests/cluster runs the same on PostgreSQL."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import sqlalchemy as sa

from streamer import RefreshError, SetupError
from streamer.catalog import database
from streamer.catalog.records import Scans
from streamer.catalog.store import Catalog
from streamer.service import handover
from tests.harness.delta import eventually

SHORT = {"lease_seconds": 2}

HOLDER = """
import sys
from streamer import SetupError
from streamer.catalog.records import Scans
from streamer.catalog.store import Catalog

catalog = Catalog(sys.argv[1], {"lease_seconds": int(sys.argv[2])})
with catalog.locks.writing():
    print("held", flush=True)
    input()
    try:
        catalog.put_spark_names({("database", "late"): {}})
    except SetupError as error:
        print(error.code)
"""


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/catalog.db"


@contextmanager
def holder(url, seconds):
    command = [sys.executable, "-c", HOLDER, url, str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "held\n"
            yield process
        finally:
            process.kill()


def test_a_lock_has_one_holder_among_threads_and_catalogs(url):
    catalogs, inside, most = [Catalog(url) for _ in range(3)], [], []

    def work(catalog):
        for _ in range(10):
            with catalog.locks.holding("t"), catalog.locks.holding("t"):
                inside.append(catalog)
                catalog.revision()
                most.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=work, args=[catalog]) for catalog in catalogs * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (most, catalogs[0].locks.is_held("t")) == ([1] * 60, False)


def test_a_lease_that_is_renewed_outlasts_its_period(url):
    catalog = Catalog(url)
    with holder(url, 2) as process:
        assert not threading.Event().wait(4) and not catalog.locks.named("writer").take(wait=False)
        assert process.communicate("\n")[0] == ""
    assert list(catalog.spark_names()) == [("database", "late")]


def test_a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(url):
    catalog = Catalog(url, SHORT)
    with holder(url, 2) as process:
        process.send_signal(signal.SIGSTOP)
        with catalog.locks.writing():
            process.send_signal(signal.SIGCONT)
            assert process.communicate("\n")[0] == "LEASE_LOST\n"
            assert catalog.locks.is_held("writer")
    assert catalog.spark_names() == {}


def test_a_service_whose_spark_hangs_loses_its_lease(url):
    active, standby = Catalog(url, SHORT).services, Catalog(url).services
    assert active.lead()
    active.note_answer(time.time())
    eventually(standby.lead)
    assert not active.is_leading()


def test_beside_a_file_a_dead_holder_is_replaced_without_waiting_for_its_lease(tmp_path):
    catalog = Catalog(url := f"sqlite:///{tmp_path}/catalog.db")
    with holder(url, 3600):
        assert catalog.locks.is_held("writer")
    assert catalog.locks.named("writer").take(wait=False)


def test_one_service_leads_and_answers_and_a_caller_does_not_wait_for_one_that_went(url):
    active, standby, client = (Catalog(url).services for _ in range(3))
    how = {"force_full": True, "ignore_gates": False}
    assert handover.ask(client, "refresh", name="t", **how) is None
    for service in (active, standby):
        service.join()
    assert (active.lead(), standby.lead()) == (True, False)
    assert [service.role for service in client.all()] == ["ACTIVE", "STANDBY"]

    def refuse(name, force_full, ignore_gates):
        raise RefreshError("NO", f"{name} {force_full}", "hint")

    def when_asked(act):
        threading.Thread(target=lambda: eventually(active.next_request) and act()).start()

    when_asked(lambda: handover.serve(active, {"refresh": refuse}, lambda: True))
    with pytest.raises(RefreshError, match="t True"):
        handover.ask(client, "refresh", name="t", **how)
    when_asked(active.resign)
    assert (handover.ask(client, "refresh", name="t", **how), active.next_request(), standby.lead()) == (
        None,
        None,
        True,
    )


def test_a_catalog_on_a_disk_that_takes_no_more_says_so_and_stays_whole(url):
    catalog, process = Catalog(url), psutil.Process()
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(SetupError, match="CATALOG_UNAVAILABLE"):
            catalog.put_spark_names({("database", "lost"): {}})
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    catalog.put_spark_names({("database", "kept"): {}})
    assert list(catalog.spark_names()) == [("database", "kept")]


@pytest.mark.parametrize("wrong", ["mysql://db/x", "sqlite://", "not a url", "postgresql://u:secret@db:port/x"])
def test_a_catalog_that_cannot_be_used_is_refused_without_its_password(wrong):
    with pytest.raises(SetupError, match="INVALID_CATALOG") as caught:
        Catalog(wrong)
    assert "secret" not in str(caught.value)


def test_one_write_takes_the_locks_of_a_refresh_and_none_is_kept_by_a_process_that_must_wait(url):
    ours, theirs = Catalog(url).locks, Catalog(url).locks
    with ours.about_to_write(["a", "b"]):
        assert [theirs.is_held(name) for name in ("writer", "a", "b")] == [True] * 3
        with ours.writing(), theirs.holding("c"):
            assert (ours.named("a").take(wait=False), ours.named("c").take(wait=False)) == (True, False)
            assert [theirs.is_held(name) for name in ("writer", "a", "b")] == [True, True, False]
            ours.named("a").give(defers=True)
    with theirs.holding("b"), ours.about_to_write(["a", "b"]):
        assert not any(theirs.is_held(name) for name in ("writer", "a"))


def test_what_a_refresh_notes_is_seen_at_once_by_its_process_and_by_others_with_its_lock(url):
    ours, theirs = Catalog(url), Catalog(url)
    with ours.locks.writing():
        ours.activity.add_scans({"t": Scans(requests=1)})
        assert (ours.tables(), theirs.activity.scans()) == ([], {})
        assert ours.activity.scans() == theirs.activity.scans() == {"t": Scans(requests=1)}
        ours.activity.add_scans({"t": Scans(requests=1)})
    assert theirs.activity.scans() == {"t": Scans(requests=2)}


def test_a_note_outlives_a_failed_write_but_not_its_lease(url, monkeypatch, caplog):
    ours, theirs = Catalog(url), Catalog(url)
    with ours.locks.writing():
        ours.activity.add_scans({"kept": Scans(requests=1)})
        with pytest.raises(SetupError, match="cannot be written"):
            ours.activity._database.write(sa.text("UPDATE nowhere SET x = 1"))
    with ours.locks.writing():
        ours.activity.add_scans({"late": Scans(requests=1)})
        later = time.time() + ours.world().settings().lease_seconds
        monkeypatch.setattr(database, "time", SimpleNamespace(time=lambda: later))
    assert (theirs.activity.scans(), "too late" in caplog.text) == ({"kept": Scans(requests=1)}, True)
