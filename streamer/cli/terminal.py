"""Progress and errors, on standard error. Names and messages are text: they are never read as markup."""

from __future__ import annotations

import logging
import re

from rich.console import Console
from rich.status import Status
from rich.text import Text

from streamer import progress
from streamer.errors import StreamerError

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """The text with each control character spelled out, so that it cannot drive the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


class _Progress(logging.Handler):
    """A spinner on a terminal, and one line for each activity elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self._spinner: Status | None = None

    def emit(self, record: logging.LogRecord) -> None:
        activity = Text(plain(record.getMessage()))
        if record.levelno > logging.INFO or not err.is_terminal:
            err.print(activity, soft_wrap=True)
        elif self._spinner is None:
            self._spinner = err.status(activity)
            self._spinner.start()
        else:
            self._spinner.update(activity)

    def end(self) -> None:
        if self._spinner is not None:
            self._spinner.stop()
            self._spinner = None


_handler = _Progress()


def show_progress(shown: bool = True) -> None:
    """Warnings are shown either way."""
    logging.getLogger("streamer").addHandler(_handler)
    progress.logger.setLevel(logging.INFO if shown else logging.WARNING)
    end_progress()


def end_progress() -> None:
    _handler.end()


def say(text: str, style: str = "") -> None:
    end_progress()
    out.print(Text(plain(text), style), soft_wrap=True)


def note(text: str) -> None:
    """A remark that is no part of the output."""
    end_progress()
    err.print(Text(plain(text)), soft_wrap=True)


def show_error(error: StreamerError) -> None:
    err.print(Text.assemble((f"Error [{error.code}] ", "bold red"), plain(error.message)), soft_wrap=True)
    err.print(Text.assemble(("Hint: ", "bold"), plain(error.hint)), soft_wrap=True)
