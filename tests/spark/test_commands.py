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
    assert "STREAM" in run("history") and "ACTIVE" in run("status", "totals") and "1m" in run("list")
    assert "[accumulate]" in run("explain", "totals")
    assert "totals,true,3" in run("verify", "--format", "csv")
    run("sql", "DELETE FROM totals")
    assert "totals,false,0,3,0" in run("verify", "totals", "--format", "csv", status=1)
    assert "totals" in run("drop", "totals") and run("list", "--format", "json").split() == ["[", "]"]
