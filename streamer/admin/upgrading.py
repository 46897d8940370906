"""The part of an upgrade that needs Spark. It is done once for a catalog, by the first process that starts Spark."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeVar

from streamer.catalog.records import Source, StreamTable
from streamer.checkpoints.delta import MENDED, DeltaTable
from streamer.errors import StreamerError
from streamer.refresh.stored import Storage
from streamer.sources import ledger
from streamer.sources.mirror import Mirror
from streamer.sources.session import mirroring
from streamer.spark.workspace import Workspace

logger = logging.getLogger("streamer")

T = TypeVar("T", Source, StreamTable)


def finish(workspace: Workspace, mirrors: Workspace) -> None:
    """Mend the statistics that release 0.1 may have rounded. If it is interrupted, the next process repeats it."""
    catalog = workspace.catalog
    if catalog.header().is_upgraded:
        return
    mended = [_tried(_mend_mirror, mirrors, source) for source in catalog.sources() if source.delta_id]
    mended += [_tried(_mend_table, workspace, table) for table in catalog.tables()]
    if all(mended):
        catalog.note_upgraded(True)


def _tried(mend: Callable[[Workspace, T], None], workspace: Workspace, each: T) -> bool:
    """One table that cannot be read must not keep a user from the others, or from dropping it."""
    try:
        mend(workspace, each)
    except StreamerError as error:
        logger.warning("The upgrade of %s will be tried again by the next process: %s", each.name, error.message)
        return False
    return True


def _mend_mirror(workspace: Workspace, source: Source) -> None:
    with mirroring(workspace):
        if _mend(workspace.delta(source.location), source.name):
            # Tables read a mirror at the version that the catalog has.
            ledger.succeeded(Mirror(workspace, workspace.catalog.source(source.name)), error=source.error)


def _mend_table(workspace: Workspace, table: StreamTable) -> None:
    with workspace.working(), workspace.catalog.locks.holding(table.uid):
        folder = workspace.home.resolved(Storage.state_folder(table))
        locations = [table.location, *(f"{folder}/{name}" for name in workspace.files.children(folder))]
        for delta in () if workspace.copies.other_owner(table) else map(workspace.delta, locations):
            frontier = delta.position(delta.head(), Storage.app_id(table)).frontier
            if frontier and frontier.fit is None:
                _mend(delta, table.name)


def _mend(delta: DeltaTable, name: str) -> bool:
    """True if the table is marked as mended. What was computed from it is then computed again."""
    if (head := delta.head()) is None or head.has(MENDED):
        return head is not None
    if is_mended := delta.upkeep.mend_statistics(head):
        logger.warning("The decimal statistics of %s may have been rounded, and are mended.", name)
    return is_mended
