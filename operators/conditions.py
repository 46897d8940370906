"""What can be told about a condition from its shape."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass

from sqlglot import exp

from streamer.operators.expressions import Column, all_of, any_of, columns_of, split
from streamer.operators.types import Kind

_STRICT = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Not)
"""Operators that are NULL if any operand is."""
_COMPARING = (exp.Connector, exp.Not, exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In, exp.Is)
_OPERANDS = (exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Cast, exp.DataType)


@dataclass(frozen=True)
class Equality:
    """A join key: `given = other`, where `given` is over the rows at hand and `other` over the rows to be read."""

    given: exp.Expr
    other: exp.Expr
    null_safe: bool = False


def terms_of(condition: exp.Expr) -> list[exp.Expr]:
    """The terms of an AND. What all arms of an OR share is a term too: it is often the join key."""
    terms = []
    for term in split(condition):
        arms = [split(arm) for arm in split(term, exp.Or)]
        common = [part for part in arms[0] if all(part in arm for arm in arms[1:])] if len(arms) > 1 else []
        rest = any_of(all_of(part for part in arm if part not in common) for arm in arms)
        terms += [*common, rest] if common else [term]
    return terms


def equalities(conditions: Iterable[exp.Expr], given: set[str], other: set[str]) -> list[Equality]:
    """The conditions that equate an expression over one set of columns with one over the other."""
    found = []
    for condition in conditions:
        if isinstance(condition, (exp.EQ, exp.NullSafeEQ)):
            for left, right in ((condition.this, condition.expression), (condition.expression, condition.this)):
                if set() < columns_of(left) <= given and set() < columns_of(right) <= other:
                    found.append(Equality(left, right, isinstance(condition, exp.NullSafeEQ)))
    return found


def same_values(given: Iterable[Column], other: Iterable[Column]) -> list[Equality]:
    """Null-safe equalities between two lists of columns, pair by pair, as GROUP BY compares keys."""
    return [Equality(left.ref, right.ref, null_safe=True) for left, right in zip(given, other, strict=True)]


def is_null_without(padded: Set[str], value: exp.Expr) -> bool:
    """Whether the value is NULL in a row where these columns all are."""
    if isinstance(value, exp.Column):
        return value.name in padded
    return isinstance(value, _STRICT) and any(is_null_without(padded, part) for part in value.iter_expressions())


def can_fail(*trees: exp.Expr) -> bool:
    """Whether some input could make an expression raise. Overflow does not count: it is left to a full recompute."""
    risky = (exp.Div, exp.IntDiv, exp.Mod, exp.Cast, exp.Bracket, exp.Anonymous)
    return any(isinstance(node, risky) and columns_of(node) for tree in trees for node in tree.walk())


def only_compares(condition: exp.Expr, columns: Iterable[Column]) -> bool:
    """Whether a condition cannot fail on any row: it compares columns and constants, and casts no text."""
    is_text = {column.name: column.type.kind is Kind.STRING for column in columns}
    if can_fail(condition) or not all(isinstance(node, (*_COMPARING, *_OPERANDS)) for node in condition.walk()):
        return False
    if not any(is_text[name] for name in columns_of(condition)):
        return True
    constants = condition.find_all(exp.Literal, exp.Boolean, exp.Cast)
    return all(is_text[name] for name in columns_of(condition)) and all(value.is_string for value in constants)
