"""Replacing the tables that a query names, while the rest of its text stays as the user wrote it.

This is how a query is pinned to versions, how views are opened, and how helper columns are hidden:

    SELECT shop.orders.id FROM shop.orders  ->  SELECT `orders`.id FROM _st_source_3f2a AS `orders`
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators.dialect import parse, render
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import cast, quoted
from streamer.operators.types import Type

_PLAIN_TABLE = {"this", "db", "catalog", "alias", "joins", "laterals", "pivots"}


@dataclass(frozen=True)
class ViewColumn:
    """A column of a view, and the position of the output of the view's query that it shows."""

    name: str
    position: int
    type: Type


def replace_tables(query: str, replacement: Callable[[tuple[str, ...]], str | None]) -> str:
    """The query with each table for which `replacement` gives a relation's text replaced by that text."""
    tree = parse(query)
    texts = [(table, replacement(tuple(part.name for part in parts))) for table, parts in _named_tables(tree)]
    unaliased = {table.name.lower() for table, text in texts if text is not None and not table.alias}
    databases = {"default", *(table.db.lower() for table in tree.find_all(exp.Table))}
    qualifiers = [found for column in tree.find_all(exp.Column) if (found := _qualifier(column, unaliased, databases))]
    contested = {name for name in {parts[-1].name.lower() for parts in qualifiers} if _is_contested(name, tree, texts)}

    def alias(parts: Sequence[exp.Expr]) -> str:
        """`db.t.c` cannot name a column of a relation's text, so each table gets an alias for it to use."""
        names = [part.name for part in parts]
        return render(quoted(".".join(names[-2:]).lower() if names[-1].lower() in contested else names[-1]))

    edits = [(*_span(parts), alias(parts)) for parts in qualifiers]
    for table, text in texts:
        if text is not None:
            edits.append((*_span(table.parts), text if table.alias else f"{text} AS {alias(table.parts)}"))
    for start, end, text in sorted(set(edits), reverse=True):
        query = query[:start] + text + query[end:]
    return query


def view_relation(body: str, width: int, columns: Sequence[ViewColumn]) -> str:
    """A view, whose body has `width` outputs, as a subquery. It keeps the columns and types that it was made with."""
    outputs = [
        exp.Alias(this=cast(exp.column(f"c{column.position}"), column.type), alias=quoted(column.name))
        for column in columns
    ]
    names = ", ".join(f"c{position}" for position in range(width))
    # The line break ends a comment that the body may end in.
    return f"({render(exp.Select(expressions=outputs))} FROM ({body}\n) AS _st_view({names}))"


def _qualifier(column: exp.Column, tables: Set[str], databases: Set[str]) -> Sequence[exp.Expr] | None:
    """The `db.t` or `catalog.db.t` with which a column starts."""
    names = [part.name.lower() for part in column.parts]
    for position in (1, 2):
        if position < len(names) - 1 and names[position] in tables and names[position - 1] in databases:
            return column.parts[: position + 1]
    return None


def _is_contested(name: str, tree: exp.Expr, texts: Sequence[tuple[exp.Table, str | None]]) -> bool:
    """Whether tables of several databases go by this name. Raises `Unsupported` if aliases cannot tell them apart."""
    tables = [table for table in tree.find_all(exp.Table) if not table.alias and table.name.lower() == name]
    is_alias = any(alias.name.lower() == name for alias in tree.find_all(exp.TableAlias))
    if not is_alias and len({(table.catalog.lower(), table.db.lower()) for table in tables}) == 1:
        return False
    replaced = {id(table) for table, text in texts if text is not None}
    is_short = any(column.parts[0].name.lower() == name for column in tree.find_all(exp.Column) if column.table)
    if is_short or not all(table.db and not table.catalog and id(table) in replaced for table in tables):
        raise Unsupported(f"several tables are called {name}: give each an alias of its own")
    return True


def _named_tables(tree: exp.Expr) -> Iterator[tuple[exp.Table, list[exp.Expr]]]:
    for table in tree.find_all(exp.Table):
        parts = table.parts
        is_plain = all(key in _PLAIN_TABLE for key, value in table.args.items() if value)
        is_written = all(isinstance(part, exp.Identifier) and "start" in part.meta for part in parts)
        if parts and is_plain and is_written and not (len(parts) == 1 and _names_cte(table)):
            yield table, parts


def _names_cte(table: exp.Table) -> bool:
    child: exp.Expr = table
    while (parent := child.parent) is not None:
        visible: list[exp.Expr] = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (child.index or 0) + bool(parent.recursive)]
        elif not isinstance(child, exp.With) and parent.args.get("with_"):
            visible = parent.args["with_"].expressions
        if any(cte.alias.lower() == table.name.lower() for cte in visible):
            return True
        child = parent
    return False


def _span(parts: Sequence[exp.Expr]) -> tuple[int, int]:
    return parts[0].meta["start"], parts[-1].meta["end"] + 1
