import uuid

import pytest

from benchmarks.servers import LOOPBACK
from tests.harness.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    """That of an empty catalog in PostgreSQL."""
    postgres.execute(f"CREATE DATABASE {(name := f'c{uuid.uuid4().hex}')}")
    return f"postgresql://postgres@{LOOPBACK}:{postgres.port}/{name}"
