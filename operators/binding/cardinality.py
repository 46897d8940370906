"""What is known of a subquery's number of rows, whatever its tables hold."""

from __future__ import annotations

from functools import cache

from sqlglot import exp

from streamer.operators import functions
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import Column, call, cast, passed
from streamer.operators.tree import Aggregate, Constant, Filter, InnerJoin, MarkJoin, Node, Project, TopK, Union, Window
from streamer.operators.tree.traversal import walk

_ZERO = {"approx_count_distinct", "count", "count_if", "regr_count"}
_EMPTY = {"array_agg", "collect_list", "collect_set"}
_NULL = frozenset(
    """
    any any_value approx_percentile avg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every first
    first_value histogram_numeric kurtosis last last_value listagg max max_by mean median min min_by mode percentile
    percentile_approx percentile_cont percentile_disc regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx
    regr_sxy regr_syy skewness some std stddev stddev_pop stddev_samp string_agg sum try_avg try_sum var_pop var_samp
    variance
    """.split()  # noqa: SIM905
)

UNIT = Constant(exp.select("1"), ())
"""One row with no columns: what a SELECT with no FROM reads."""


def value_over_no_rows(column: Column, aggregate: exp.Expr) -> exp.Expr:
    """An aggregate call's column after an outer join, with its empty-input result (0 for COUNT) in place of NULL."""
    name = functions.name_of(aggregate)
    if name in _NULL:
        return column.ref
    if name not in _ZERO | _EMPTY:
        raise Unsupported(f"the planner does not know what {name}() in a correlated subquery makes of no rows")
    return call("coalesce", column, cast(0 if name in _ZERO else call("array"), column.type))


def has_one_row(root: Node) -> bool:
    single: set[Node] = {UNIT}
    for node in walk(root):
        keeps_one = isinstance(node, Project) or (isinstance(node, InnerJoin) and not node.conditions)
        if (keeps_one and single.issuperset(node.inputs)) or (isinstance(node, Aggregate) and not node.keys):
            single.add(node)
    return root in single


def has_at_most_one_row(root: Node) -> bool:
    single: set[Node] = {UNIT}
    for node in walk(root):
        adds_none = isinstance(node, (Aggregate, Filter, InnerJoin, MarkJoin, Project, TopK, Window))
        if (
            (adds_none and single.issuperset([node.left] if isinstance(node, MarkJoin) else node.inputs))
            or (isinstance(node, Aggregate) and not node.keys)
            or (isinstance(node, TopK) and node.limit in (0, 1))
        ):
            single.add(node)
    return root in single


def with_duplicates(root: Node) -> Node:
    """The same set of rows without the DISTINCT at its top, which would cost a stored table."""

    @cache
    def relaxed(node: Node) -> Node:
        if isinstance(node, Aggregate) and node.keys and not node.calls and all(k.type.is_plain for k in node.keys):
            return Project(relaxed(node.input), tuple(passed(node.keys)))
        inputs = tuple(map(relaxed, node.inputs)) if isinstance(node, (Project, Union)) else node.inputs
        return node if inputs == node.inputs else node.with_inputs(inputs)

    return relaxed(root)


def without_limit(node: Node) -> Node:
    """Strip the projections and LIMITs that cannot change whether there are any rows, which is all that EXISTS asks."""
    while isinstance(node, Project) or (isinstance(node, TopK) and node.limit != 0 and not node.offset):
        node = node.input
    return node
