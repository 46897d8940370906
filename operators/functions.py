"""Spark's built-in functions that are more than a function of one row's values."""

from __future__ import annotations

from sqlglot import exp


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ORDER_DEPENDENT = _names("""
    any_value approx_percentile approx_top_k array_agg collect_list collect_set first first_value
    histogram_numeric last last_value listagg max_by min_by mode percentile_approx string_agg
""")
"""Aggregates that may give another answer when the same rows come in another order."""

AGGREGATES = ORDER_DEPENDENT | _names("""
    any approx_count_distinct avg bit_and bit_or bit_xor bitmap_and_agg bitmap_construct_agg bitmap_or_agg
    bool_and bool_or corr count count_if count_min_sketch covar_pop covar_samp every hll_sketch_agg
    hll_union_agg kurtosis max mean median min percentile percentile_cont percentile_disc regr_avgx regr_avgy
    regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy schema_of_variant_agg skewness
    some std stddev stddev_pop stddev_samp sum try_avg try_sum var_pop var_samp variance
""")

GENERATORS = _names("""
    explode explode_outer inline inline_outer json_tuple posexplode posexplode_outer stack variant_explode
    variant_explode_outer
""")

CLOCKS = _names("curdate current_date current_time current_timestamp localtimestamp now")

WITH_UNIT = _names("date_add date_diff dateadd datediff timediff timestampadd timestampdiff")
"""With three arguments, the first of these is a keyword such as HOUR, and no column."""


def name_of(node: exp.Expr) -> str:
    """The lower-case name of a call, seen through FILTER, WITHIN GROUP and IGNORE NULLS; else empty."""
    while isinstance(node, (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)):
        node = node.this
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def is_aggregate(node: exp.Expr) -> bool:
    return name_of(node) in AGGREGATES
