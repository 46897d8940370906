"""What can be told about a condition from its shape."""

from __future__ import annotations

from collections.abc import Set

from sqlglot import exp

from operators.expressions import all_of, any_of, split

_STRICT = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Not)
"""Operators that are NULL if any operand is."""


def terms_of(condition: exp.Expr) -> list[exp.Expr]:
    """The terms of an AND. What all arms of an OR share is a term too: it is often the join key."""
    terms = []
    for term in split(condition):
        arms = [split(arm) for arm in split(term, exp.Or)]
        common = [part for part in arms[0] if all(part in arm for arm in arms[1:])] if len(arms) > 1 else []
        rest = any_of(all_of(part for part in arm if part not in common) for arm in arms)
        terms += [*common, rest] if common else [term]
    return terms


def is_null_without(padded: Set[str], value: exp.Expr) -> bool:
    """Whether the value is NULL in a row where these columns all are."""
    if isinstance(value, exp.Column):
        return value.name in padded
    return isinstance(value, _STRICT) and any(is_null_without(padded, part) for part in value.iter_expressions())
