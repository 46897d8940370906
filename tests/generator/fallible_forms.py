"""Expressions that can fail, where a join or a condition may keep the failing rows from them."""

from tests.generator.grammar import FALLIBLE_FORMS, form


def sides(g):
    """The first has no 3, so a join on equal values drops the rows on which the second fails."""
    (left, x), (right, y) = g.relation(), g.relation()
    safe = f"(SELECT * FROM {left} WHERE {x}.a < 3 AND {x}.b < 3) {(own := g.name())}"
    return safe, own, right, y


@form(among=FALLIBLE_FORMS)
def lateral(g):
    safe, x, right, y = sides(g)
    inner = f"SELECT {g.fallible(y)} AS n FROM {right} WHERE {y}.a = {x}.a AND {y}.b = {x}.b"
    return f"SELECT {x}.a, {(q := g.name())}.n AS b, {x}.s FROM {safe}, LATERAL ({inner}) {q}"


@form(weight=2, among=FALLIBLE_FORMS)
def joined(g):
    safe, x, right, y = sides(g)
    inner = f"(SELECT {y}.a, {y}.b, {g.fallible(y)} AS n FROM {right}) {(q := g.name())}"
    join = f"{inner} {g.pick('', '', 'LEFT SEMI', 'RIGHT')} JOIN {safe} ON {q}.a = {x}.a AND {q}.b = {x}.b"
    if g.chance(0.4):
        return f"SELECT {q}.a, SUM({q}.n) AS b, 'x' AS s FROM {join} GROUP BY {q}.a"
    return f"SELECT {q}.a, {q}.n AS b, 'x' AS s FROM {join}"


@form(among=FALLIBLE_FORMS)
def filtered(g):
    (source, r), q = g.relation(), g.name()
    total = g.pick("MAX", "SUM")
    inner = g.pick(
        f"SELECT {r}.a, {r}.b, {g.fallible(r)} AS n FROM {source}",
        f"SELECT {r}.a + 0 AS a, {r}.b + 0 AS b, {total}({g.fallible(r)}) AS n FROM {source} GROUP BY {r}.a, {r}.b",
    )
    return f"SELECT {q}.a, {q}.n AS b, 'x' AS s FROM ({inner}) {q} WHERE {q}.a < 3 AND {q}.b < 3"
