"""A refresh that a user has asked for, in this process or through the service."""

from __future__ import annotations

from typing import Literal

from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult
from streamer.refresh.refresher import Refresher
from streamer.refresh.rounds import Occasion


def refresh(
    refresher: Refresher,
    name: str,
    *,
    force_full: bool = False,
    ignore_gates: bool = False,
    fuse: Literal["apply", "skip_changes"] | None = None,
) -> RefreshResult:
    table = refresher.workspace.catalog.table(name)
    if table.blown_at and not fuse:
        raise RefreshError("FUSE_BLOWN", f"The fuse of {name} has blown: {table.blow_reason}.", "Use reset_fuse.")
    if table.suspension and not fuse:
        raise RefreshError("SUSPENDED", f"{name} is suspended: {table.suspension}.", "Resume it first.")
    occasion = Occasion("MANUAL", pull_all=True, force_full=force_full, ignore_gates=ignore_gates, fuse=fuse)
    outcomes = refresher.refresh([table.uid], occasion)
    if table.uid not in outcomes:
        # Another process dropped it meanwhile.
        return refresh(refresher, name, force_full=force_full, ignore_gates=ignore_gates)
    if isinstance(outcome := outcomes[table.uid], StreamerError):
        raise outcome
    return outcome
