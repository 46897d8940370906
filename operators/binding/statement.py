"""The entry point: binds a whole statement."""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.binding.binder import Binder
from streamer.operators.binding.context import Context
from streamer.operators.binding.membership import check_memberships
from streamer.operators.binding.queries import bind_query
from streamer.operators.binding.subqueries import Subqueries
from streamer.operators.environment import Environment
from streamer.operators.tree import Project


def bind(syntax: exp.Expr, environment: Environment) -> Project:
    """The tree of a whole query. Its root has one column for each output, in order."""
    binder = Binder(environment)
    context = Context(binder, Subqueries(binder), bind_query)
    bound = context.query(syntax)
    check_memberships(bound.node, context.subqueries.memberships)
    return binder.project(bound.node, [(entry.name, entry.column.ref) for entry in bound.scope.visible])
