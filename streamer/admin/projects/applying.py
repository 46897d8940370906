"""Doing what a plan says."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from streamer import progress
from streamer.admin.projects.declarations import Declared
from streamer.admin.projects.planning import Step
from streamer.catalog.store import Catalog
from streamer.errors import StreamerError
from streamer.models import Change
from streamer.models.definitions.names import TableName
from streamer.tables.lifecycle import Lifecycle


def apply(
    catalog: Catalog, lifecycle: Lifecycle, declared: Mapping[TableName, Declared], plan: Callable[[], Sequence[Step]]
) -> list[Change]:
    """Each step happens whole or not at all. After a failure, another run goes on from that step."""
    with catalog.locks.holding("project"):
        lifecycle.tidy()
        try:
            return _run(plan())
        finally:
            _note_files(catalog, declared)


def _run(steps: Sequence[Step]) -> list[Change]:
    done: list[Change] = []
    for step in steps:
        if step.run is None:
            continue
        progress.report(f"Applying: {step.change.action} {step.change.name}")
        try:
            step.run()
        except StreamerError as error:
            names = ", ".join(change.name for change in done)
            made = f"\nThese were applied before it, and stay: {names}." if done else ""
            told = error.reworded(error.message + made)
            raise (step.place.located(told) if step.place else told) from error
        done.append(step.change)
    return [step.change for step in steps]


def _note_files(catalog: Catalog, declared: Mapping[TableName, Declared]) -> None:
    """Record the file that declares each table, so that an error's remedy can name it from outside the project."""
    files = {str(name): each.place.file.name for name, each in declared.items()}
    for table in catalog.tables():
        if table.file != files.get(table.name):
            catalog.update(table.uid, file=files.get(table.name))
