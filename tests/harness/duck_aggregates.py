"""Where DuckDB's aggregates and GROUP BY mean something else than Spark's, and sqlglot does not make up for it."""

from functools import cache

import sqlglot
from sqlglot import exp

_SPECIAL = "CASE WHEN {0} IS NULL THEN NULL WHEN bool_or({1}) THEN 'NaN'::DOUBLE ELSE {0} END"
_X, _Y = (f"CASE WHEN NOT isfinite({v}::DOUBLE) THEN 0 ELSE {v}::DOUBLE END" for v in ("$1", "$2"))


def _of_one(name):
    """DuckDB raises an error where Spark gives NaN."""
    return _SPECIAL.format(f"{name}({_X})", "NOT isfinite($1::DOUBLE)")


def _of_two(name):
    return _SPECIAL.format(f"{name}({_X}, {_Y})", "NOT isfinite($1::DOUBLE + $2::DOUBLE)")


_MEANINGS = {
    ("count_if", 1): "count(CASE WHEN $1 THEN 1 END)",
    ("count", 2): "count(CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN 1 END)",
    ("regr_count", 2): "count(CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN 1 END)",
    ("regr_slope", 2): "CASE WHEN regr_sxx($1, $2) <> 0 THEN regr_slope($1, $2) END",
    ("every", 1): "bool_and($1)",
    ("some", 1): "bool_or($1)",
    ("any", 1): "bool_or($1)",
    ("std", 1): _of_one("stddev_samp"),
    ("variance_pop", 1): _of_one("var_pop"),
    **{(name, 1): _of_one(name) for name in ("variance", "stddev", "stddev_samp", "stddev_pop")},
    **{(name, 2): _of_two(name) for name in ("covar_pop", "covar_samp")},
}


@cache
def _template(text):
    return sqlglot.parse_one(text, read="duckdb")


def as_spark_means(tree):
    """Rewrite, in place, a tree that sqlglot's Spark dialect would give. Its root stays."""
    for node in reversed(list(tree.find_all(exp.Func, exp.Any, exp.Group))):
        if isinstance(node, exp.Group):
            _grouping_sets(node)
        else:
            _call(node)
    return tree


def _call(node):
    if isinstance(node, exp.Any) and (isinstance(node.this, exp.Query) or isinstance(node.parent, exp.Predicate)):
        return
    name = node.name if isinstance(node, exp.Anonymous) else "any" if isinstance(node, exp.Any) else node.sql_name()
    arguments = list(node.iter_expressions())
    meaning = _MEANINGS.get((name.lower(), len(arguments)))
    if meaning is None or isinstance(arguments[0], exp.Distinct):
        return
    wrappers = [node]
    while isinstance(wrappers[-1].parent, (exp.Filter, exp.Window)) and wrappers[-1].arg_key == "this":
        wrappers.append(wrappers[-1].parent)
    result = exp.Paren(this=_template(meaning).copy())
    for found in list(result.find_all(exp.AggFunc)):
        for wrapper in wrappers[1:]:
            outer = found.replace(wrapper.copy())
            outer.set("this", found)
            found = outer
    for parameter in list(result.find_all(exp.Placeholder)):
        parameter.replace(exp.Paren(this=arguments[int(parameter.name) - 1].copy()))
    wrappers[-1].replace(result)


def _grouping_sets(group):
    for key, kind in (("rollup", exp.Rollup), ("cube", exp.Cube)):
        if group.args.get(key):
            group.set(key, None)
            group.set("expressions", [kind(expressions=group.expressions)])
    if suffix := group.args.get("grouping_sets"):
        group.set("grouping_sets", None)
        group.set("expressions", suffix)
    if not group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return
    select = group.parent
    for node in [node for node in select.find_all(exp.Grouping, exp.GroupingId) if node.parent_select is select]:
        type = "TINYINT" if isinstance(node, exp.Grouping) else "BIGINT"
        node.replace(exp.cast(exp.Grouping(expressions=node.expressions), type))
    # On Spark, the empty set has no row for an empty input, unless it is the only set.
    if group.sql() != "GROUP BY GROUPING SETS (())":
        select.having("COUNT(*) > 0", copy=False)
