"""What it takes to make a home's refresh groups and watermark groups agree with its project."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import Literal

from streamer.admin.controls import Controls
from streamer.admin.projects.steps import Step
from streamer.catalog.configuration.documents import Item
from streamer.catalog.configuration.project import Project
from streamer.catalog.controls import RefreshGroup, WatermarkGroup
from streamer.errors import nearest
from streamer.models import Change
from streamer.models.definitions.names import TableName
from streamer.sources import delta_tables
from streamer.spark.workspace import Workspace

Group = RefreshGroup | WatermarkGroup
_Kind = Literal["refresh group", "watermark group"]
_KINDS: dict[_Kind, tuple[type[RefreshGroup] | type[WatermarkGroup], str, str, str]] = {
    "refresh group": (RefreshGroup, "members", "isolation", "read_committed"),
    "watermark group": (WatermarkGroup, "sources", "tolerance_secs", "0"),
}
"""Each with the key of its list, and its one other option and that option's default."""


class GroupPlanner:
    """`known` are the names that the project declares, and `deferred` those that this plan does not make."""

    def __init__(self, workspace: Workspace, known: Collection[str], deferred: Collection[str]) -> None:
        self._workspace, self._catalog, self._controls = workspace, workspace.catalog, Controls(workspace.catalog)
        self._known, self._deferred = known, deferred

    def plan(self, project: Project, *, prune: bool) -> Iterator[Step]:
        for kind, (model, *_) in _KINDS.items():
            if (declared := project.groups(f"{kind.replace(' ', '_')}s")) is None:
                continue
            old: dict[str, Group] = {group.name: group for group in self._catalog.world().all(model)}
            for name in old.keys() - declared.keys():
                change = Change(action="drop", kind=kind, name=name, detail=None if prune else "only with --prune")
                yield Step(change, partial(self._controls.drop_group, model, name) if prune else None)
            yield from (self._step(kind, name, item, old.get(name)) for name, item in declared.items())

    def _step(self, kind: _Kind, name: str, item: Item, old: Group | None) -> Step:
        _, listed, option, default = _KINDS[kind]
        given = {listed: item} if isinstance(item.value, list) else item.options(f"The group {name}", (listed, option))
        names = given[listed].plain() if listed in given else None
        names = names.split(",") if isinstance(names, str) else names
        if not isinstance(names, list) or len(names) < 2:
            raise item.place.error(f"The group {name} needs at least two {listed}.", f"Write {listed}: [a, b]")
        value = (given[option].text(option) if option in given else None) or default
        with item.place.blamed():
            members = [str(TableName.parse(each)) for each in names]
        for member in members:
            if member not in self._known and not self._workspace.spark.catalog.tableExists(TableName.parse(member).sql):
                raise item.place.error(f"There is no table {member}.", nearest(member, self._known))
        if kind == "refresh group":
            if (value := value.lower()) not in ("read_committed", "repeatable_read"):
                raise item.place.error(f"isolation cannot be {value}.", "Use read_committed or repeatable_read.")
        elif not value.replace(".", "", 1).isdecimal():
            raise item.place.error(f"tolerance_secs cannot be {value}.", "Give a number of seconds.")
        strategy = f"{', '.join(members)}; {option} {value}"
        change = Change(action="alter" if old else "create", kind=kind, name=name, strategy=strategy)
        if old and self._is_same(old, set(members), value):
            return Step(change.model_copy(update={"action": "keep"}))
        if not set(members).isdisjoint(self._deferred):
            return Step(change, is_deferred=True)

        def run() -> None:
            if kind == "refresh group":
                self._controls.add_refresh_group(name, list(map(self._catalog.table, members)), value, replaces=True)
            else:
                sources = [delta_tables.find(self._workspace, member)[0] for member in members]
                self._controls.add_watermark_group(name, sources, float(value), replaces=True)

        return Step(change, run, item.place)

    def _is_same(self, group: Group, members: set[str], value: str) -> bool:
        if isinstance(group, WatermarkGroup):
            return {source.title for source in group.sources} == members and group.tolerance_secs == float(value)
        tables = self._catalog.world().graph.in_order(group.members)
        return {table.name for table in tables} == members and group.isolation == value
