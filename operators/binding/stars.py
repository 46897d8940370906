"""`*`, `table.*`, `struct.*` and `* EXCEPT`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlglot import exp

from streamer.operators.binding.scope import Scope
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import call, quoted, struct_field
from streamer.operators.types import Kind, Type

Named = tuple[str, exp.Expr]


def star_of(syntax: exp.Expr, scope: Scope) -> list[Named] | None:
    """The names and values of a star, or None if this is not one."""
    star = syntax.this if isinstance(syntax, exp.Column) else syntax
    if not isinstance(star, exp.Star):
        return None
    if any(value for key, value in star.args.items() if key != "except_"):
        raise Unsupported("this form of * is not maintained incrementally")
    qualifier = [part.name for part in syntax.parts[:-1]] if isinstance(syntax, exp.Column) else []
    excepted = []
    for column in star.args.get("except_") or []:
        parts = [part.name for part in column.parts]
        value = scope.find([*qualifier, *parts]) or scope.find(parts)
        if value is None:
            raise Unsupported(f"the planner cannot resolve the name {'.'.join(parts)}")
        excepted.append(_path(value))
    return _without(scope.star(qualifier), excepted, {entry.column.name: entry.column.type for entry in scope.entries})


def struct_of(fields: Iterable[Named]) -> exp.Expr:
    return call("struct", *(exp.Alias(this=value, alias=quoted(name)) for name, value in fields))


def _without(values: Sequence[Named], excepted: Sequence[list[str]], types: dict[str, Type]) -> list[Named]:
    """A struct that loses a field is built again from the others."""
    kept = []
    for name, value in values:
        path = _path(value)
        if path in excepted:
            continue
        if any(other[: len(path)] == path for other in excepted):
            type = types[path[0]]
            for step in path[1:]:
                type = next(part for key, part in type.parts if key.lower() == step)
            if type.kind is not Kind.STRUCT:
                raise Unsupported(f"the planner cannot leave a field out of {name}")
            value = struct_of(_without([(key, struct_field(value, key)) for key, _ in type.parts], excepted, types))
        kept.append((name, value))
    return kept


def _path(value: exp.Expr) -> list[str]:
    """A column's name, and the fields that lead from it to this value."""
    return [*_path(value.this), value.name.lower()] if isinstance(value, exp.Dot) else [value.name]
