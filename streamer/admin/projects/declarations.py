"""What a project says there should be. Only reading its Python files needs Spark."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar, Literal

from streamer.admin.projects.steps import Step
from streamer.catalog.configuration.documents import Item
from streamer.catalog.configuration.places import Place, place_of
from streamer.catalog.configuration.project import Project
from streamer.errors import StreamerError, invalid_option, nearest
from streamer.models import Change
from streamer.models.definitions import schedule
from streamer.models.definitions.grammar import parse_command
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import NAMES, TableOptions
from streamer.models.definitions.source_options import DeltaSource, KafkaSource, PolledSource, source_of
from streamer.pipelines import Dataset
from streamer.sql_text import Token, statements, tokens
from streamer.text_files import read_lines

Action = Literal["create", "alter", "rebuild", "keep"]

_QUERY_WORDS = ("SELECT", "WITH", "FROM", "VALUES", "(")
_FORMS = ("CREATE STREAM TABLE", "CREATE SOURCE", "CREATE VIEW", "CREATE TABLE", "CREATE DATABASE", "SELECT")
_CREATED = ("OR", "STREAM", "SOURCE", "VIEW", "TABLE", "DATABASE", "SCHEMA", "HISTORY", "MATERIALIZED", "TEMPORARY")
_ARGUMENTS = {"refresh_mode": "AUTO", "dialect": "spark", "initialize": True, "enable_change_feed": False}
_IMPORTS_PIPELINES = re.compile(r"\bstreamer\b[^#]*?\bpipelines\b|\b(materialized|temporary)_view\b|@\w+\.table\b")
_SOURCE_OPTIONS = (
    "files",
    *(
        field.alias or name
        for kind in (KafkaSource, PolledSource, DeltaSource)
        for name, field in kind.model_fields.items()
        if name != "kind"
    ),
)


@dataclass(frozen=True)
class Declared:
    """One thing that a project declares, and the place in its files that does so."""

    kind: ClassVar[Literal["source", "table", "view", "stream table"]]

    name: TableName
    place: Place

    def step(self, action: Action, run: Callable[..., object] | None = None, **notes: str | None) -> Step:
        """Its line of a plan. `notes` are the change's `strategy` and `detail`."""
        return Step(Change(action=action, kind=self.kind, name=str(self.name), **notes), run, self.place)


@dataclass(frozen=True)
class StreamTableFile(Declared):
    """A stream table, with the `arguments` of `create_stream_table` less the options, and where its query starts."""

    kind = "stream table"

    arguments: dict[str, Any]
    options: TableOptions
    query_place: Place
    dataset: Dataset | None = None
    """The function that stands in for its query."""


@dataclass(frozen=True)
class DeclaredSource(Declared):
    """One that Streamer mirrors, or an existing Delta table, which gets a name and is read in place."""

    kind = "source"

    definition: KafkaSource | PolledSource | DeltaSource

    @property
    def polled_table(self) -> TableName | None:
        """The table of Spark's catalog that it is polled from."""
        source = self.definition
        if isinstance(source, PolledSource) and source.table and not source.url and "`" not in source.table:
            return TableName.parse(source.table)
        return None

    @property
    def is_pattern(self) -> bool:
        return isinstance(self.definition, KafkaSource) and self.definition.topic_pattern is not None


@dataclass(frozen=True)
class View(Declared):
    kind = "view"

    query: str
    query_place: Place
    dataset: Dataset | None = None


@dataclass(frozen=True)
class PlainTable(Declared):
    """An ordinary table, made if it is missing and never changed. `rest` is its statement from the parenthesis on."""

    kind = "table"

    columns: str
    rest: str


