"""The catalog in PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from streamer import SetupError
from streamer.catalog import schema
from streamer.catalog.database import Database
from streamer.catalog.indexes import Index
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


def test_an_index_that_two_ask_for_is_noted_once(url):
    indexes, own = Catalog(url).indexes, {"source": "s", "source_location": "./t", "title": "t", "users": ("u",)}
    asked = Index(id="i", key=("k",), columns=("k", "it's"), used_at=datetime.now(timezone.utc), **own)
    indexes.add(asked)
    indexes.update("i", version=3, users=["u", "v"])
    indexes.add(asked)
    assert indexes.all() == [asked.model_copy(update={"version": 3, "users": ("u", "v")})]


def test_a_database_that_is_not_there_is_named_without_the_password(url):
    with pytest.raises(SetupError, match="does not exist") as caught:
        Catalog(url.replace("postgres@", "postgres:secret@") + "x")
    assert "secret" not in str(caught.value)
