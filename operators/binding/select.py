"""One SELECT, in the order in which SQL evaluates its clauses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from operators.binding.grouping import aggregate_calls, bind_grouping, grouping_of
from operators.binding.limits import LIMITING, SortTerm, bind_limit, sort_terms
from operators.binding.scalars import bind_scalar, output_name, star_of
from operators.binding.scope import Bound, Context, Scope, allow_only
from operators.binding.tables import bind_from
from operators.binding.windows import bind_windows, inline_named_windows
from operators.errors import Unsupported
from operators.exactness import field
from operators.expressions import cast, columns_of, passed
from operators.expressions import replace as replace_nodes
from operators.tree import Aggregate, Node, Project
from operators.types import INT

_UNDERSTOOD = (
    "expressions",
    "with_",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "qualify",
    "windows",
    "distinct",
    *LIMITING,
)
# These place rows or steer the optimiser, and change no result.
_IGNORED = ("hint", "sort", "cluster", "distribute")


def bind_select(syntax: exp.Select, context: Context) -> Bound:
    allow_only(syntax, *_UNDERSTOOD, *_IGNORED)
    if syntax.args.get("limit") and (syntax.args.get("sort") or syntax.args.get("cluster")):
        raise Unsupported("LIMIT after SORT BY or CLUSTER BY is not maintained incrementally")
    syntax = inline_named_windows(syntax)
    source = bind_from(syntax, context)
    node = source.node
    if where := syntax.args.get("where"):
        node = context.binder.filter(node, bind_scalar(where.this, source.scope))

    outputs = _Outputs(syntax.expressions, source.scope)
    values = [value for _, value in outputs.items]
    grouping = grouping_of(syntax.args.get("group"), values, outputs.bind_source_first)
    having = [outputs.bind_having(clause.this, grouping.keys) for clause in [syntax.args.get("having")] if clause]
    terms = sort_terms(syntax, values, outputs.bind_output_first)

    qualify = [outputs.bind_source_first(clause.this) for clause in [syntax.args.get("qualify")] if clause]

    everything = [*values, *having, *qualify, *(term.value for term in terms)]
    if syntax.args.get("group") or having or any(any(aggregate_calls(value)) for value in everything):
        grouped = bind_grouping(node, grouping, everything, context)
        node = grouped.node
        for condition in having:
            node = context.binder.filter(node, grouped.lift(condition))
        values, qualify, terms = _mapped(grouped.lift, values, qualify, terms)
    node, lift = bind_windows(node, [*values, *qualify, *(term.value for term in terms)], context)
    values, qualify, terms = _mapped(lift, values, qualify, terms)
    for condition in qualify:
        node = context.binder.filter(node, condition)
    return _finish(syntax, node, list(zip((name for name, _ in outputs.items), values, strict=True)), terms, context)


def _mapped(
    lift: Callable[[exp.Expr], exp.Expr],
    values: list[exp.Expr],
    qualify: list[exp.Expr],
    terms: list[SortTerm],
) -> tuple[list[exp.Expr], list[exp.Expr], list[SortTerm]]:
    return (
        [*map(lift, values)],
        [*map(lift, qualify)],
        [replace(term, value=lift(term.value)) for term in terms],
    )


def _finish(
    syntax: exp.Select,
    node: Node,
    values: list[tuple[str, exp.Expr]],
    terms: list[SortTerm],
    context: Context,
) -> Bound:
    """The select list, DISTINCT and LIMIT."""
    extended, columns = context.binder.extend(node, values)
    selected = {value: column for (_, value), column in zip(values, columns, strict=True) if columns_of(value)}

    def reuse(part: exp.Expr) -> exp.Expr | None:
        return selected[part].ref if part in selected else None

    terms = [replace(term, value=replace_nodes(term.value, reuse)) for term in terms]
    if distinct := syntax.args.get("distinct"):
        if distinct.args.get("on"):
            raise Unsupported("DISTINCT ON is not maintained incrementally")
        extended = Aggregate(extended, tuple(columns), ())
    limited = bind_limit(syntax, extended, terms, context)
    return Bound.of(Project(limited, tuple(passed(columns))), [name for name, _ in values])


class _Outputs:
    """The select list, and the clauses in which a name may mean either an output or an input column."""

    def __init__(self, syntax: Sequence[exp.Expr], scope: Scope) -> None:
        self._scope = scope
        self.items: list[tuple[str, exp.Expr]] = []
        for item in syntax:
            if isinstance(item, exp.Aliases):
                raise Unsupported("a select item with several aliases is not maintained incrementally")
            star = star_of(item, scope)
            # An item can use the aliases before it.
            self.items += [(output_name(item), self.bind_source_first(item.unalias()))] if star is None else star

    def bind_source_first(self, syntax: exp.Expr) -> exp.Expr:
        return bind_scalar(syntax, self._scope, lambda parts, _: self._scope.find(parts) or self._output(parts))

    def bind_having(self, syntax: exp.Expr, keys: Sequence[exp.Expr]) -> exp.Expr:
        """An input column wins inside an aggregate call or if it is a key; otherwise an output does."""

        def resolve(parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
            column = self._scope.find(parts)
            if column is not None and (in_aggregate or column in keys):
                return column
            output = self._output(parts)
            if (
                output is not None
                and column is not None
                and output != column
                and columns_of(column) & columns_of(*keys)
            ):
                raise Unsupported(f"{parts[0]} in HAVING names both an output and a column inside a key")
            return output or column

        return bind_scalar(syntax, self._scope, resolve)

    def bind_output_first(self, syntax: exp.Expr) -> exp.Expr:
        def resolve(parts: Sequence[str], in_aggregate: bool) -> exp.Expr | None:
            output = self._output(parts) if len(parts) == 1 else None
            if output is None or (in_aggregate and any(aggregate_calls(output))):
                return self._scope.find(parts) or self._output(parts)
            if in_aggregate and self._scope.find(parts) not in (None, output):
                raise Unsupported(f"{parts[0]} in an aggregate of ORDER BY names both an output and a column")
            return output

        return bind_scalar(syntax, self._scope, resolve)

    def _output(self, parts: Sequence[str]) -> exp.Expr | None:
        matches = {value for name, value in self.items if name.lower() == parts[0].lower()}
        if len(matches) > 1:
            raise Unsupported(f"the planner finds the name {parts[0]} ambiguous")
        value = next(iter(matches), None)
        if value is not None and value.is_int and abs(value.to_py()) < 2**31:
            return cast(value, INT)
        for name in parts[1:]:
            value = value and field(value, name)
        return value