def read(project: Project, load: Callable[[Path], Iterable[Dataset]]) -> dict[TableName, Declared]:
    """`load` runs a Python file."""
    found: dict[TableName, Declared] = {}
    sources = [_source(project, *entry) for entry in project.sources.items()]
    programs = (_of_function(project, dataset) for file in program_files(project) for dataset in load(file))
    for each in chain(sources, _of_files(project), programs):
        if (first := found.setdefault(each.name, each)) is not each:
            raise each.place.error(f"{each.name} is also defined in {first.place}.", "Keep one.")
    return found


def program_files(project: Project) -> list[Path]:
    """The Python files that declare something. Any other is left for those to import."""
    return [
        file for file in _files(project.tables, ".py") if _IMPORTS_PIPELINES.search(file.read_bytes().decode("latin-1"))
    ]


def place_of_function(dataset: Dataset) -> Place:
    code = getattr(inspect.unwrap(dataset.function), "__code__", None)
    return Place(Path(code.co_filename), code.co_firstlineno) if code else Place(Path(dataset.name))


def _of_function(project: Project, dataset: Dataset) -> Declared:
    place = place_of_function(dataset)
    given = {
        key: value
        for key, value in dataset.given.items()
        if value is not None and key not in ("schema", "spark_conf", "format")
    }
    given |= {"partition_by": given.pop("partition_cols")} if "partition_cols" in given else {}
    with place.blamed():
        for key in given.keys() - {*NAMES, *_ARGUMENTS, "schedule"}:
            raise invalid_option(f"{key} is not an option.", nearest(key, NAMES))
        if dataset.is_view:
            if dataset.expectations:
                raise invalid_option("A view has no expectations.", "Put them on a table.")
            return View(TableName.parse(dataset.name), place, "", place, dataset)
        given |= {option: {**named, **given.get(option, {})} for option, named in dataset.expectations.items()}
        return replace(_stream_table(project, dataset.name, given, place, place), dataset=dataset)


def _source(project: Project, name: str, item: Item) -> Declared:
    options = {key: option.plain() for key, option in item.options(f"The source {name}", _SOURCE_OPTIONS).items()}
    with item.place.blamed():
        return _of_options(project, TableName.parse(name), item.place, options)


def _of_options(project: Project, name: TableName, place: Place, options: dict[str, Any]) -> Declared:
    source = source_of(options)
    if isinstance(source, DeltaSource):
        source = source.model_copy(update={"location": project.location(source.location)})
    elif isinstance(source, PolledSource) and source.path:
        source = source.model_copy(update={"path": project.location(source.path)})
    return DeclaredSource(name, place, source)


def _of_files(project: Project) -> Iterator[Declared]:
    for file in _files(project.tables, ".sql"):
        for statement in statements(project.with_variables(read_lines(file))):
            for text, place in _split_at_create(statement.text, Place(file, statement.line)):
                if each := _statement(project, text, place):
                    yield each


def _files(root: Path, suffix: str) -> Iterator[Path]:
    """An editor's or an archiver's hidden files are passed over. A folder that cannot be read is not."""

    def refuse(error: OSError) -> None:
        raise Place(Path(error.filename)).error(f"It cannot be read: {error.strerror}.", "Check its permissions.")

    if root.is_file():
        yield from [root] if (root.suffix.lower() == ".py") == (suffix == ".py") else []
        return
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(folder, n) for n in sorted(names) if n.lower().endswith(suffix) and not n.startswith("."))


def _statement(project: Project, text: str, place: Place) -> Declared | None:
    found = list(tokens(text))
    if found[0].text.upper() in _QUERY_WORDS:
        with place.blamed():
            return _stream_table(project, place.file.stem, {"query": text}, place, place)
    try:
        command = parse_command(text)
    except StreamerError as error:
        raise place_of(error, text, place).located(error) from None
    if command is None:
        return _spark_statement(text, found, place)
    with place.blamed():
        if command.verb == "create source":
            options = {key: value for key, value in command.arguments.items() if key != "if_not_exists"}
            return _of_options(project, TableName.parse(command.name), place, options)
        if command.verb in ("create", "replace", "ensure"):
            if "discard_kept" in command.arguments:
                raise invalid_option(
                    "A project's file cannot discard kept rows.", "Run `streamer apply --discard-kept`."
                )
            query = command.arguments["query"]
            start = place.below(text.count("\n", 0, len(text) - len(query)) if text.endswith(query) else 0)
            return _stream_table(project, command.name, command.arguments, place, start)
    raise _not_a_declaration(found, place)


