"""What each name means at one place in a query.

Every column is written with the alias of its table, and no alias is used twice in a statement, so neither
Spark's rules for finding a name nor its blindness to case can change which column is meant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.expressions import quoted
from streamer.operators.lowering.postgres.parser import name_of
from streamer.operators.lowering.postgres.values import LITERAL, NULL, Value
from streamer.operators.lowering.reading import FieldsOf
from streamer.operators.types import STRING, Kind


@dataclass(frozen=True)
class Named:
    """A column under the name that the query knows it by.

    One that `is_stored` matches in any letter case, as in Delta. `is_whole` marks the only column of a function in
    FROM, which the function's alias also refers to.
    """

    name: str
    value: Value
    is_stored: bool = False
    is_whole: bool = False


@dataclass(frozen=True)
class Rows:
    """A translated query. Each item of its select list has an alias that no other has."""

    tree: exp.Query
    outputs: Sequence[Named]
    is_sorted: bool = False

    def seen_as(self, alias: str) -> list[Named]:
        """The outputs, as columns of a table with this alias."""
        return [
            Named(
                output.name,
                Value(column(alias, item.alias), STRING if output.value.type in (LITERAL, NULL) else output.value.type),
                output.is_stored,
            )
            for item, output in zip(self.tree.selects, self.outputs, strict=True)
        ]


@dataclass(frozen=True)
class Statement:
    """What all scopes of one statement share: table lookup, the two recursive readers, and the aliases in use."""

    fields_of: FieldsOf
    read_value: Callable[[exp.Expr, Scope], Value]
    read_query: Callable[[exp.Expr, Scope], Rows]
    aliases: set[str] = field(default_factory=set)

    def alias(self, wanted: str) -> str:
        return _unused(wanted, self.aliases)


@dataclass(frozen=True)
class Scope:
    """The tables, columns, CTEs and windows that are visible at one place in a query.

    `known` has the expressions that FROM already computes: the set-returning calls of the select list.
    """

    statement: Statement
    outer: Scope | None = None
    ctes: Mapping[str, Rows] = field(default_factory=dict)
    tables: Mapping[str, Sequence[Named]] = field(default_factory=dict)
    columns: Sequence[Named] = ()
    windows: Mapping[str, exp.Expr] = field(default_factory=dict)
    known: Mapping[exp.Expr, Value] = field(default_factory=dict)
    reads_sorted_rows: bool = False

    def value(self, syntax: exp.Expr) -> Value:
        return self.statement.read_value(syntax, self)

    def query(self, syntax: exp.Expr) -> Rows:
        """A query that can see this scope's columns."""
        return self.statement.read_query(syntax, Scope(self.statement, self, self.ctes))

    def beside(self, other: Scope) -> Scope:
        return replace(
            self,
            tables={**self.tables, **other.tables},
            columns=[*self.columns, *other.columns],
            reads_sorted_rows=self.reads_sorted_rows or other.reads_sorted_rows,
        )

    def table(self, name: str) -> Sequence[Named] | None:
        return self.tables.get(name) or (self.outer.table(name) if self.outer else None)

    def column(self, name: str) -> Named | None:
        return find(self.columns, name) or (self.outer.column(name) if self.outer else None)

    def resolve(self, syntax: exp.Expr) -> Named:
        """The column that a name means, with or without its table."""
        name, table = name_of(syntax.this), syntax.args.get("table")
        found = find(self.table(name_of(table)) or [], name) if table else self.column(name)
        if found is None and not table and (row := self.table(name)):
            if len(row) > 1 or not row[0].is_whole:
                raise Untranslatable(f"the whole row {name} as a value has no faithful translation")
            found = Named(name, row[0].value)
        if found is None:
            raise Untranslatable(f"the column {syntax.sql('postgres')} does not exist")
        return replace(found, value=Value(found.value.tree.copy(), found.value.type), is_whole=False)


def find(columns: Sequence[Named], name: str) -> Named | None:
    found = [c for c in columns if c.name == name or (c.is_stored and c.name.lower() == name.lower())]
    if len({column.value.tree for column in found}) > 1:
        raise Untranslatable(f"the column {name} is ambiguous")
    return found[0] if found else None


def column(alias: str, name: str) -> exp.Column:
    return exp.Column(this=quoted(name), table=quoted(alias))


def field_of(value: Value, name: str) -> Value:
    for field_name, type in value.type.parts if value.type.kind is Kind.STRUCT else ():
        if field_name.lower() == name.lower():
            return Value(exp.Dot(this=value.tree.copy(), expression=quoted(field_name)), type)
    raise Untranslatable(f"there is no field {name}")


def select_list(outputs: Iterable[Named]) -> list[exp.Expr]:
    taken: set[str] = set()
    return [exp.Alias(this=output.value.tree.copy(), alias=quoted(_unused(output.name, taken))) for output in outputs]


def _unused(wanted: str, taken: set[str]) -> str:
    name, count = wanted, 1
    while name.lower() in taken:
        count += 1
        name = f"{wanted}_{count}"
    taken.add(name.lower())
    return name
