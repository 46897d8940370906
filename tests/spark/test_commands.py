"""Each command, in this process so that they share one JVM."""

import json

import pytest

from streamer.cli import main
from tests.harness.delta import TOTALS


@pytest.fixture
def run(shop, tmp_path, monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["streamer", *arguments, "--home", str(tmp_path / "home")])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return printed.out if status == 0 else printed.out + printed.err

    return run


def test_a_tables_life_on_the_command_line(run):
    assert "DIFFERENTIAL" in run("create", "totals", TOTALS, "--schedule", "1m")
    failed = run("sql", "INSERT INTO t VALUES (4, '[bold]\x1b', 1);\nSELECT nothing FROM t", status=1)
    assert "line 2" in failed and "Traceback" not in failed
    assert json.loads(run("run", "--once", "--format", "json"))[0]["rows_inserted"] == 1
    assert "[bold]\\x1b" in run("sql", "SELECT * FROM totals")
    assert "totals,FULL,3,3" in run("refresh", "totals", "--full", "--format", "csv")
    misspelt = run("create", "below", "SELECT totl FROM totals", status=1)
    assert "`total`" in misspelt and "_st_" not in misspelt
    assert "STREAM" in run("history") and "ACTIVE" in run("status", "totals") and "1m" in run("list")
    assert "[accumulate]" in run("explain", "totals")
    assert "totals,true,3" in run("verify", "--format", "csv")
    run("sql", "DELETE FROM totals")
    assert "totals,false,0,3,0" in run("verify", "totals", "--format", "csv", status=1)
    assert "totals" in run("repair", "totals") and "delete" in run("changes", "totals", "--since", "1")
    assert "NAME_TAKEN" in run("create", "totals", TOTALS, status=1)
    assert "1m" in run("create", "totals", "SELECT 1 AS x", "--if-not-exists") + run("list")
    run("create", "totals", "SELECT 7 AS x", "--replace")
    assert run("sql", "SELECT * FROM totals", "--format", "csv").split() == ["x", "7"]
    assert "rand()" in run("validate", "SELECT rand() AS r FROM t")
    assert "totals" in run("drop", "totals") and run("list", "--format", "json").split() == ["[", "]"]


def test_holding_tables_back_and_seeing_how_they_stand(run):
    def found(*arguments, **how):
        return json.loads(run(*arguments, "--format", "json", **how))

    run("sql", "CREATE TABLE u AS SELECT 1 AS id")
    run("create", "n", "SELECT COUNT(*) AS n FROM t", "--set", "fuse=on", "--set", "fuse_ceiling=1")
    run("create", "ids", "SELECT id FROM t", "--schedule", "@daily Europe/Paris")
    assert "STREAM_TABLE_NOT_FOUND" in run("sql", "DELETE FROM t", "--refresh", "nothing", status=1)
    run("sql", "INSERT INTO t VALUES (4, 'a', 1)", "--refresh", "ids")
    assert "NO_COMMON_CUT" in run("read", "n", "ids", "--no-refresh", status=1)
    assert run("read", "n", "ids", "--format", "csv").split()[:3] == ["n", "4", "id"]

    assert found("gate", "t")[0]["affected_stream_tables"] == ["ids", "n"]
    assert {row["waiting_for"] for row in found("run", "--dry-run")} == {"it waits for t, which is gated"}
    run("sql", "INSERT INTO t VALUES (5, 'a', 1), (6, 'a', 1)")
    assert "WAIT_TIMEOUT" in run("wait", "ids", "--timeout", "0", status=1)
    assert not found("ungate", "t")[0]["gated"]
    assert "has blown" in run("refresh", "n") and "blown" in run("fuses", status=1)
    assert found("reset-fuse", "n")[0]["rows_inserted"] == 1

    run("watermark", "create-group", "nightly", "t", "u", "--tolerance-secs", "5")
    assert "2026-03-01" in run("watermark", "advance", "t", "2026-03-01")
    assert found("watermark", "status")[0]["sources_with_watermark"] == 1
    run("watermark", "drop-group", "nightly")
    assert found("group", "create", "pair", "n", "ids")[0]["members"] == ["ids", "n"]
    assert "SUSPENDED" in run("suspend", "n") and "goes with n" in run("status", "ids")
    assert "ACTIVE" in run("resume", "n") and "GROUP_NOT_FOUND" in run("group", "drop", "other", status=1)

    assert "enabled,false" in run("config", "enabled=off", "--database", "default", "--format", "csv")
    assert "INVALID_OPTION" in run("config", "max_consecutive_errors=0", status=1)
    assert [(row["enabled"], row["stream_tables"]) for row in found("databases")] == [(False, 2)]
    assert found("workers")[0]["active_workers"] == 0 and "SUCCEEDED" in run("jobs")
    assert (found("scans")[0]["source_table"], found("diamonds"), found("cycles")) == ("t", [], [])
    assert found("cancel", "n") == [{"name": "n", "cancelled": False}]
