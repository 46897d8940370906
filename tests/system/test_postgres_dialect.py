"""The rows that the dialect cases expect are those that a real PostgreSQL gives for the original text."""

import pytest

from streamer.operators.lowering.postgres.catalog import is_built_in
from tests.harness.dialect_cases import CASES, TABLES
from tests.harness.postgres import running_postgres

FUNCTIONS_FOR_USERS = r"""
    SELECT DISTINCT proname FROM pg_proc
    WHERE pronamespace = 'pg_catalog'::regnamespace AND proname !~ '^(_|binary_upgrade_|RI_)'
      AND NOT (proargtypes::oid[] || prorettype) && '{internal,cstring,trigger}'::regtype[]::oid[]
      AND obj_description(oid, 'pg_proc') !~ '^(implementation of|I/O|aggregate \w+ function|less-equal-greater)'
      AND obj_description(oid, 'pg_proc') !~ '^(hash|deprecated|larger|smaller|window RANGE)';
"""


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        server.execute("".join(table.postgres_script() for table in TABLES.values()))
        yield server


@pytest.mark.parametrize("case", [case for case in CASES if case.engine == "postgres"], ids=lambda case: case.name)
def test_postgres_gives_the_expected_rows_for_the_original(postgres, case):
    case.check(*postgres.fetch(case.query, case.zone))


def test_no_function_of_postgres_passes_for_a_users(postgres):
    names = postgres.execute(FUNCTIONS_FOR_USERS).split()
    assert "initcap" in names
    assert [name for name in names if not is_built_in(name)] == []
