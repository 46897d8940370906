"""Window functions and QUALIFY. Where ties would leave the answer open, the order is over every column."""

from tests.generator.grammar import form


def window(g, r):
    partition = g.pick("", *(f"PARTITION BY {key} " for key in (g.column(r), g.number(r), g.text(r), f"{r}.a, {r}.s")))
    x, by = g.number(r), g.column(r)
    call = g.pick(
        f"RANK() OVER ({partition}ORDER BY {by} DESC)",
        f"DENSE_RANK() OVER ({partition}ORDER BY {by})",
        f"COUNT(*) OVER ({partition})",
        f"SUM({x}) OVER ({partition}ORDER BY {by})",
        f"MAX({x}) OVER ({partition}ORDER BY {by} RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
    )
    return f"CAST({call} AS BIGINT)"


@form()
def windows(g):
    source, r = g.relation()
    total = f"(PARTITION BY {g.column(r)} ORDER BY {r}.a, {r}.b DESC, {r}.s)"
    if g.chance(0.35):
        call = g.pick("ROW_NUMBER()", f"LAG({r}.b)", f"CAST(SUM({r}.b) OVER {total[:-1]} ROWS 1 PRECEDING) AS BIGINT)")
        value = call if "OVER" in call else f"{call} OVER {total}"
        return f"SELECT {r}.a, {value} AS b, {r}.s FROM {source}{g.where(r)}"
    if g.chance(0.3):
        return f"SELECT {g.outputs(r)} FROM {source} QUALIFY ROW_NUMBER() OVER {total} <= {g.pick(1, 2)}"
    return f"SELECT {g.pick(g.number(r), window(g, r))} AS a, {window(g, r)} + 1 AS b, {r}.s FROM {source}{g.where(r)}"


@form()
def window_over_groups(g):
    source, r = g.relation()
    running = f"SUM(SUM({r}.b)) OVER (PARTITION BY {r}.s ORDER BY {r}.a)"
    value = g.pick(running, f"RANK() OVER (ORDER BY SUM({r}.b))", "COUNT(*) OVER () + COUNT(*)")
    return f"SELECT {r}.a, CAST({value} AS BIGINT) AS b, {r}.s FROM {source} GROUP BY {r}.a, {r}.s"
