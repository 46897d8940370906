"""The commands that show what happens."""

from __future__ import annotations

import sys
from enum import Enum
from typing import Annotated

import typer

from streamer import models
from streamer.cli import output, terminal
from streamer.cli.application import OptionalName, app, open_home, options
from streamer.cli.output import Format
from streamer.errors import SetupError

dog_feeding = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Stream tables over Streamer's history.")
app.add_typer(dog_feeding, name="dog-feeding")


class Drawing(str, Enum):
    tree = "tree"
    mermaid = "mermaid"
    dot = "dot"


@app.command()
def health(
    quick: Annotated[bool, typer.Option("--quick", help="Never start Spark to look at the sources' logs.")] = False,
) -> None:
    """Show what is wrong, or soon will be, and what to do. Exits with 1 if any check is an ERROR."""
    checks = open_home().health_check(quick=quick)
    if options.format is not Format.table:
        output.show_all(models.HealthCheck, checks, options.format)
    else:
        for check in (check for check in checks if check.severity != "OK"):
            terminal.say(f"{check.severity} {check.check_name}", "bold red" if check.severity == "ERROR" else "yellow")
            terminal.say(f"  {check.detail}\n  To do: {check.remedy}")
        terminal.say(f"OK {', '.join(check.check_name for check in checks if check.severity == 'OK')}", "green")
    raise typer.Exit(int(any(check.severity == "ERROR" for check in checks)))


@app.command()
def summary() -> None:
    """Show the whole home in one row. Exits with 1 if it is CRITICAL."""
    output.show_one(found := open_home().health_summary(), options.format)
    raise typer.Exit(int(found.status == "CRITICAL"))


@app.command()
def stats(name: OptionalName = None) -> None:
    """Show each table's totals since it was made."""
    shown = ("name", "total_refreshes", "failed_refreshes", "total_rows_inserted", "total_rows_deleted")
    totals = open_home().refresh_stats(name)
    output.show_models(totals, (*shown, "avg_duration_ms", "staleness_seconds"), options.format)


@app.command()
def efficiency() -> None:
    """Compare following the changes with recomputing, for each table."""
    output.show_all(models.Efficiency, open_home().refresh_efficiency(), options.format)


@app.command()
def recommend(name: OptionalName = None) -> None:
    """Say which refresh mode the history speaks for."""
    output.show_all(models.Recommendation, open_home().recommend_refresh_mode(name), options.format)


@app.command()
def diagnose(name: OptionalName = None) -> None:
    """Show a table's last errors, or the last of each table that is failing, with a remedy each."""
    output.show_all(models.Diagnosis, open_home().diagnose_errors(name), options.format)


@app.command()
def pending(name: OptionalName = None) -> None:
    """Show what each table has yet to read of each source. With no service running, it starts Spark."""
    output.show_all(models.PendingChanges, open_home().pending_changes(name), options.format)


@app.command()
def graph(drawing: Annotated[Drawing, typer.Option("--as", case_sensitive=False)] = Drawing.tree) -> None:
    """Show which table reads which."""
    streamer = open_home()
    if drawing is not Drawing.tree:
        text = streamer.explain_dag(drawing.value)
        terminal.say(text) if options.format is Format.table else output.show_rows(["graph"], [[text]], options.format)
    elif options.format is Format.table:
        output.show_models(streamer.dependency_tree(), ("tree_line", "status", "refresh_mode"), options.format, null="")
    else:
        output.show_all(models.TreeLine, streamer.dependency_tree(), options.format)


@app.command()
def alerts(limit: Annotated[int, typer.Option(min=1, help="How many.")] = 50) -> None:
    """Show the latest alerts."""
    output.show_all(models.Alert, open_home().alerts(limit), options.format)


@app.command()
def top(
    interval: Annotated[float, typer.Option("--interval", "-n", min=0.2, help="Seconds between looks.")] = 2,
) -> None:
    """Watch and steer the home from a dashboard."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise SetupError("NO_TERMINAL", "The dashboard needs a terminal.", "For a log, use `streamer watch`.")
    from streamer.cli.dashboard.app import Dashboard

    streamer = open_home()
    terminal.silence()
    Dashboard(streamer, interval).run()


@dog_feeding.command()
def setup() -> None:
    """Make the tables, in the database `streamer`."""
    output.show_all(models.OwnTable, open_home().setup_dog_feeding(), options.format)


@dog_feeding.command()
def teardown() -> None:
    """Drop the tables."""
    open_home().teardown_dog_feeding()
    dog_feeding_status()


@dog_feeding.command("status")
def dog_feeding_status() -> None:
    """Show which of the tables there are."""
    output.show_all(models.OwnTable, open_home().dog_feeding_status(), options.format)


@dog_feeding.command()
def overhead() -> None:
    """Show their part in the last hour's refreshes."""
    output.show_one(open_home().scheduler_overhead(), options.format)
