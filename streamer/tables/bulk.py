"""Making several stream tables, all or none.

Each carries the same `bulk` mark in the catalog until the last is ready. If the process dies first, the next writer
drops the tables that still carry one.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from streamer.catalog.records import Draft
from streamer.errors import DefinitionError, StreamerError, invalid_option
from streamer.models.definitions.names import DEFAULT_NAMESPACE, TableName
from streamer.models.definitions.options import TableOptions
from streamer.spark import jvm
from streamer.spark.workspace import Workspace
from streamer.tables.lifecycle import Lifecycle

_DEFAULTS = {"schedule": "calculated", "refresh_mode": "AUTO", "dialect": "spark"}
_FLAGS = {"initialize": True, "enable_change_feed": False}


def create(workspace: Workspace, lifecycle: Lifecycle, given: Sequence[Mapping[str, Any]]) -> list[str]:
    """Make a table from each mapping of the arguments of `create_stream_table`, and give their names."""
    namespace = jvm.current_namespace(workspace.spark)
    hint = 'Give a list such as [{"name": "totals", "query": "SELECT ..."}].'
    if not isinstance(given, (list, tuple)) or not given:
        raise DefinitionError("INVALID_DEFINITIONS", "The definitions are not a list of at least one.", hint)
    drafts: dict[TableName, Draft] = {}
    for number, each in enumerate(given, 1):
        if not (isinstance(each, Mapping) and each.get("name") and each.get("query")):
            raise DefinitionError("INVALID_DEFINITIONS", f"Definition {number} lacks a name or a query.", hint)
        fields: dict[str, Any] = {**_DEFAULTS, **_FLAGS, **each}
        name = TableName.parse(fields["name"], namespace)
        if name in drafts:
            raise DefinitionError("NAME_TAKEN", f"Two definitions are named {name}.", "Give each its own name.")
        if wrong := [flag for flag in _FLAGS if not isinstance(fields[flag], bool)]:
            raise invalid_option(f"In {name}: {wrong[0]} is not a boolean.", "Use true or false.")
        rest = {key: value for key, value in fields.items() if key not in (*_DEFAULTS, *_FLAGS, "name", "query")}
        try:
            options = TableOptions().changed(rest)
            made = lifecycle.definer.define(
                fields["query"], fields["schedule"], fields["refresh_mode"], str(fields["dialect"]), options
            )
        except StreamerError as error:
            raise _blaming(name, error) from error
        drafts[name] = Draft(name=str(name), definition=made, **{flag: fields[flag] for flag in _FLAGS})
    create_all(workspace, lifecycle, list(drafts.values()))
    return [draft.name for draft in drafts.values()]


def create_all(workspace: Workspace, lifecycle: Lifecycle, drafts: Sequence[Draft]) -> None:
    """The drafts may come in any order: one that reads a table still to be made is tried again after the rest."""
    bulk = uuid.uuid4().hex
    with workspace.working():
        lifecycle.clear_leftovers()
        try:
            left = list(drafts)
            while left:
                errors = [_create(lifecycle, draft, bulk) for draft in left]
                if all(errors):
                    raise next(filter(None, errors))
                left = [draft for draft, error in zip(left, errors, strict=True) if error]
            for draft in (draft for draft in drafts if draft.seed):
                lifecycle.redefine(_name(draft), draft.definition, enable_change_feed=draft.enable_change_feed)
            uids = [table.uid for table in workspace.catalog.tables() if table.bulk == bulk]
            workspace.catalog.update(uids, bulk=None)
        except BaseException:
            lifecycle.clear_leftovers()
            raise


def _create(lifecycle: Lifecycle, draft: Draft, bulk: str) -> StreamerError | None:
    """Make one table. An error for a missing source is returned, not raised, as another draft may be that source."""
    seeded = {"query": draft.seed, "dialect": "spark"} if draft.seed else {}
    how = {"initialize": draft.initialize, "enable_change_feed": draft.enable_change_feed}
    try:
        lifecycle.create(_name(draft), draft.definition.model_copy(update=seeded), bulk=bulk, **how)
    except StreamerError as error:
        if error.code != "TABLE_OR_VIEW_NOT_FOUND":
            raise _blaming(_name(draft), error) from error
        return _blaming(_name(draft), error)
    return None


def _name(draft: Draft) -> TableName:
    return TableName.parse(draft.name, DEFAULT_NAMESPACE)


def _blaming(name: TableName, error: StreamerError) -> StreamerError:
    return error.reworded(f"In {name}: {error.message} None of the tables was made.")
