"""Values as a dashboard shows them. A text is never read as markup."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.text import Text

from streamer.cli.terminal import plain

_STYLES = {
    **dict.fromkeys(("ACTIVE", "OK", "SUCCEEDED", "RUNNING", "armed", "open", "aligned"), "green"),
    **dict.fromkeys(
        ("WARN", "WARNING", "STALE", "SUSPENDED", "HELD", "PARTIAL", "SKIPPED", "gated", "apart"), "yellow"
    ),
    **dict.fromkeys(("ERROR", "CRITICAL", "FAILED", "LOST", "blown", "stuck"), "bold red"),
}
_BARS = "▁▂▃▄▅▆▇█"
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_LONGEST = 300


@dataclass(frozen=True)
class Cell:
    """A value as it is shown, with the key that it sorts by."""

    shown: Text
    order: tuple[float, str]


def text(value: object, style: str = "", order: float = 0) -> Cell:
    line = plain(" ".join(str("" if value is None else value)[:_LONGEST].splitlines()))
    return Cell(Text(line, style, no_wrap=True), (order, line.lower()))


def state(word: str | None) -> Cell:
    return text(word, style_of(word))


def style_of(word: str | None) -> str:
    return _STYLES.get(word or "", "")


def number(value: float | None) -> Cell:
    return _right("" if value is None else f"{value:,.0f}", value)


def seconds(value: float | None, style: str = "") -> Cell:
    unit, size = next(((unit, size) for unit, size in _UNITS if (value or 0) >= 2 * size), ("s", 1))
    shown = "" if value is None else f"{value / size:.{int(value < 10)}f}{unit}"
    return _right(shown, value, style)


def clock(moment: datetime | None) -> Cell:
    local = moment and moment.astimezone()
    form = "%H:%M:%S" if local and local.date() == datetime.now().date() else "%b %d %H:%M"
    return text(local and local.strftime(form), order=moment.timestamp() if moment else 0)


def sparkline(values: Sequence[float]) -> Cell:
    """Oldest first. The bars are to scale from zero."""
    most = max(values, default=0) or 1
    return text("".join(_BARS[round(value / most * (len(_BARS) - 1))] for value in values), "cyan", most)


def _right(shown: str, value: float | None, style: str = "") -> Cell:
    return Cell(Text(shown, style, justify="right"), (-1 if value is None else value, ""))
