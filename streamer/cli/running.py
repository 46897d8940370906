"""The commands that go on until they are stopped: the service, and a log of what any service does."""

from __future__ import annotations

import json
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import datetime, timezone
from itertools import count
from typing import Annotated, Any, TypeVar

import typer

from streamer.api import Streamer
from streamer.cli import output, reports, terminal
from streamer.cli.application import app, open_home, options
from streamer.cli.output import Format
from streamer.cli.tables import REFRESHED
from streamer.errors import SetupError, StreamerError

T = TypeVar("T")


@app.command()
def run(
    once: Annotated[bool, typer.Option("--once", help="Catch up, then exit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the order of the tables, and run none.")] = False,
    grace: Annotated[float, typer.Option(min=0, help="Seconds that a refresh gets to finish after a signal.")] = 20,
) -> None:
    """Keep every table fresh, and serve metrics, until Ctrl-C or SIGTERM."""
    streamer = open_home()
    if is_json := streamer.settings().log_format == "json":
        terminal.log_as_json()
    if dry_run:
        shown = ("wave", "name", "unit_kind", "tier", "schedule", "waiting_for")
        output.show_models(streamer.dispatch_order(), shown, options.format)
    elif once:
        output.show_models(streamer.run(once=True), REFRESHED, options.format)
    else:
        with ExitStack() as stack:
            _serve_metrics(streamer, stack)
            _serve(streamer, _Log(streamer, Format.json if is_json else options.format), grace)


def _serve_metrics(streamer: Streamer, stack: ExitStack) -> None:
    """A port that is taken is an error only if the user chose it. Otherwise the service runs without metrics."""
    (port,) = (setting for setting in streamer.config() if setting.name == "metrics_port")
    try:
        if port.value:
            terminal.note(f"Metrics are at {stack.enter_context(closing(streamer.serve_metrics())).url}/metrics")
    except SetupError as error:
        if port.origin != "default":
            raise
        terminal.note(f"{error.message} {error.hint}")


def _serve(streamer: Streamer, log: _Log, grace: float) -> None:
    from streamer.spark import jvm

    streamer.start()
    terminal.show_progress(False)
    # This replaces Spark's own handler, which would cancel the refresh that is under way.
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with jvm.handling_signals(stopping.set):
        try:
            terminal.note(f"Keeping {len(streamer.status())} stream tables fresh. Press Ctrl-C to stop.")
            while not stopping.wait(0.5):
                # If the catalog is down, the service reports that and keeps running.
                with suppress(SetupError):
                    log.show_refreshes()
                streamer.check_running()
        finally:
            streamer.stop(grace)
    log.show_refreshes()


@app.command()
def watch(
    interval: Annotated[float, typer.Option("--interval", "-n", min=0.1, help="Seconds between looks.")] = 2,
    looks: Annotated[int | None, typer.Option("--count", min=1, help="Stop after so many looks.")] = None,
) -> None:
    """Print each refresh and alert as it comes, and the home's health when that changes."""
    log = _Log(open_home(), options.format)
    with suppress(KeyboardInterrupt):
        for number in range(looks) if looks else count():
            time.sleep(interval if number else 0)
            try:
                log.show_refreshes()
                log.show_alerts()
                log.show_health()
            except StreamerError as error:
                terminal.note(error.message)


class _Log:
    """Prints a line for each refresh, alert or change of health that is new. In JSON, each line is an object."""

    def __init__(self, streamer: Streamer, format: Format) -> None:
        self._streamer, self._format = streamer, format
        self._last_refresh = max((record.refresh_id for record in streamer.refresh_timeline(1)), default=0)
        self._last_alert = max((alert.alert_id for alert in streamer.alerts(1)), default=0)
        self._health = ""
        self._has_header = False

    def show_refreshes(self) -> None:
        for record in _after(self._last_refresh, self._streamer.refresh_timeline, lambda each: each.refresh_id):
            self._last_refresh = record.refresh_id
            self._show("refresh", record.start_time, reports.refresh_line(record), record.model_dump(mode="json"))

    def show_alerts(self) -> None:
        for alert in _after(self._last_alert, self._streamer.alerts, lambda each: each.alert_id):
            self._last_alert = alert.alert_id
            self._show("alert", alert.time, f"{alert.severity}  {alert.message}", alert.model_dump(mode="json"))

    def show_health(self) -> None:
        summary = self._streamer.health_summary()
        if self._health != (text := reports.summary_line(summary)):
            self._health = text
            self._show("health", datetime.now(timezone.utc), text, summary.model_dump(mode="json"))

    def _show(self, kind: str, moment: datetime, text: str, fields: dict[str, Any]) -> None:
        if self._format is Format.json:
            terminal.say(json.dumps({"kind": kind} | fields))
        elif self._format is Format.csv:
            output.write_csv([*([] if self._has_header else [("time", "kind", "text")]), (moment, kind, text)])
            self._has_header = True
        else:
            terminal.say(f"{moment.astimezone():%H:%M:%S}  {' '.join(text.splitlines())}")


def _after(last: int, latest: Callable[[int], Sequence[T]], id_of: Callable[[T], int]) -> list[T]:
    """All the records past an id, oldest first. `latest` gives so many of the newest, and usually one is enough."""
    wanted = 1
    while len(found := latest(wanted)) == wanted and id_of(found[-1]) > last:
        wanted *= 10
    return [each for each in reversed(found) if id_of(each) > last]
