"""Commands that run until they are stopped, each with its JVM in a process group of its own."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.harness.command import environment
from tests.harness.delta import eventually

SHOP = """
CREATE TABLE t (g STRING, x INT);
INSERT INTO t VALUES ('a', 1), ('b', 2);
CREATE STREAM TABLE totals AS SELECT g, SUM(x) AS total FROM t GROUP BY g;
CREATE STREAM TABLE overall AS SELECT SUM(total) AS total FROM totals;
"""


class Group:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def until(self, condition, seconds=300):
        """Fail at once if the command ends first."""

        def look():
            assert self.process.poll() is None, self.output[-5000:]
            return condition()

        return eventually(look, seconds)


@contextmanager
def started(command, log, **variables):
    with log.open("w") as output:
        own = {"stdout": output, "stderr": output, "cwd": log.parent, "env": environment(**variables)}
        group = Group(subprocess.Popen(list(map(str, command)), start_new_session=True, **own), log)
    try:
        yield group
    finally:
        group.signal(signal.SIGKILL)
        group.process.wait()
