from pathlib import Path

import pytest

from tests.harness.delta import as_if_large


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Half of them go to each of two processes, which then share out the tests that need no JVM."""
    ours = [item for item in items if item.path.parent == Path(__file__).parent]
    for position, item in enumerate(ours):
        item.add_marker(pytest.mark.xdist_group(f"spark-{2 * position // len(ours)}"))


@pytest.fixture
def tables(request):
    """With the parameter "large", tables of a few rows are read by key bounds and written with deletion vectors."""
    with as_if_large(request.param == "large"):
        yield
