"""Crashes and races: nothing is lost, and nothing is applied twice."""

import pytest

from streamer import Streamer
from streamer.catalog.locks import Lock
from streamer.checkpoints.delta.common.writes import Write
from tests.harness.delta import TOTALS, refreshes, rows


@pytest.mark.parametrize("tables", ["small", "large"], indirect=True)
def test_a_writer_that_froze_before_its_commit_plans_again(shop, tables, tmp_path, monkeypatch):
    shop.create_stream_table("totals", TOTALS)
    shop.sql("INSERT INTO t VALUES (4, 'a', 100)")
    rival, apply = Streamer(home=tmp_path / "home"), Write.apply
    # As if the locks had failed: the commit alone must keep the table right.
    monkeypatch.setattr(Lock, "take", lambda self, wait: True)
    monkeypatch.setattr(Lock, "give", lambda self, **_how: None)

    def freeze(self, *arguments, **how):
        monkeypatch.setattr(Write, "apply", apply)
        rival.refresh_stream_table("totals")
        shop.sql("INSERT INTO t VALUES (5, 'a', 1000)")
        apply(self, *arguments, **how)

    monkeypatch.setattr(Write, "apply", freeze)
    result = shop.refresh_stream_table("totals")
    assert (result.action, result.frontier.sequence) == ("DIFFERENTIAL", 3)
    assert (rows(shop, "totals"), len(refreshes(shop.location("totals")))) == ([("a", 1130), ("b", 30)], 3)


@pytest.mark.parametrize("tables", ["small", "large"], indirect=True)
def test_a_crash_between_an_internal_table_and_its_reader_loses_nothing(shop, tables, tmp_path, monkeypatch):
    shop.create_stream_table("large", f"{TOTALS} HAVING SUM(x) > 100")
    shop.sql("INSERT INTO t VALUES (4, 'b', 100)")
    apply = Write.apply

    def die(self, *arguments, **how):
        if "/state/" not in self._log.location:
            raise KeyboardInterrupt
        apply(self, *arguments, **how)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Write, "apply", die)
        shop.refresh_stream_table("large")
    (state,) = (tmp_path / "home/state").glob("*/*")
    assert (len(refreshes(state)), rows(shop, "large"), shop.verify("large").ok) == (2, [], True)

    restarted = Streamer(home=tmp_path / "home")
    assert restarted.refresh_stream_table("large").action == "DIFFERENTIAL"
    assert (len(refreshes(state)), rows(restarted, "large")) == (2, [("b", 130)])


def test_a_handed_session_keeps_its_settings_and_its_transaction_skips_no_write(shop, tmp_path):
    session, prefix = shop.spark, "spark.databricks.delta.write."
    theirs = {f"{prefix}txnAppId": "their-stream", f"{prefix}txnVersion": "0"}
    shop.create_stream_table("totals", TOTALS)
    shop.sql("UPDATE t SET x = x + 1")
    for key, value in theirs.items():
        session.conf.set(key, value)
    before = session.conf.getAll
    handed = Streamer(session, tmp_path / "home")
    handed.sql("CREATE VIEW v AS SELECT * FROM totals")
    handed.create_stream_table("copied", "SELECT * FROM v")
    assert rows(handed, "copied") == [("a", 32), ("b", 31)]
    assert session.conf.getAll == before
    assert [table.name for table in session.catalog.listTables() if table.isTemporary] == []
