"""The value of each setting, and where it came from."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from streamer.catalog.configuration import project as projects
from streamer.catalog.controls import HOME, StoredSettings
from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.cdc.secrets import without_plain
from streamer.models import Setting
from streamer.models.definitions import settings


class Configuration:
    """A process's home, catalog and settings. Arguments win, then the environment, the catalog and `streamer.yml`."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None,
        catalog: str | None,
        project: str | os.PathLike[str] | Literal[False] | None,
        arguments: Mapping[str, Any],
        target: str | None = None,
    ) -> None:
        self._arguments = settings.checked(arguments)
        self._variables = settings.of_the_environment(besides=self._arguments)
        target = target or os.environ.get("STREAMER_TARGET") or None
        self.project = None if project is False else projects.find(project, target)
        self._file = os.path.relpath(self.project.file) if self.project else ""
        place, self._home_origin = self._first(home, "STREAMER_HOME", lambda project: project.home)
        self.home = Home("lake" if place is None else place)
        self.catalog_url, self._catalog_origin = self._first(catalog or None, "STREAMER_CATALOG", self._its_catalog)

    def open_catalog(self) -> Catalog:
        defaults = self.project.settings if self.project else {}
        return Catalog(self.catalog_url or self.home.default_catalog(), self._variables | self._arguments, defaults)

    def describe(self, catalog: Catalog, database: str) -> Iterator[Setting]:
        yield Setting(name="home", value=self.home.shown(self.home.root), origin=self._home_origin, is_live=False)
        yield Setting(name="catalog", value=catalog.title, origin=self._catalog_origin, is_live=False)
        world = catalog.world()
        stored = {control.name: control.values for control in world.all(StoredSettings)}
        layers = {
            f"catalog, for {database}": stored.get(database, {}) if database != HOME else {},
            "argument": self._arguments,
            "environment": self._variables,
            "catalog": stored.get(HOME, {}),
            self._file: self.project.settings if self.project else {},
        }
        for name, value in world.settings(database):
            origin = next((title for title, values in layers.items() if name in values), "default")
            yield Setting(name=name, value=_shown(name, value), origin=origin, is_live=name not in settings.AT_START)
        for name, value in self.project.spark.items() if self.project else ():
            yield Setting(name=name, value=_shown(name, value), origin=self._file, is_live=False)

    def _its_catalog(self, project: projects.Project) -> str | None:
        """The catalog in `streamer.yml` counts only if the home in use is the one that the file names."""
        return project.catalog if Home(project.home).root == self.home.root else None

    def _first(self, argument: Any, variable: str, read: Callable[[projects.Project], str | None]) -> tuple[Any, str]:
        """The file is asked last, since it may need variables that are not set here."""
        if argument is not None:
            return argument, "argument"
        if value := os.environ.get(variable):
            return value, "environment"
        found = read(self.project) if self.project else None
        return found, "default" if found is None else self._file


def _shown(name: str, value: Any) -> Any:
    """A webhook's path is often its password."""
    if name == "alert_webhook" and value and not value.startswith("${"):
        return f"{urlsplit(value).scheme}://{urlsplit(value).hostname}/..."
    if isinstance(value, dict):
        return {key: _shown(key, part) for key, part in value.items()}
    return value if not isinstance(value, str) or without_plain({name: value}) else "..."
