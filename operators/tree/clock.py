"""The clock in an operator tree, where `now()` stands for the evaluation time of the frontier being written.

Only operators with no state may read it. Their rule for a move of the clock is in `rules.clock`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from sqlglot import exp

from streamer.operators.expressions import call, replace_parts
from streamer.operators.plan import BEFORE, NOW
from streamer.operators.tree.nodes import Node
from streamer.operators.tree.traversal import expressions_of


def is_now(value: exp.Expr) -> bool:
    return isinstance(value, exp.Anonymous) and value.name == NOW and not value.expressions


def instant(micros: int | None) -> exp.Expr:
    if micros is None:
        raise ValueError("a plan that reads the clock needs its evaluation times")
    return call("timestamp_micros", micros)


def has_clock(*values: exp.Expr) -> bool:
    return any(is_now(part) for value in values for part in value.walk())


def before(value: exp.Expr) -> exp.Expr:
    """The expression as of the previous frontier."""
    return replace_parts(value, lambda part: call(BEFORE) if is_now(part) else None)


def is_timed(node: Node) -> bool:
    return has_clock(*expressions_of(node))


def as_before(node: Node) -> Node:
    """The operator as of the previous frontier, over the same inputs."""
    operator: Any = node
    fields = {field.name: _mapped(getattr(node, field.name), before) for field in dataclasses.fields(operator)}
    return type(node)(**fields)


def _mapped(value: object, rule: Callable[[exp.Expr], exp.Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(part, rule) for part in value)
    return rule(value) if isinstance(value, exp.Expr) else value
