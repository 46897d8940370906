from pathlib import Path

import pytest

from tests.harness.delta import as_if_large


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """They all go to one process, so that there is one JVM."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.xdist_group("spark"))


@pytest.fixture
def tables(request):
    """With the parameter "large", tables of a few rows are read by key bounds and written with deletion vectors."""
    with as_if_large(request.param == "large"):
        yield
