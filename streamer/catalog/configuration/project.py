"""`streamer.yml`: where the home is, and how every process on it is set up."""

from __future__ import annotations

import os
import re
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamer.catalog.configuration.places import Place
from streamer.errors import DefinitionError, SetupError, nearest
from streamer.models.definitions import settings
from streamer.sql_text import literal, tokens

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from streamer.catalog.configuration.documents import Item

FILE_NAMES = ("streamer.yml", "streamer.yaml")

_KEYS = (
    "home",
    "catalog",
    "tables",
    "udfs",
    "spark",
    "settings",
    "sources",
    "variables",
    "targets",
    "target",
    "refresh_groups",
    "watermark_groups",
)


def find(given: str | os.PathLike[str] | None = None, target: str | None = None) -> Project | None:
    """The project in a file or a folder, or else the nearest from the current folder upwards."""
    if given := given or os.environ.get("STREAMER_PROJECT"):
        path = Path(given).expanduser().absolute()
        if (file := path if path.is_file() else _file_in(path)) is None:
            raise no_project(f"There is no streamer.yml at {given}.")
        return Project(file, target)
    file = next(filter(None, map(_file_in, [Path.cwd(), *Path.cwd().parents])), None)
    # A project runs code, so one that someone else has left in a shared folder above is not taken unasked.
    if file and file.parent != Path.cwd() and os.name == "posix" and file.stat().st_uid not in (0, os.getuid()):
        raise SetupError("INVALID_PROJECT", f"{file} belongs to another user.", "To use it, name it with --project.")
    return Project(file, target) if file else None


def no_project(message: str = "There is no streamer.yml in this folder or above it.") -> SetupError:
    return SetupError("NO_PROJECT", message, "Make one with `streamer init`, or name one with --project.")


def _file_in(folder: Path) -> Path | None:
    return next((file for name in FILE_NAMES if os.access(file := folder / name, os.F_OK)), None)


class Project:
    """A parsed `streamer.yml`. Its paths are relative to that file."""

    def __init__(self, file: Path, target: str | None = None) -> None:
        # A home with no project has no use for the YAML parser.
        from streamer.catalog.configuration import documents

        self.file = file
        absent = dict.fromkeys(_KEYS, documents.Item(Place(file), None))
        self._items = absent | documents.read(file).options("A project", _KEYS)
        self.variables = self._variables(target)
        if self.variables:
            self._items |= documents.read(file, self.variables).options("A project", _KEYS)
        self.settings = self._settings()

    def groups(self, key: str) -> dict[str, Item] | None:
        """None if the project does not speak of such groups, and so leaves the home's alone."""
        return None if self._items[key].value is None else self._items[key].entries(key)

    def with_variables(self, script: str) -> str:
        """SQL with the value of each variable in the place of ${name}. Within quotes, it stays text."""

        def put_in(text: str, spell: Callable[[str], str]) -> str:
            values = self.variables
            return re.sub(
                r"\$\{(\w+)\}", lambda found: spell(values[found[1]]) if found[1] in values else found[0], text
            )

        parts, end = list[str](), 0
        for token in (token for token in tokens(script) if token.kind == "string" and token.text[0] in "'\""):
            escaped = put_in(token.text, lambda value: literal(value)[1:-1].replace('"', '\\"'))
            parts, end = [*parts, put_in(script[end : token.start], str), escaped], token.end
        return "".join([*parts, put_in(script[end:], str)])

    @property
    def home(self) -> str:
        return self.location(self._text("home") or "lake")

    @property
    def catalog(self) -> str | None:
        url = self._text("catalog")
        found = re.fullmatch(r"sqlite:///(?!/)(.+)", url or "")
        return f"sqlite:///{self.location(found[1])}" if found else url

    @property
    def spark(self) -> dict[str, str]:
        entries = self._items["spark"].entries("spark")
        for key, item in entries.items():
            if not key.startswith("spark."):
                raise item.place.error(f"{key} is not a setting of Spark's.", f"Did you mean spark.{key}?")
        return {key: value for key, item in entries.items() if (value := item.text(key)) is not None}

    @property
    def sources(self) -> dict[str, Item]:
        return self._items["sources"].entries("sources")

    @property
    def tables(self) -> Path:
        return self._existing("tables", Path(self.location(self._text("tables") or "tables")))

    @property
    def udfs(self) -> Path | None:
        if (name := self._text("udfs")) is None:
            return None
        return self._existing("udfs", Path(self.location(name if name.endswith(".py") else f"{name}.py")))

    def location(self, text: str) -> str:
        return text if re.match(r"[A-Za-z][\w+.-]+:/", text) else str(self.file.parent / Path(text).expanduser())

    def register_udfs(self, spark: SparkSession) -> None:
        """The file is run, not imported. So its functions travel whole, and no executor needs it."""
        if (file := self.udfs) is None:
            return
        try:
            register = runpy.run_path(str(file), run_name="streamer_udfs").get("register")
            if callable(register):
                register(spark)
                return
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
            place = Place(file, (lines[-1] if lines else getattr(error, "lineno", None)) or 1)
            raise place.error(f"{type(error).__name__}: {error}", "Correct it there.") from error
        raise Place(file).error("It has no function register(spark).", "Add one that calls spark.udf.register.")

    def _variables(self, target: str | None) -> dict[str, str]:
        declared, targets = self._items["variables"].entries("variables"), self._items["targets"].entries("targets")
        if (target := target or self._text("target")) is not None and target not in targets:
            hint = nearest(target, targets) if targets else "Add it under targets."
            raise self._items["targets"].place.error(f"There is no target {target}.", hint)
        chosen = targets[target].entries(f"The target {target}") if target else {}
        for name, item in chosen.items():
            if name not in declared:
                hint = nearest(name, declared, "Give it a default there.")
                raise item.place.error(f"{name} is not among the variables.", hint)
        return {name: item.text(name) or "" for name, item in (declared | chosen).items()}

    def _settings(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, item in self._items["settings"].options("settings", settings.Settings.model_fields).items():
            value = item.plain()
            with item.place.blamed():
                found |= settings.checked({name: None if value == "" else value})
        return found

    def _text(self, key: str) -> str | None:
        return self._items[key].text(key)

    def _existing(self, key: str, path: Path) -> Path:
        if path.exists():
            return path
        error = DefinitionError("PATH_NOT_FOUND", f"There is nothing at {path}.", f"Make it, or set {key}.")
        raise self._items[key].place.located(error)
