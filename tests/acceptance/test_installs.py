"""The committed project, installed as a user would, far from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.command import environment

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_a_fresh_environment_runs_the_demo(route, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    requirement = f"git+{CHECKOUT.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--quiet", requirement)
    assert run("fresh/bin/streamer", "demo").endswith("All 3 tables verified.\n")
