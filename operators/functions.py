"""Spark's built-in functions that are more than a function of one row's values."""

from __future__ import annotations

from collections.abc import Set

from sqlglot import exp


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


FIRST_OR_LAST = _names("first first_value last last_value")

# Listed one by one: a user's scalar function may end in `_agg` too.
_SKETCHES = _names("""
    approx_top_k approx_top_k_accumulate approx_top_k_combine hll_sketch_agg hll_union_agg kll_merge_agg_bigint
    kll_merge_agg_double kll_merge_agg_float kll_sketch_agg_bigint kll_sketch_agg_double kll_sketch_agg_float
    theta_intersection_agg theta_sketch_agg theta_union_agg tuple_intersection_agg_double
    tuple_intersection_agg_integer tuple_sketch_agg_double tuple_sketch_agg_integer tuple_union_agg_double
    tuple_union_agg_integer
""")

ORDER_DEPENDENT = (FIRST_OR_LAST | _SKETCHES) | _names("""
    any_value approx_percentile array_agg collect_list collect_set histogram_numeric listagg max_by min_by mode
    percentile_approx string_agg
""")
"""Aggregates that may give another answer when the same rows come in another order."""

AGGREGATES = ORDER_DEPENDENT | _names("""
    any approx_count_distinct avg bit_and bit_or bit_xor bitmap_and_agg bitmap_construct_agg bitmap_or_agg
    bool_and bool_or corr count count_if count_min_sketch covar_pop covar_samp every kurtosis max mean median min
    percentile percentile_cont percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope
    regr_sxx regr_sxy regr_syy schema_of_variant_agg skewness some std stddev stddev_pop stddev_samp sum try_avg
    try_sum var_pop var_samp variance
""")

GENERATORS = _names("""
    explode explode_outer inline inline_outer json_tuple posexplode posexplode_outer stack variant_explode
    variant_explode_outer
""")

WITH_UNIT = _names("date_add date_diff dateadd datediff timediff timestampadd timestampdiff")
"""Functions whose first argument, when they have three, is a keyword such as HOUR and not a column."""

_USER_DEFINED = "is_user_aggregate"


def name_of(node: exp.Expr) -> str:
    """The lower-case name of a call, seen through FILTER, WITHIN GROUP and IGNORE NULLS; else empty."""
    node = _bare(node)
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def is_aggregate(node: exp.Expr) -> bool:
    return name_of(node) in AGGREGATES or is_user_aggregate(node)


def is_user_aggregate(node: exp.Expr) -> bool:
    node = _bare(node)
    return isinstance(node, exp.Anonymous) and isinstance(node.this, exp.Identifier) and _USER_DEFINED in node.this.meta


def mark_aggregates(syntax: exp.Expr, names: Set[str]) -> exp.Expr:
    """A copy of a parsed query in which the calls of these user-defined functions count as aggregates.

    The mark is on the call's name, which stays with it however its arguments are rewritten.
    """
    wanted = {name.lower() for name in names}
    syntax = syntax.copy()
    for node in syntax.find_all(exp.Anonymous):
        if node.name.lower() in wanted:
            node.set("this", exp.to_identifier(node.name.lower()))
            node.this.meta[_USER_DEFINED] = True
    return syntax


def depends_on_order(node: exp.Expr) -> bool:
    """Whether an aggregate call may give another answer when the same rows come in another order."""
    if name_of(node) not in ORDER_DEPENDENT:
        return False
    within = node.this if isinstance(node, exp.Filter) else node
    if not isinstance(within, exp.WithinGroup):
        return True
    arguments = within.this.expressions
    if arguments and isinstance(arguments[0], exp.Distinct):
        arguments = arguments[0].expressions
    # Rows that tie in an order which includes the value itself have the same value.
    return bool(arguments) and arguments[0] not in [term.this for term in within.expression.expressions]


def filtered(node: exp.Expr, condition: exp.Expr) -> exp.Expr:
    """An aggregate call over only those of its rows that meet a condition."""
    if isinstance(node, (exp.IgnoreNulls, exp.RespectNulls)):
        return type(node)(this=filtered(node.this, condition))
    if isinstance(node, exp.Filter):
        node, condition = node.this, exp.And(this=condition, expression=node.expression.this)
    return exp.Filter(this=node, expression=exp.Where(this=condition))


def _bare(node: exp.Expr) -> exp.Expr:
    while isinstance(node, (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)):
        node = node.this
    return node
