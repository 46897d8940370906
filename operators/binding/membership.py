"""Refuses the uses of an IN subquery whose result depends on Spark's optimiser.

Spark gives IN two values, not three. It is true if a row matches, and NOT IN is true if no row can, whatever
its NULLs stand for. In a condition that is SQL's rule; as a value, it is FALSE where SQL has NULL. So when such
a value is negated later, the result depends on whether the optimiser brings the NOT and the IN together:

    SELECT * FROM (SELECT x IN (SELECT y FROM u) AS found FROM t) WHERE NOT found
"""

from __future__ import annotations

from collections.abc import Mapping

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.errors import Unsupported
from streamer.operators.tree import Node, Project
from streamer.operators.tree.traversal import expressions_of, walk


def check_memberships(root: Node, marks: Mapping[str, bool]) -> None:
    """Refuse a tree that negates or compares the result of an IN subquery after it is computed.

    `marks` has the column of each IN, with whether it was bound directly under NOT.
    """
    values = dict(marks)
    for node in walk(root) if marks else []:
        if isinstance(node, Project):
            for column, value in node.items:
                if isinstance(value, exp.Column):
                    values.update({column.name: values[value.name]} if value.name in values else {})
                elif _carries(value, False, values):
                    values[column.name] = False
        else:
            for value in expressions_of(node):
                _carries(value, False, values)


def _carries(value: exp.Expr, is_negated: bool, known: Mapping[str, bool]) -> bool:
    """Whether an IN's result can become this expression's value. Raises if it is negated or compared on the way."""
    if isinstance(value, exp.Column):
        if known.get(value.name, is_negated) != is_negated:
            raise _undecided()
        return value.name in known
    if isinstance(value, exp.Not):
        return _carries(value.this, not is_negated, known)
    parts = list(value.iter_expressions())
    is_compared = isinstance(value, (exp.EQ, exp.NEQ, exp.In))
    if isinstance(value, exp.If) or functions.name_of(value) == "if":
        _carries(parts.pop(0), False, known)
    elif isinstance(value, exp.Case) and value.this and _carries(value.this, False, known):
        raise _undecided()
    elif not isinstance(value, (exp.And, exp.Or, exp.Case, exp.Cast)):
        if sum(_carries(part, False, known) for part in parts) and is_compared:
            raise _undecided()
        return False
    return sum(_carries(part, is_negated, known) for part in parts) > 0


def _undecided() -> Unsupported:
    return Unsupported("the value of an IN subquery is negated or compared, and Spark's result for NULLs then varies")
