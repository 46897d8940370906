"""How stale a table may get: a duration, a cron expression, or as the tables below it need."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from streamer.errors import DefinitionError

CALCULATED = "calculated"

SHORTEST, _LONGEST = 0.1, 366 * 86400
_UNITS = {
    name: milliseconds
    for names, milliseconds in {
        "ms millisecond milliseconds": 1,
        "s sec secs second seconds": 1000,
        "m min mins minute minutes": 60_000,
        "h hr hrs hour hours": 3_600_000,
        "d day days": 86_400_000,
        "w week weeks": 7 * 86_400_000,
    }.items()
    for name in names.split()
}
_TERM = r"([0-9]{1,9})\s*([a-z]+)\s*"
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ZONED = re.compile(
    r"(?:(?:CRON_)?TZ=(?P<before>\S+) )?(?P<fields>.*?)(?: (?P<after>UTC|GMT|[A-Z]{2,}/[A-Z]\S+))?", re.IGNORECASE
)
_HINT = (
    "Give a duration from 100ms to 366d, such as '30s' or '1h30m'; a cron expression, such as '@hourly' or "
    "'0 6 * * 1-5 Europe/Paris'; or 'calculated'."
)


def normalised(schedule: str | None) -> str:
    """A valid schedule as it is stored."""
    text = CALCULATED if schedule is None else " ".join(str(schedule).split())
    if is_cron(text):
        if next_time(text, datetime.now(timezone.utc)) is None:
            raise _invalid(text, "it never comes round")
        return text
    seconds(text.lower())
    return text.lower()


@lru_cache(maxsize=1024)
def is_cron(schedule: str) -> bool:
    return not re.fullmatch(f"(?:{_TERM})+", schedule.lower()) and ("@" in schedule or len(schedule.split()) >= 5)


@lru_cache(maxsize=1024)
def seconds(schedule: str) -> float | None:
    """The interval of a duration such as `1h30m`, or None for another kind of schedule."""
    if schedule == CALCULATED or is_cron(schedule):
        return None
    terms = re.findall(_TERM, schedule) if re.fullmatch(f"(?:{_TERM})+", schedule) else []
    total = sum(int(count) * _UNITS[unit] for count, unit in terms) if all(u in _UNITS for _, u in terms) else 0
    if not SHORTEST <= total / 1000 <= _LONGEST:
        raise _invalid(schedule)
    return total / 1000 if total % 1000 else total // 1000


@lru_cache(maxsize=4096)
def next_time(cron: str, after: datetime) -> datetime | None:
    """When a cron expression first comes round after a time. It is in UTC, unless it names a zone."""
    parts = _ZONED.fullmatch(cron)
    assert parts is not None
    name = parts["before"] or parts["after"] or "UTC"
    try:
        zone = timezone.utc if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise _invalid(cron, f"there is no time zone {name}") from None
    # Quartz writes a question mark for the day that is left open.
    fields = _ALIASES.get(parts["fields"].lower(), parts["fields"].replace("?", "*"))
    try:
        found = next(CronSim(fields, after.astimezone(zone)), None)
    except CronSimError as error:
        raise _invalid(cron, str(error).lower()) from None
    return found and found.astimezone(timezone.utc)


def _invalid(schedule: str, why: str = "") -> DefinitionError:
    return DefinitionError("INVALID_SCHEDULE", f"{schedule!r} is not a valid schedule{why and f': {why}'}.", _HINT)
