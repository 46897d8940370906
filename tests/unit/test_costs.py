"""AUTO's choices, against tables whose true costs are known."""

import random

import pytest

from streamer.refresh.costs import WEIGHED_BYTES, Costs, Sample, Work, why_full


class Table:
    """A recompute takes `full` seconds, and following a change takes `fixed` plus `slope` times its share."""

    def __init__(self, full, fixed, slope, ratio=None):
        self.full, self.fixed, self.slope, self.ratio = full, fixed, slope, ratio
        self.costs = Costs().after(Sample(way="LOAD", work=work(0), seconds=2.5 * full))

    def refresh(self, share, delay=0.0):
        """The way that AUTO takes, and its time against that of the better way."""
        times = {"FULL": self.full, "DIFFERENTIAL": self.fixed + self.slope * share}
        way = "FULL" if why_full(self.costs, work(share), self.ratio) else "DIFFERENTIAL"
        self.costs = self.costs.after(Sample(way=way, work=work(share), seconds=times[way] + delay))
        return way, times[way] / min(times.values())


def work(share, **facts):
    return Work(**{"share": share, "changed": ("t",), "input_bytes": 1 << 30, "is_followed": False} | facts)


def test_slow_refreshes_from_before_an_index_do_not_count_against_those_with_it():
    table = Table(full=10, fixed=20, slope=0)
    assert [table.refresh(0.001)[0] for _ in range(3)] == ["DIFFERENTIAL", "DIFFERENTIAL", "FULL"]
    assert why_full(table.costs, work(0.001), None) and not why_full(table.costs, work(0.001, indexes=1), None)


@pytest.mark.parametrize("seed", range(200))
def test_after_three_refreshes_auto_is_within_a_fifth_of_the_better_way(seed):
    draw = random.Random(seed)
    full = draw.uniform(1, 60)
    table = Table(full, draw.uniform(0.5, 3), full * draw.uniform(0.5, 8))
    share = draw.choice([0.0001, 0.01, 0.1, 0.5])
    losses = [table.refresh(share)[1] for _ in range(100)][3:]
    assert max(losses[:5]) <= 1.2
    assert sum(losses) / len(losses) <= 1.2


def test_a_slow_refresh_is_not_held_against_later_ones():
    table = Table(full=10, fixed=1, slope=40)
    assert table.refresh(0.001, delay=300)[0] == "DIFFERENTIAL"
    assert [table.refresh(0.001)[0] for _ in range(3)] == ["DIFFERENTIAL"] * 3
    assert [table.refresh(0.5)[0] for _ in range(4)] == ["FULL", "DIFFERENTIAL", "FULL", "FULL"]
    assert {table.refresh(0.001)[0] for _ in range(50)} == {"DIFFERENTIAL"}


def test_a_way_that_lost_in_a_slow_spell_is_tried_again_and_wins():
    table = Table(full=10, fixed=1, slope=0)
    ways = [table.refresh(0.001, delay=20 * (n < 2))[0] for n in range(40)]
    assert (ways[2], set(ways[20:])) == ("FULL", {"DIFFERENTIAL"})


def test_the_guard_decides_only_until_there_are_times():
    assert "30% of its input" in why_full(Costs(), work(0.3), None)
    assert why_full(Costs(), work(0.3), 0.4) is why_full(Costs(), work(2), 0) is None
    table = Table(full=60, fixed=1, slope=10, ratio=0.05)
    assert [table.refresh(0.1)[0] for _ in range(3)] == ["FULL", "DIFFERENTIAL", "DIFFERENTIAL"]
    # An overwrite's changes are twice the table.
    assert {Table(full=60, fixed=1, slope=200).refresh(2)[0] for _ in range(5)} == {"FULL"}


def test_a_small_table_follows_its_changes_unless_the_user_has_set_a_ratio():
    small = work(0.9, input_bytes=WEIGHED_BYTES - 1)
    assert (why_full(Costs(), small, None), bool(why_full(Costs(), small, 0.5))) == (None, True)


def test_a_recompute_counts_for_more_when_tables_below_need_its_difference():
    costs = Costs().after(Sample(way="FULL", work=work(0.1), seconds=10))
    for _ in range(2):
        costs = costs.after(Sample(way="DIFFERENTIAL", work=work(0.1), seconds=15))
    assert why_full(costs, work(0.1), None) == "changes of this size took 15.0 s, and a recompute 10.0 s"
    assert why_full(costs, work(0.1, is_followed=True), None) is None
    assert why_full(costs, work(0.1, changed=("another",)), None) is None


def test_a_recompute_that_was_timed_cold_is_timed_again():
    table = Table(full=2, fixed=1, slope=10)
    ways = [table.refresh(0.5, delay=11 * (n == 0))[0] for n in range(40)]
    assert (ways[:3], ways[20:].count("FULL") >= 18) == (["FULL", "DIFFERENTIAL", "DIFFERENTIAL"], True)


@pytest.mark.parametrize(("full", "slope", "bulk", "best"), [(30, 17, 0.2, "DIFFERENTIAL"), (4, 300, 0.1, "FULL")])
def test_a_rare_bulk_among_many_small_changes_is_learnt_too(full, slope, bulk, best):
    table = Table(full, fixed=1, slope=slope)
    days = [[table.refresh(share)[0] for share in [0.0001] * 20 + [bulk]] for _ in range(10)]
    assert {tuple(day) for day in days[3:]} == {("DIFFERENTIAL",) * 20 + (best,)}
