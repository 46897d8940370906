"""The `streamer` command. Exit status: 0 fine, 1 failed or unhealthy, 2 bad usage.

Each module of commands adds them to `application.app` when it is imported. Results are printed by `output`, and
progress and errors by `terminal`. PySpark and Textual are slow to load, so a command imports them on use.
"""

from __future__ import annotations

import gc
import io
import sys
import traceback

from streamer.cli import (
    application,
    examples,
    monitoring,
    projects,
    recovery,
    running,
    scheduling,
    sources,
    submitting,
    tables,
    terminal,
)

_GLOBAL = ("--home", "--format", "--project", "--target", "--setting")

examples.add_to(application.app)


def main() -> None:
    # What the imports made lasts until the end, so no collection need look through it.
    gc.freeze()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # In a locale that lacks a character, an escape is better than a failure halfway through the rows.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application.app(args=_global_options_first(sys.argv[1:]), prog_name="streamer")
    except Exception as error:
        terminal.end_progress()
        if application.options.verbose:
            traceback.print_exception(error)
        terminal.show_error(terminal.as_error(error))
        sys.exit(1)
    finally:
        terminal.end_progress()


def _global_options_first(arguments: list[str]) -> list[str]:
    """Let `streamer list --format json` mean `streamer --format json list`."""
    first: list[str] = []
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            rest += [argument, *remaining]
        elif argument in _GLOBAL:
            value = next(remaining, None)
            if value is None:
                return [argument]
            first += [argument, value]
        else:
            (first if argument.partition("=")[0] in (*_GLOBAL, "--verbose") else rest).append(argument)
    return first + rest
