"""Set operations, grouping sets, pivots, and the aggregates beyond COUNT and SUM."""

from tests.generator.grammar import form

SPREADS = ("VAR_POP", "VAR_SAMP", "VARIANCE", "STDDEV", "STDDEV_POP", "STD", "SUM", "AVG", "MIN", "MAX")
JOINT = ("COVAR_POP", "COVAR_SAMP", "REGR_SLOPE", "REGR_INTERCEPT", "REGR_R2", "REGR_SXX", "REGR_SYY", "REGR_SXY")


def whole(value):
    """A fraction as a BIGINT. The offset keeps an exact result away from where rounding errors would tip it."""
    return f"CAST(FLOOR(CAST({value} AS DOUBLE) * 7.3 + 0.001234) AS BIGINT)"


def fraction(g, r):
    x = g.number(r)
    return g.pick(
        x, f"CAST({x} AS DOUBLE) / 4", f"CAST({x} AS DOUBLE) * 0.5 + 1000", f"CAST({x} AS DECIMAL(12,2)) * 1.5"
    )


def aggregate(g, r):
    x, y = g.number(r), g.number(r)
    kept = f" FILTER (WHERE {g.condition(r)})" if g.chance(0.2) else ""
    options = [
        lambda: whole(f"{g.pick(*SPREADS)}({fraction(g, r)}){kept}"),
        lambda: whole(f"{g.pick(*JOINT, 'REGR_AVGX', 'REGR_AVGY')}({fraction(g, r)}, {fraction(g, r)}){kept}"),
        lambda: whole(f"{g.pick('SUM', 'AVG', 'COUNT', 'MAX')}(DISTINCT {fraction(g, r)}){kept}"),
        lambda: f"COUNT(DISTINCT {g.pick(x, g.text(r), f'{x}, {g.text(r)}')}){kept}",
        lambda: f"{g.pick('COUNT', 'REGR_COUNT')}({x}, {y}){kept}",
        lambda: f"COUNT_IF({g.condition(r)}){kept}",
        lambda: f"CAST({g.pick('BOOL_AND', 'BOOL_OR', 'EVERY', 'SOME')}({g.condition(r)}){kept} AS BIGINT)",
        lambda: f"{g.pick('BIT_XOR', 'BIT_XOR', 'BIT_OR', 'MIN', 'MAX')}({x}){kept}",
        lambda: g.pick("COUNT(*)", f"MIN({x})", whole(f"MEDIAN({x})")),
    ]
    return g.pick(*options)()


@form(weight=2)
def statistics(g):
    source, r = g.relation()
    text = g.text(r)
    s, grouping = g.pick((text, f" GROUP BY {text}"), (text, " GROUP BY 3"), (f"MAX({text})", ""))
    return f"SELECT {aggregate(g, r)} AS a, {aggregate(g, r)} AS b, {s} AS s FROM {source}{g.where(r)}{grouping}"


@form()
def set_operations(g):
    def operand():
        source, r = g.relation()
        return f"SELECT {g.pick(g.outputs(r), f'{g.column(r)} AS a, CAST(1 AS BIGINT) AS b, {r}.s')} FROM {source}"

    text = operand()
    for _ in range(g.pick(1, 1, 2, 3)):
        text += f" {g.pick('UNION', 'INTERSECT', 'EXCEPT', 'EXCEPT')} {g.pick('', 'ALL ')}{operand()}"
    return text


@form(weight=2)
def grouping_sets(g):
    source, r = g.relation()
    a, s = g.pick(g.column(r), f"{g.column(r)} % 2"), g.text(r)
    sets = g.pick(
        f"ROLLUP ({a}, {s})",
        f"CUBE ({a}, {s})",
        f"{a}, {s} WITH ROLLUP",
        f"{a}, ROLLUP ({s})",
        f"ROLLUP (({a}, {s}))",
        f"ROLLUP ({a}), CUBE ({s})",
        f"GROUPING SETS (({a}), ({s}))",
        f"GROUPING SETS (({a}, {s}), ({s}), ({s}), ())",
    )
    level = g.pick("", f" + GROUPING({s})", f" + 10 * GROUPING_ID({a}, {s})")
    having = g.pick("", "", f" HAVING GROUPING({a}) = 0", f" HAVING {aggregate(g, r)} > 1")
    value = g.pick(aggregate(g, r), f"MIN({g.number(r)})")
    return f"SELECT {a} AS a, {value}{level} AS b, {s} AS s FROM {source}{g.where(r)} GROUP BY {sets}{having}"


@form()
def pivot(g):
    source, r = g.relation()
    rows = f"(SELECT {g.outputs(r)} FROM {source})"
    if g.chance(0.5):
        measure = g.pick("MIN(b)", "MAX(b)", "SUM(b)")
        cells = "CAST(one AS BIGINT) AS a, CAST(two AS BIGINT) AS b"
        return f"SELECT {cells}, s FROM {rows} PIVOT ({measure} FOR a IN (1 AS one, 2 AS two))"
    nulls = g.pick("", "INCLUDE NULLS ")
    return f"SELECT v AS a, v + 1 AS b, COALESCE(s, k) AS s FROM {rows} UNPIVOT {nulls}(v FOR k IN (a, b))"
