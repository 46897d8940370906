"""The commands that say when tables may move, and show how scheduling stands."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer

from streamer import models
from streamer.cli import output
from streamer.cli.application import Name, app, open_home, options, pairs
from streamer.cli.tables import LISTED, REFRESHED
from streamer.models.definitions import settings

watermark = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="How far sources are complete.")
group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Stream tables that go to one cut together.")
app.add_typer(watermark, name="watermark")
app.add_typer(group, name="group")

Source = Annotated[str, typer.Argument(help="A Delta table or a mirror.", show_default=False)]
GroupName = Annotated[str, typer.Argument(help="The group's name.", show_default=False)]


class FuseAction(str, Enum):
    apply = "apply"
    reinitialize = "reinitialize"
    skip_changes = "skip_changes"


@app.command()
def config(
    changes: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE. With no value, the default.")] = None,
    database: Annotated[str | None, typer.Option(help="A database, for its own settings.")] = None,
) -> None:
    """Show each setting and where it came from, or store some. A running service takes up those that are live."""
    given = {name: value or None for name, value in pairs(changes, "CHANGES").items()}
    settings.checked(given)
    streamer = open_home()
    if given:
        streamer.configure(database, **given)
    shown = [setting for setting in streamer.config(database) if setting.name in given or not given]
    output.show_all(models.Setting, shown, options.format)


@app.command()
def suspend(name: Name) -> None:
    """Stop refreshing a table."""
    output.show_models([open_home().suspend_stream_table(name)], LISTED, options.format)


@app.command()
def resume(name: Name) -> None:
    """Refresh a suspended table again, and forget its errors."""
    output.show_models([open_home().resume_stream_table(name)], LISTED, options.format)


@app.command()
def cancel(name: Name) -> None:
    """Cancel the refresh of a table that is under way, in whichever process."""
    output.show_rows(["name", "cancelled"], [[name, open_home().cancel_refresh(name)]], options.format)


@app.command()
def wait(name: Name, timeout: Annotated[float | None, typer.Option(min=0, help="In seconds.")] = None) -> None:
    """Return when a table shows all that its sources hold now."""
    output.show_models([open_home().wait_for(name, timeout)], REFRESHED, options.format)


@app.command()
def read(
    names: Annotated[list[str], typer.Argument(help="One or more stream tables.")],
    refresh: Annotated[bool, typer.Option(help="Refresh them first, if they stand at different cuts.")] = True,
) -> None:
    """Print some tables, one after another, all at one cut."""
    for frame in open_home().read_consistent(names, refresh=refresh).values():
        output.show_frame(frame, options.format)


@app.command()
def gate(source: Source) -> None:
    """Hold the tables below a source, as for a bulk load."""
    open_home().gate_source(source)
    gates()


@app.command()
def ungate(source: Source) -> None:
    """Let the tables below a source move again."""
    open_home().ungate_source(source)
    gates()


@app.command()
def gates() -> None:
    """Show the gates, and the tables that each holds."""
    output.show_all(models.GateStatus, open_home().source_gates(), options.format)


@watermark.command()
def advance(source: Source, time: Annotated[str, typer.Argument(help="In UTC, unless it has an offset.")]) -> None:
    """Say that a source, as it is now, is complete through a time."""
    open_home().advance_watermark(source, time)
    list_watermarks()


@watermark.command("list")
def list_watermarks() -> None:
    """Show each source's watermark."""
    output.show_all(models.WatermarkStatus, open_home().watermarks(), options.format)


@watermark.command("create-group")
def create_watermark_group(
    name: GroupName,
    sources: Annotated[list[str], typer.Argument(help="Two or more sources.")],
    tolerance_secs: Annotated[float, typer.Option(min=0, help="How far their watermarks may differ.")] = 0,
) -> None:
    """Have some sources be read only where their watermarks align."""
    open_home().create_watermark_group(name, sources, tolerance_secs)
    watermark_status()


@watermark.command("drop-group")
def drop_watermark_group(name: GroupName) -> None:
    """Let a group's sources be read at their latest again."""
    open_home().drop_watermark_group(name)


@watermark.command("status")
def watermark_status() -> None:
    """Show whether each group is aligned. Exits with 1 if a watermark is stuck."""
    output.show_all(models.WatermarkGroupStatus, found := open_home().watermark_status(), options.format)
    raise typer.Exit(int(any(status.stuck for status in found)))


@group.command("create")
def create_group(
    name: GroupName,
    members: Annotated[list[str], typer.Argument(help="Two or more stream tables.")],
    isolation: Annotated[str, typer.Option(help="read_committed or repeatable_read.")] = "read_committed",
) -> None:
    """Make a refresh group."""
    open_home().create_refresh_group(name, members, isolation)
    list_groups()


@group.command("drop")
def drop_group(name: GroupName) -> None:
    """Let a group's tables keep their own schedules again."""
    open_home().drop_refresh_group(name)


@group.command("list")
def list_groups() -> None:
    """Show the refresh groups."""
    output.show_all(models.RefreshGroupStatus, open_home().refresh_groups(), options.format)


@app.command()
def fuses() -> None:
    """Show the fuses. Exits with 1 if any has blown."""
    output.show_all(models.FuseStatus, found := open_home().fuse_status(), options.format)
    raise typer.Exit(int(any(fuse.blown_at for fuse in found)))


@app.command("reset-fuse")
def reset_fuse(
    name: Name, action: Annotated[FuseAction, typer.Option(help="What becomes of the changes.")] = FuseAction.apply
) -> None:
    """Deal with the changes that blew a fuse, and arm it again."""
    output.show_models([open_home().reset_fuse(name, action.value)], REFRESHED, options.format)


@app.command()
def diamonds() -> None:
    """Show the tables that must hold one cut."""
    output.show_all(models.DiamondMember, open_home().diamond_groups(), options.format)


@app.command()
def cycles() -> None:
    """Show the tables that read each other."""
    output.show_all(models.CycleStatus, open_home().scc_status(), options.format)


@app.command()
def workers() -> None:
    """Show how busy the workers are."""
    output.show_all(models.PoolStatus, [open_home().worker_pool_status()], options.format)


@app.command()
def jobs(max_age_seconds: Annotated[int, typer.Option(min=0, help="How long ago one may have ended.")] = 300) -> None:
    """Show the refreshes that are waiting, running or lately ended."""
    shown = ("members", "unit_kind", "status", "attempt_no", "worker", "enqueued_at", "duration_ms")
    output.show_models(open_home().parallel_job_status(max_age_seconds), shown, options.format)


@app.command()
def databases() -> None:
    """Show each database's switch and workers."""
    output.show_all(models.DatabaseStatus, open_home().database_status(), options.format)


@app.command()
def scans() -> None:
    """Show how often changes were read, and how many reads were saved by sharing them."""
    output.show_all(models.ScanStatistics, open_home().shared_scan_stats(), options.format)
