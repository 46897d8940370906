"""Two services on one home."""

import signal
import sys

from streamer import Streamer
from tests.harness.command import COMMAND, streamer
from tests.harness.services import SHOP, started
from tests.harness.versions import append, check_shop

# It freezes, with its JVM, when its first refresh has computed its rows and not yet committed them.
FREEZING = """
import os, signal, sys
from streamer.cli import main
from streamer.checkpoints.delta import Write

apply = Write.apply

def freeze_and_apply(self, *arguments, **how):
    Write.apply = apply
    print("freezing", flush=True)
    os.killpg(0, signal.SIGSTOP)
    apply(self, *arguments, **how)

Write.apply = freeze_and_apply
sys.argv[1:] = ["run"]
main()
"""


def test_a_standby_takes_over_from_a_frozen_leader_which_then_commits_nothing(tmp_path, url):
    home, own = tmp_path / "home", {"STREAMER_CATALOG": url, "STREAMER_DRIVER_MEMORY": "1g"}
    streamer(home, "sql", input=SHOP, **own)
    client = Streamer(home=home, catalog=url)
    client.configure(lease_seconds=10)

    def roles():
        return {service.pid: service.role for service in client.services()}

    with started([sys.executable, "-c", FREEZING], tmp_path / "first.log", STREAMER_HOME=home, **own) as first:
        first.until(lambda: roles() == {first.process.pid: "ACTIVE"})
        with started([*COMMAND, "run"], tmp_path / "second.log", STREAMER_HOME=home, **own) as second:
            second.until(lambda: roles().get(second.process.pid) == "STANDBY")
            append(home, 10)
            first.until(lambda: "freezing" in first.output)
            append(home, 100)
            second.until(lambda: check_shop(home) == {113})
            first.signal(signal.SIGCONT)
            first.until(lambda: roles() == {first.process.pid: "STANDBY", second.process.pid: "ACTIVE"})
            first.until(lambda: "lost its lease" in first.output)

            assert client.refresh_stream_table("overall", force_full=True).action == "FULL"
            assert client._started is None
            second.process.terminate()
            assert second.process.wait(120) == 0
        append(home, 1000)
        first.until(lambda: check_shop(home) == {1113})
