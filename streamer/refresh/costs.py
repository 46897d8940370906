"""AUTO's choice between following the changes and recomputing. Pure: the caller gives sizes and times.

Noise only ever slows a refresh, so each way is judged by its best recent time. A differential time speaks only for
changes of about its own size, to the same inputs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

Way = Literal["DIFFERENTIAL", "FULL", "LOAD"]

DEFAULT_RATIO = 0.15
WEIGHED_BYTES = 8 << 20
"""With less input than this, both ways cost what a commit does, and no times are kept."""

_KEPT, _KEPT_OF_A_KIND = 40, 4
# Changes this large a share of the inputs take as long to read as the inputs do.
_HOPELESS_SHARE = 0.75
# A first load also starts cold, makes the table and sorts it. A recompute may take as little as this part of its time.
_LOAD_TO_FULL = 0.3
# Finding the difference for the tables below, against overwriting.
_FOLLOWED_TO_PLAIN = 2.0
_MARGIN = 1.1
# The loser runs again once that costs at most a tenth of the time that the winner has had, and no sooner than this.
_RETRY_AFTER = 10


class Work(BaseModel):
    """What a refresh has to do, as far as the logs tell before any scan."""

    model_config = ConfigDict(frozen=True)

    share: float
    """The changed part of all the inputs, each weighted by its bytes."""
    changed: tuple[str, ...]
    input_bytes: int
    is_followed: bool
    """Whether tables below read its changes, so that a recompute must find and write only the difference."""
    indexes: int = 0
    """How many its inputs have. A time from before one was built says nothing of the refreshes after."""

    @property
    def kind(self) -> str:
        return " ".join([str(round(math.log(self.share or 1e-12, 4))), *self.changed])


class Sample(BaseModel):
    way: Way
    work: Work
    seconds: float


class Costs(BaseModel):
    """The recent refreshes of one stored table, oldest first."""

    timings: list[Sample] = []
    streaks: dict[str, int] = {}
    """For each kind of work, how many refreshes in a row were differential, or below zero, full."""
    spacing: int | None = None
    """Of a window's series, as the last refreshes found it."""

    def after(self, timing: Sample) -> Costs:
        """A few timings are kept of each kind of work, so that many small changes do not push out the rare bulk."""
        seen: Counter[tuple[str, str]] = Counter()
        kept = []
        for each in [timing, *reversed(self.timings)]:
            seen[each.way, each.work.kind] += 1
            kept += [each] if seen[each.way, each.work.kind] <= _KEPT_OF_A_KIND else []
        del kept[_KEPT:]
        step, streak = (1 if timing.way == "DIFFERENTIAL" else -1), self.streaks.get(timing.work.kind, 0)
        streaks = self.streaks | {timing.work.kind: streak + step if streak * step > 0 else step}
        return Costs(
            timings=kept[::-1], streaks={each.work.kind: streaks[each.work.kind] for each in kept}, spacing=self.spacing
        )


def why_full(costs: Costs, work: Work, ratio: float | None) -> str | None:
    """The reason to recompute, or None to follow the changes. `ratio` is the guard that the user has set, if any."""
    guard = DEFAULT_RATIO if ratio is None else ratio
    is_past_guard = work.share > guard
    guarded = f"{100 * work.share:.3g}% of its input changed, and differential_max_change_ratio is {guard:g}"
    if guard == 0:
        return None
    if work.input_bytes < WEIGHED_BYTES:
        return guarded if is_past_guard and ratio is not None else None

    full, times_timed = _full_seconds(costs.timings, work)
    followed = [
        t
        for t in costs.timings
        if t.way == "DIFFERENTIAL" and (t.work.changed, t.work.indexes) == (work.changed, work.indexes)
    ]
    alike = [t.seconds for t in followed if _is_alike(t.work, work)]
    if full is None or not alike:
        # No more than in proportion to a smaller change, and no more than a larger one.
        at_most = [t.seconds * max(1, work.share / t.work.share) for t in followed if t.work.share]
        has_had_its_turn = any(t.way == "FULL" and _is_alike(t.work, work) for t in costs.timings)
        is_worth_trying = has_had_its_turn and work.share < _HOPELESS_SHARE
        is_cheap = full is not None and min(at_most, default=full) < full
        return guarded if is_past_guard and not (is_cheap or is_worth_trying) else None

    differential, streak = min(alike), costs.streaks.get(work.kind, 0)
    times = f"changes of this size took {differential:.1f} s"
    if differential > full * _MARGIN:
        if (len(alike) < 2 and not is_past_guard) or _is_time_to_retry(-streak, full, differential):
            return None
        return f"{times}, and a recompute {f'{full:.1f} s' if times_timed else 'has not been timed'}"
    # A small change to a table whose recompute is far slower is never made to wait for one.
    is_in_doubt = full < 2 * differential or (is_past_guard and times_timed < 2)
    if is_in_doubt and _is_time_to_retry(streak, differential, full):
        return f"{times}, and a recompute was due to be timed again"
    return None


def _full_seconds(timings: Sequence[Sample], work: Work) -> tuple[float | None, int]:
    """What a recompute would take, and how many like it were timed."""

    def scaled(timing: Sample) -> float:
        return timing.seconds * work.input_bytes / max(1, timing.work.input_bytes)

    if alike := [t for t in timings if t.way == "FULL" and t.work.is_followed == work.is_followed]:
        return min(map(scaled, alike[-_KEPT_OF_A_KIND:])), len(alike)
    guesses = [scaled(t) * (_LOAD_TO_FULL if t.way == "LOAD" else 1) for t in timings if t.way != "DIFFERENTIAL"]
    return (min(guesses) * (_FOLLOWED_TO_PLAIN if work.is_followed else 1) if guesses else None), 0


def _is_alike(one: Work, other: Work) -> bool:
    return one.share <= 2 * other.share and other.share <= 2 * one.share


def _is_time_to_retry(streak: int, winner: float, loser: float) -> bool:
    return streak >= _RETRY_AFTER and streak * winner >= _RETRY_AFTER * (loser - winner)
