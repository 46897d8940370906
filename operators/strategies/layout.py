"""The columns of a stored table: the outputs that readers see, then the helpers that maintenance needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot import exp

from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, Item
from streamer.operators.plan import PLACE, TARGET
from streamer.operators.planner.relation import Relation
from streamer.operators.storage import stored_type
from streamer.operators.tree import Project

HELPER_PREFIX = "_st_"
PLACE_FIELDS = tuple((column, column.name) for column in PLACE)


class Layout:
    """Maps a stage's outputs, and the helper columns that it needs, to the fields of its stored table.

    `kept` are columns of the output's input that must be read back. One that is also an output is stored only once.
    `names` are the outputs' names, followed by any that an existing table already has for its helpers.
    """

    def __init__(self, output: Project, names: Sequence[str], kept: Iterable[Column] = ()) -> None:
        self.visible = output.columns
        self.items: list[Item] = list(output.items)
        self.fields = list(zip(output.columns, names[: len(output.columns)], strict=True))
        self._carriers = {value.name: column for column, value in output.items if isinstance(value, exp.Column)}
        for column in kept:
            if column.name not in self._carriers:
                self._carriers[column.name] = column
                self.items.append((column, column.ref))
                helper_name = HELPER_PREFIX + column.name.removeprefix(HELPER_PREFIX)
                self.fields.append((column, names[len(self.fields)] if len(names) > len(self.fields) else helper_name))
        for column in self.columns:
            if not stored_type(column.type).is_storable:
                raise Unsupported(f"its state would need a column of type {column.type.sql}, which Delta cannot store")

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column, _ in self.fields)

    def carrier(self, kept: Column) -> Column:
        """The stored column that holds a kept one."""
        return self._carriers[kept.name]

    def holds(self, column: Column) -> bool:
        """Whether some stored column is a plain copy of it."""
        return column.name in self._carriers

    def stored(self) -> Relation:
        return Relation.table(TARGET, self.fields)

    def recovered(self, kept: Iterable[Column]) -> Relation:
        """The stored rows, as the kept columns that they were made from."""
        return self.stored().project((column, self.carrier(column).ref) for column in kept)
