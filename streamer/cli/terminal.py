"""Progress and errors, on standard error. Names and messages are text: they are never read as markup."""

from __future__ import annotations

import json
import logging
import re
import sys
from datetime import datetime, timezone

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
        self.is_json = False

    def emit(self, record: logging.LogRecord) -> None:
        activity = Text(plain(record.getMessage()))
        if self.is_json:
            about = {name: getattr(record, name) for name in ("event", "subject") if hasattr(record, name)}
            _write_json(record.levelname, record.getMessage(), logger=record.name, **about)
        elif record.levelno > logging.INFO or not err.is_terminal:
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
    """Turn the progress messages on or off. Warnings are shown either way."""
    logging.getLogger("streamer").addHandler(_handler)
    progress.logger.setLevel(logging.INFO if shown else logging.WARNING)
    end_progress()


def log_as_json() -> None:
    """From now on, each line of standard error is a JSON object."""
    end_progress()
    _handler.is_json = True


def silence() -> None:
    """Stop showing log records, as when the dashboard takes over the terminal."""
    end_progress()
    logging.getLogger("streamer").removeHandler(_handler)
    logging.getLogger("streamer").addHandler(logging.NullHandler())


def end_progress() -> None:
    _handler.end()


def say(text: str, style: str = "") -> None:
    end_progress()
    out.print(Text(plain(text), style), soft_wrap=True)


def note(text: str) -> None:
    """A remark that is no part of the output."""
    end_progress()
    if _handler.is_json:
        _write_json("INFO", text)
    else:
        err.print(Text(plain(text)), soft_wrap=True)


def as_error(error: Exception) -> StreamerError:
    if isinstance(error, StreamerError):
        return error
    from streamer.spark import failures

    if isinstance(error, failures.SPARK_FAILURES):
        return failures.translated(error)
    return StreamerError("INTERNAL_ERROR", f"{type(error).__name__}: {error}", "Run again with --verbose to see where.")


def show_error(error: StreamerError) -> None:
    if _handler.is_json:
        _write_json("ERROR", error.message, code=error.code, hint=error.hint)
        return
    err.print(Text.assemble((f"Error [{error.code}] ", "bold red"), plain(error.message)), soft_wrap=True)
    err.print(Text.assemble(("Hint: ", "bold"), plain(error.hint)), soft_wrap=True)


def _write_json(level: str, message: str, **more: str) -> None:
    line = {"time": datetime.now(timezone.utc).isoformat(), "level": level, "message": message, **more}
    sys.stderr.write(json.dumps(line) + "\n")
