"""What a refresh does to a stored table, given the facts."""

import pytest

from streamer.refresh.decision import Decision, Facts, decide

GONE = Decision("rebuild", "REINITIALIZE", "its Delta table is gone", needs_approval=True)


@pytest.mark.parametrize(
    ("facts", "way", "needs_approval"),
    [
        (Facts(), "nothing", False),
        (Facts(has_moved=True), "follow", False),
        (Facts(has_moved=True, why_full="half of it changed"), "recompute", False),
        (Facts(why_full="its refresh mode is FULL"), "nothing", False),
        (Facts(unrelated="its source was restored"), "recompute", True),
        (Facts(force_full=True, unrelated="its source was restored"), "recompute", False),
        (Facts(skips=True, has_moved=True), "skip", False),
        (Facts(GONE, skips=True, force_full=True), "rebuild", True),
    ],
)
def test_the_gravest_fact_decides(facts, way, needs_approval):
    assert (decide(facts).way, decide(facts).needs_approval) == (way, needs_approval)
