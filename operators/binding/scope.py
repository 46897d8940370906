"""What the names in an expression can refer to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, struct_field
from streamer.operators.tree import Node
from streamer.operators.types import Kind, Type


@dataclass(frozen=True)
class Entry:
    """A column under the name that the query knows it by.

    A hidden one, such as either side's copy of a USING column, answers only to its qualified name.
    """

    name: str
    column: Column
    table: str | None = None
    is_hidden: bool = False

    def is_called(self, name: str) -> bool:
        return self.name.lower() == name.lower()

    def is_of(self, table: str) -> bool:
        return self.table is not None and self.table.lower() == table.lower()


@dataclass(frozen=True)
class Scope:
    """The columns that a clause can refer to, in the order in which `*` lists them."""

    entries: tuple[Entry, ...] = ()

    @property
    def visible(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.is_hidden]

    def find(self, parts: Sequence[str]) -> exp.Expr | None:
        """What a dotted name means: `table.column` first, then `column`, each followed by struct fields."""
        found = self._entry(parts)
        if found is None:
            return None
        value: exp.Expr = found[0].column.ref
        for name in found[1]:
            value = struct_field(value, name)
        return value

    def star(self, qualifier: Sequence[str]) -> list[tuple[str, exp.Expr]]:
        """The names and values that `*`, `table.*` or `struct.*` stands for."""
        if not qualifier:
            return [(entry.name, entry.column.ref) for entry in self.visible]
        if len(qualifier) == 1 and (of_table := [entry for entry in self.entries if entry.is_of(qualifier[0])]):
            if any(entry.is_hidden for entry in of_table):
                # Spark lists a table's USING columns first.
                of_table.sort(key=lambda entry: not entry.is_hidden)
            return [(entry.name, entry.column.ref) for entry in of_table]
        found, value = self._entry(qualifier), self.find(qualifier)
        type = _field_type(found[0].column.type, found[1]) if found else None
        if value is None or type is None or type.kind is not Kind.STRUCT:
            raise Unsupported(f"the planner cannot expand {'.'.join(qualifier)}.*")
        return [(name, struct_field(value, name)) for name, _ in type.parts]

    def _entry(self, parts: Sequence[str]) -> tuple[Entry, Sequence[str]] | None:
        qualified = [e for e in self.entries if len(parts) > 1 and e.is_of(parts[0]) and e.is_called(parts[1])]
        matches = qualified or [entry for entry in self.visible if entry.is_called(parts[0])]
        if len({entry.column for entry in matches}) > 1:
            raise Unsupported(f"the planner finds the name {'.'.join(parts)} ambiguous")
        return (matches[0], parts[2 if qualified else 1 :]) if matches else None


def _field_type(type: Type | None, path: Sequence[str]) -> Type | None:
    for name in path:
        type = next((part for key, part in type.parts if key.lower() == name.lower()), None) if type else None
    return type


@dataclass(frozen=True)
class Bound:
    """A relation, and the names of its columns."""

    node: Node
    scope: Scope

    @classmethod
    def of(cls, node: Node, names: Iterable[str]) -> Bound:
        """A node whose leading columns have these names."""
        entries = (Entry(name, column) for name, column in zip(names, node.columns, strict=False))
        return cls(node, Scope(tuple(entries)))

    def aliased(self, alias: exp.Expr | None) -> Bound:
        """The relation under `AS t` or `AS t(a, b)`."""
        entries = self.scope.visible
        names = [name.name for name in alias.args.get("columns") or []] if alias else []
        table = (alias.name or None) if alias else None
        renamed = zip(names or [entry.name for entry in entries], entries, strict=True)
        return replace(self, scope=Scope(tuple(Entry(name, entry.column, table) for name, entry in renamed)))


def allow_only(node: exp.Expr, *understood: str) -> None:
    """Refuse a syntax node that has any clause but the `understood` ones, so that none is silently ignored."""
    for key, value in node.args.items():
        if value and key not in understood:
            clause = _CLAUSES.get(key, key.strip("_").replace("_", " ").upper())
            raise Unsupported(f"{clause} is not maintained incrementally")


_CLAUSES = {"laterals": "LATERAL VIEW", "pivots": "PIVOT or UNPIVOT", "sample": "TABLESAMPLE"}
