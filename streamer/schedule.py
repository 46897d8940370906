"""How stale a table may get."""

from __future__ import annotations

import re

from streamer.errors import DefinitionError

CALCULATED = "calculated"
"""As fresh as the tables below it need."""

DEFAULT_SECONDS = 1
"""The interval of a calculated table that nothing reads."""

_LONGEST = 366 * 86400
_UNITS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for name in names.split()
}
_TERM = r"([0-9]{1,9})\s*([a-z]+)\s*"


def normalised(schedule: str | None) -> str:
    """A valid schedule as it is stored."""
    text = CALCULATED if schedule is None else str(schedule).strip().lower()
    seconds(text)
    return text


def seconds(schedule: str) -> int | None:
    """The interval of a duration such as `1h30m`, or None for `calculated`."""
    if schedule == CALCULATED:
        return None
    terms = re.findall(_TERM, schedule) if re.fullmatch(f"(?:{_TERM})+", schedule) else []
    total = sum(int(count) * _UNITS[unit] for count, unit in terms) if all(u in _UNITS for _, u in terms) else 0
    if not 1 <= total <= _LONGEST:
        raise DefinitionError(
            "INVALID_SCHEDULE",
            f"{schedule!r} is not a valid schedule.",
            "Give a duration from 1s to 366d, such as '30s', '5m' or '1h30m', or 'calculated'.",
        )
    return total
