"""All that the catalog says at one moment about what is to be refreshed. Scheduling decides from this alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from streamer.catalog.controls import HOME, Control, RefreshGroup, StoredSettings, Watermark, WatermarkGroup
from streamer.catalog.graph import Graph
from streamer.catalog.records import Source, StreamTable
from streamer.models.definitions.settings import Settings

C = TypeVar("C", bound=Control)


@dataclass(frozen=True, eq=False)
class World:
    """An immutable view of the catalog's tables, sources and controls.

    `overrides` and `defaults` are this process's settings. They rank above and below the home's stored ones.
    """

    graph: Graph
    sources: Sequence[Source] = ()
    controls: Sequence[Control] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        tables: Iterable[StreamTable],
        sources: Sequence[Source] = (),
        controls: Sequence[Control] = (),
        overrides: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> World:
        return cls(Graph(tables, _linked(sources, controls)), sources, controls, overrides or {}, defaults or {})

    def updated(self, tables: Collection[StreamTable], sources: Sequence[Source], controls: Sequence[Control]) -> World:
        graph, linked = self.graph.with_tables(tables), _linked(sources, controls)
        graph = graph if graph.linked == linked else Graph(graph.tables.values(), linked)
        return replace(self, graph=graph, sources=sources, controls=controls)

    def with_tables(self, *tables: StreamTable) -> World:
        return replace(self, graph=self.graph.with_tables(tables))

    def all(self, kind: type[C]) -> list[C]:
        return [control for control in self.controls if isinstance(control, kind)]

    def find(self, kind: type[C], name: str) -> C | None:
        return next((control for control in self.all(kind) if control.name == name), None)

    def settings(self, database: str = HOME) -> Settings:
        return self._settings.get(database) or self._settings[HOME]

    def watermarks(self, group: WatermarkGroup) -> list[Watermark]:
        """Those of its sources that have one."""
        locations = {source.location for source in group.sources}
        return [mark for mark in self.all(Watermark) if mark.source.location in locations]

    def mates(self, uid: str) -> list[str]:
        """A table, with those of its cycle and of its refresh group."""
        group = self.refresh_groups.get(uid)
        return list({mate: None for member in (group.members if group else [uid]) for mate in self.graph.unit(member)})

    @cached_property
    def refresh_groups(self) -> dict[str, RefreshGroup]:
        """By member. A table that was dropped is no longer one."""
        groups = (
            group.model_copy(update={"members": tuple(uid for uid in group.members if uid in self.graph.tables)})
            for group in self.all(RefreshGroup)
        )
        return {uid: group for group in groups for uid in group.members}

    @cached_property
    def _settings(self) -> dict[str, Settings]:
        stored = {control.name: control.values for control in self.all(StoredSettings)}
        shared = {**self.defaults, **stored.pop(HOME, {}), **self.overrides}
        # A home that is off is off for every database.
        off = {"enabled": False} if shared.get("enabled") is False else {}
        return {name: Settings.model_validate(shared | values | off) for name, values in {HOME: {}, **stored}.items()}


def _linked(sources: Sequence[Source], controls: Sequence[Control]) -> frozenset[frozenset[str]]:
    """Mirrors that share transactions, and the sources of each watermark group."""
    mirrors: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        if source.group and source.delta_id:
            mirrors[source.group].add(source.delta_id)
    groups = [control.aligned_cut for control in controls if isinstance(control, WatermarkGroup)]
    return frozenset(frozenset(group) for group in [*mirrors.values(), *groups] if group)
