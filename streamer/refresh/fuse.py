"""Whether the changes that wait for a table are more than its fuse lets through. Only the logs are read."""

from __future__ import annotations

from collections.abc import Iterable

from streamer.checkpoints.delta import Version
from streamer.checkpoints.frontier import Frontier
from streamer.models.definitions.options import TableOptions
from streamer.models.definitions.settings import Settings
from streamer.refresh import costs
from streamer.scheduling.setbacks import ceiling_of


def overload(options: TableOptions, settings: Settings, old: Frontier, inputs: Iterable[Version]) -> str | None:
    """An `auto` fuse also lets through what is too small a part of the inputs to be worth a recompute."""
    ceiling = ceiling_of(options, settings)
    if options.fuse == "off" or (options.fuse == "on" and not ceiling):
        return None
    changed = total = 0.0
    for version in inputs:
        per_row = version.row_bytes
        total += version.head.size / per_row
        if old.inputs.get(version.head.id, version.number) < version.number:
            changed += version.changes(old.inputs[version.head.id]).rows(per_row)
    if changed <= ceiling:
        return None
    if options.fuse == "on":
        return f"{changed:,.0f} changed rows are waiting, and its ceiling is {ceiling:,}"
    ratio = options.differential_max_change_ratio or settings.differential_max_change_ratio or costs.DEFAULT_RATIO
    is_bulk = changed > ratio * total
    return f"{changed:,.0f} changed rows are waiting, over {100 * ratio:g}% of its input" if is_bulk else None
