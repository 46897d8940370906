"""Giving a stream table another name. Its folder, its Delta id and its rows stay, and its readers follow."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from streamer.catalog.locks import Claims
from streamer.catalog.records import StreamTable
from streamer.errors import DefinitionError
from streamer.models.definitions.names import TableName
from streamer.operators.errors import Unsupported
from streamer.operators.text.tables import replace_tables
from streamer.queries.compilation import compile_definition
from streamer.spark import failures
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


def rename(workspace: Workspace, old: TableName, new: TableName) -> None:
    """The new name is added before the old one goes, so if the process dies, every reader still finds the table."""
    catalog, registry = workspace.catalog, workspace.registry
    with workspace.working(), Claims(catalog.locks) as claims:
        table = catalog.table(str(old))
        location, children = workspace.home.resolved(table.location), catalog.world().graph.children(table.uid)
        if old == new:
            return
        claims.take([table.uid, *(child.uid for child in children)], wait=True)
        if not registry.is_named(new, location):
            registry.check_free(new)
            registry.register(new, location)
        try:
            catalog.rename(table.uid, str(new), {c.uid: _following(workspace, c, old, new) for c in children})
        except BaseException:
            registry.unregister(new, location)
            raise
        registry.unregister(old, location)


def _following(workspace: Workspace, child: StreamTable, old: TableName, new: TableName) -> dict[str, Any]:
    """A reader's definition and binding, rewritten to use the new name."""
    definition = child.definition

    def replacement(parts: tuple[str, ...]) -> str | None:
        return new.sql if TableName.of(parts, definition.namespace) == old else None

    with suppress(Unsupported, RecursionError):
        if definition.dialect == "spark":
            definition = definition.model_copy(update={"query": replace_tables(definition.query, replacement)})
    with failures.translating():
        query = compile_definition(workspace, Heads(workspace), definition)
    if any(source.title == str(old) for source in query.binding.dependencies) or (
        f"{old.database}.{old.table}" in query.resolution.signatures
    ):
        message = f"A new name would break {child.name}, which reads {old} through a view or in another dialect."
        raise DefinitionError("BREAKS_DEPENDENT", message, f"Change or drop {child.name} first.")
    return {"definition": definition, "binding": query.binding}