def _split_at_create(text: str, place: Place) -> Iterator[tuple[str, Place]]:
    """Forgive a missing semicolon: a line that starts with CREATE begins the next statement."""
    found = list(tokens(text))
    starts = [
        number
        for number in range(1, len(found) - 1)
        if found[number].text.upper() == "CREATE"
        and found[number + 1].text.upper() in _CREATED
        and "\n" in text[found[number - 1].end : found[number].start]
    ]
    for first, end in pairwise([0, *starts, len(found)]):
        yield text[found[first].start : found[end - 1].end], _at(place, text, found[first])


def _stream_table(project: Project, name: str, given: dict[str, Any], place: Place, start: Place) -> StreamTableFile:
    options = {key: value for key, value in given.items() if key in NAMES}
    options |= {"location": project.location(options["location"])} if options.get("location") else {}
    if "/" in (origin := str(options.get("backfill_from") or "")):
        options["backfill_from"] = project.location(origin)
    arguments = _ARGUMENTS | {key: value for key, value in given.items() if key not in NAMES}
    arguments["schedule"] = schedule.normalised(given.get("schedule"))
    return StreamTableFile(TableName.parse(name), place, arguments, TableOptions().changed(options), start)


def _spark_statement(text: str, found: list[Token], place: Place) -> Declared | None:
    """A view or a table. None for CREATE DATABASE, since the databases that a project needs are made in any case."""
    rest = list(found)

    def take(phrase: str) -> bool:
        words = phrase.split()
        is_next = [token.text.upper() for token in rest[: len(words)]] == words
        del rest[: len(words) * is_next]
        return is_next

    is_creation, *_ = take("CREATE"), take("OR REPLACE"), take("TEMPORARY")
    kind = next(filter(take, ("VIEW", "TABLE", "DATABASE", "SCHEMA")), None) if is_creation else None
    take("IF NOT EXISTS")
    if kind is None or not rest:
        raise _not_a_declaration(found, place)
    parts = [rest.pop(0).text]
    while take(".") and rest:
        parts.append(rest.pop(0).text)
    with place.blamed():
        name = TableName.parse(".".join(parts))
    if kind == "VIEW" and take("AS") and rest:
        return View(name, place, text[rest[0].start :], _at(place, text, rest[0]))
    if kind == "TABLE" and rest and rest[0].text == "(" and (end := _closing(rest)):
        return PlainTable(name, place, text[rest[0].end : end.start], text[rest[0].start :])
    if kind in ("DATABASE", "SCHEMA") and not rest:
        return None
    forms = "CREATE VIEW name AS query, CREATE TABLE name (columns), or CREATE DATABASE name"
    raise place.error(f"A project cannot have this form of CREATE {kind}.", f"Write {forms}.")


def _closing(found: list[Token]) -> Token | None:
    depth = 0
    for token in found:
        depth += {"(": 1, ")": -1}.get(token.text, 0)
        if not depth:
            return token
    return None


def _not_a_declaration(found: list[Token], place: Place) -> StreamerError:
    words = [token.text for token in found[:5] if token.text.upper() not in ("OR", "REPLACE")]
    start = " ".join(words[: 3 if words[:1] and len(words[0]) > 1 and words[0][:2].upper() == "CR" else 1])
    hint = nearest(start, _FORMS, f"Use {', '.join(_FORMS)}. Run other statements with `streamer sql`.")
    return place.error(f"A project cannot have a statement that starts with {start}.", hint)


def _at(place: Place, text: str, token: Token) -> Place:
    return place.below(text.count("\n", 0, token.start))
