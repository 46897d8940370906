import pytest

from tests.harness import scenario
from tests.harness.delta import DeltaLake


def runs():
    """Every file on the paths for small tables, and the quick ones on those for large tables too."""
    for case in scenario.load("spark"):
        for tables in ("small", "large") if case.is_quick else ("small",):
            is_in_ci = case.is_quick and (
                tables == "small" or case.name in ("groups", "skipped_files", "unorderable_types")
            )
            yield pytest.param(case, tables, id=f"{case.name}-{tables}", marks=[] if is_in_ci else pytest.mark.slow)


@pytest.mark.parametrize(("case", "tables"), list(runs()), indirect=["tables"])
def test_scenario(case, tables, st):
    scenario.play(case, DeltaLake(st))
