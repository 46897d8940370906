"""old + Δ = new, for queries and changes that Hypothesis draws."""

import os
from contextlib import closing

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.generator import check, random_case
from tests.harness.duck import DuckLake
from tests.harness.rows import assert_same_table

CASES = int(os.environ.get("STREAMER_TEST_CASES", "80"))
SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
cases = st.randoms(use_true_random=True).map(random_case)


@settings(SEEDED, max_examples=CASES)
@given(case=cases, sizes=st.integers(0, 1000))
def test_a_differential_refresh_equals_a_recompute(case, sizes):
    with closing(DuckLake(sizes)) as lake:
        check(case, lake)
        assert lake.differences("generated") == 0


@settings(SEEDED, max_examples=CASES // 4)
@given(case=cases)
def test_a_full_refresh_that_writes_the_difference_leaves_state_that_later_deltas_can_use(case):
    with closing(DuckLake()) as lake:
        for statement in case.setup:
            lake.execute(statement)
        lake.create("generated", case.query)
        for number, batch in enumerate(case.batches):
            for statement in batch:
                lake.execute(statement)
            lake.refresh("generated", reconcile=number == 1)
            assert_same_table(lake.read("generated"), lake.recompute(case.query), case)
