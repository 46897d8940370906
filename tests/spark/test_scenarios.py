import pytest

from tests.harness import scenario
from tests.harness.delta import DeltaLake


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[] if case.is_quick else pytest.mark.conformance)
        for case in scenario.load("spark")
    ],
)
def test_scenario(case, st):
    scenario.play(case, DeltaLake(st))
