"""The `streamer` command, in a process of its own."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "streamer"]

# Such a JVM ends before the optimising compiler has earned back the core that it takes, and mostly loads classes.
_OPTIONS = "TieredStopAtLevel=1 ReservedCodeCacheSize=256m +UseSerialGC "
_OPTIONS += "+UnlockDiagnosticVMOptions -BytecodeVerificationRemote"
_SHORT_LIVED = {"SPARK_SUBMIT_OPTS": " ".join(f"-XX:{option}" for option in _OPTIONS.split())}


def environment(**more):
    """Without what a JVM that this process launched, or the developer's own home, would pass on."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYSPARK_", "STREAMER_HOME"))}
    return _SHORT_LIVED | inherited | {key: str(value) for key, value in more.items()}


def streamer(home, *arguments, input=None, status=0, cwd=None, **variables):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=input,
        capture_output=True,
        text=True,
        timeout=600,
        cwd=cwd,
        env=environment(STREAMER_HOME=home, **variables),
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "\tat " not in done.stderr and " WARN " not in done.stderr, done.stderr
    return done


def as_json(home, *arguments, **options):
    return json.loads(streamer(home, *arguments, "--format", "json", **options).stdout)
