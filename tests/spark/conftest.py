import pytest


@pytest.fixture
def shop(st):
    """A home with one source, `t`."""
    st.sql("CREATE TABLE t (id INT, g STRING, x INT)")
    st.sql("INSERT INTO t VALUES (1, 'a', 10), (2, 'a', 20), (3, 'b', 30)")
    return st
