from contextlib import closing

import pytest

from tests.harness import scenario
from tests.harness.duck import DuckLake
from tests.harness.pages import code


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("case", scenario.load("duckdb"), ids=lambda case: case.name)
def test_scenario(case, seed):
    with closing(DuckLake(seed, unnetted_share=0)) as lake:
        scenario.play(case, lake)
        assert [name for name in lake.kept if lake.differences(name)] == []


@pytest.mark.parametrize("case", scenario.load("duckdb"), ids=lambda case: case.name)
def test_scenario_with_changes_that_are_not_netted(case):
    with closing(DuckLake(2, unnetted_share=1)) as lake:
        scenario.play(case, lake, counts_rescans=False)


WRONG = """
setup
CREATE TABLE t (g INT, x INT);
INSERT INTO t VALUES (1, 1), (1, 1);

query total
SELECT g, MIN(x) AS x FROM t GROUP BY g

batch
INSERT INTO t VALUES (2, 1);
"""


@pytest.mark.parametrize(
    "tampering",
    [
        "DELETE FROM total_stored WHERE g = 1",
        "UPDATE total_stored SET x = 7 WHERE g = 1",
        "INSERT INTO total_stored SELECT * FROM total_stored WHERE g = 1",
        "ALTER TABLE total_stored ALTER x TYPE BIGINT",
    ],
)
def test_the_runner_fails_a_wrong_table(tampering):
    class Tampered(DuckLake):
        def refresh(self, name):
            result = super().refresh(name)
            self.connection.execute(tampering)
            return result

    with pytest.raises(AssertionError, match="expected"):
        scenario.play(scenario.parse(WRONG, "wrong"), Tampered())


def test_the_runner_fails_a_refresh_that_went_full():
    class Recomputing(DuckLake):
        def refresh(self, name):
            result = super().refresh(name, reconcile=True)
            result.recomputed_because = "it felt like it"
            return result

    with pytest.raises(AssertionError, match="felt like it"):
        scenario.play(scenario.parse(WRONG, "wrong"), Recomputing())


def test_the_scenario_that_contributors_are_shown():
    with closing(DuckLake(0)) as lake:
        scenario.play(scenario.parse(code("CONTRIBUTING.md", "scenario")[0], "shown"), lake)
        assert list(map(tuple, lake.read("lowest").rows)) == [("a", 5)]
