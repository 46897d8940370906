"""The command line end to end, with a process that is killed at the worst moment."""

import signal
import subprocess
import sys

from streamer import Streamer
from tests.harness.command import COMMAND, as_json, environment, streamer
from tests.harness.delta import commits, eventually
from tests.harness.services import started

SHOP = """
CREATE TABLE t (g STRING, x INT);
INSERT INTO t VALUES ('a', 1), ('b', 2);
CREATE STREAM TABLE totals AS SELECT g, SUM(x) AS total FROM t GROUP BY g;
CREATE STREAM TABLE overall AS SELECT SUM(total) AS total FROM totals;
INSERT INTO t VALUES ('a', 10);
"""

# The first table's refresh commits. Neither the catalog, the table below nor the checkpoint hears of it.
DYING = """
import os, signal
from streamer import Streamer
from streamer.checkpoints.delta import Write

apply = Write.apply

def apply_and_die(self, *arguments, **how):
    apply(self, *arguments, **how)
    os.killpg(0, signal.SIGKILL)

Write.apply = apply_and_die
Streamer().run()
"""


def test_a_kill_between_a_merge_and_its_checkpoint_commit_loses_and_doubles_nothing(tmp_path):
    streamer(tmp_path, "sql", input=SHOP)
    locations = {table["name"]: table["location"] for table in as_json(tmp_path, "list")}

    # A batch's handler waits for its tables only as long as their schedule.
    own = environment(STREAMER_HOME=tmp_path, STREAMER_DEFAULT_SCHEDULE_SECONDS=600)
    dying = subprocess.run([sys.executable, "-c", DYING], env=own, start_new_session=True, timeout=600)
    (checkpoint,) = tmp_path.glob("checkpoints/*/*")
    assert dying.returncode == -signal.SIGKILL
    assert (checkpoint / "offsets/0").exists() and not (checkpoint / "commits/0").exists()
    assert [len(commits(locations[name])) for name in ("totals", "overall")] == [2, 1]

    with subprocess.Popen([*COMMAND, "run"], env=own, stdout=subprocess.PIPE, text=True) as service:
        try:
            eventually((checkpoint / "commits/0").exists)
        finally:
            service.terminate()
        printed = service.communicate(timeout=120)[0]
    assert (service.returncode, "overall  DIFFERENTIAL  +1 -1" in printed) == (0, True)
    assert [len(commits(locations[name])) for name in ("totals", "overall")] == [2, 2]
    assert as_json(tmp_path, "history", "overall")[0]["initiated_by"] == "STREAM"

    query = "SELECT g, total FROM totals UNION ALL SELECT 'all', total FROM overall ORDER BY g"
    assert streamer(tmp_path, "sql", query, "--format", "csv").stdout == "g,total\na,11\nall,13\nb,2\n"


def test_commands_beside_a_service_need_no_java_of_their_own(tmp_path):
    streamer(home := tmp_path / "home", "sql", input=SHOP)

    def without_java(*arguments):
        return as_json(home, *arguments, JAVA_HOME=tmp_path)

    with started([*COMMAND, "run"], tmp_path / "service.log", STREAMER_HOME=home) as service:
        service.until(lambda: [each.role for each in Streamer(home=home).services()] == ["ACTIVE"])
        assert [result["name"] for result in without_java("refresh", "--all")] == ["totals", "overall"]
        assert [found["ok"] for found in without_java("verify")] == [True, True]
        assert "accumulate" in streamer(home, "explain", "totals", JAVA_HOME=tmp_path).stdout
