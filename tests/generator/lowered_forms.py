"""Standard forms that Spark lacks, and that are lowered before the planner sees them."""

from tests.generator.grammar import form
from tests.generator.subquery_forms import correlated, inner_relation, ordered


@form()
def distinct_on(g):
    source, r = g.relation()
    key = g.pick(g.column(r), f"{r}.s")
    return f"SELECT DISTINCT ON ({key}) {r}.a, {r}.b, {r}.s FROM {source} ORDER BY {key}, {ordered(g, r)}"


@form()
def quantified(g):
    source, r = g.relation()
    inner, i = correlated(g, r)
    operator = f"{g.pick('=', '<>', '<', '<=', '>', '>=')} {g.pick('ALL', 'ANY')}"
    if operator in ("<> ANY", "= ALL"):
        # DuckDB's deliminator lets a NULL pass the plan of a correlated <>, so these two stay uncorrelated.
        inner, i = inner_relation(g)
    test = f"({g.column(r)} {operator} (SELECT {g.column(i)} FROM {inner}))"
    if g.chance(0.5):
        return f"SELECT {g.outputs(r)} FROM {source} WHERE {g.pick('', 'NOT ')}{test}"
    return f"SELECT {r}.a, CAST({test} AS BIGINT) AS b, {r}.s FROM {source}"
