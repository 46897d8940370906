"""The catalog in PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from streamer import SetupError
from streamer.catalog import schema
from streamer.catalog.database import Database
from streamer.catalog.store import Catalog
from tests.unit.test_leases import (  # noqa: F401  (they run again, on this folder's `url`)
    test_a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes,
    test_a_lease_that_is_renewed_outlasts_its_period,
    test_a_lock_has_one_holder_among_threads_and_catalogs,
    test_one_service_leads_and_answers_and_a_caller_does_not_wait_for_one_that_went,
)


def test_the_migrations_make_the_schema(url):
    with Database(url).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_writers_take_turns_and_outlive_their_connections(url, postgres):
    catalog = Catalog(url)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: catalog.put_spark_names({("database", "d"): {"n": n}}), range(40)))
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'c%'")
    assert (catalog.revision(), len(catalog.spark_names())) == (40, 1)


def test_a_database_that_is_not_there_is_named_without_the_password(url):
    with pytest.raises(SetupError, match="does not exist") as caught:
        Catalog(url.replace("postgres@", "postgres:secret@") + "x")
    assert "secret" not in str(caught.value)
