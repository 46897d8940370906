"""A pytest plugin that runs a part of the collected tests: `-p tests.sliced --slice N`.

The commit's hash chooses them, so a commit always gets the same ones, and over many commits each test has its turn.
"""

import random
import subprocess

import pytest


def pytest_addoption(parser):
    parser.addoption("--slice", type=int, help="how many of the collected tests to run")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, check=True).stdout
    chosen = random.Random(commit).sample(items, min(len(items), config.option.slice))
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
