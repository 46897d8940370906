import pytest

from tests.harness.delta import as_if_large


@pytest.fixture
def shop(st):
    """A home with one source, `t`."""
    st.sql("CREATE TABLE t (id INT, g STRING, x INT)")
    st.sql("INSERT INTO t VALUES (1, 'a', 10), (2, 'a', 20), (3, 'b', 30)")
    return st


@pytest.fixture
def tables(request):
    """With the parameter "large", tables of a few rows are read by key bounds and written with deletion vectors."""
    with as_if_large(request.param == "large"):
        yield
