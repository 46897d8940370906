"""Every generated relation has the columns a BIGINT, b BIGINT and s STRING, so any form fits inside any other."""

TABLES = ("t1", "t2", "t3")
FORMS, FALLIBLE_FORMS = [], []


def form(weight=1, among=FORMS):
    """Register a function from a `Grammar` to the text of a SELECT."""

    def register(function):
        among.extend([function] * weight)
        return function

    return register


class Grammar:
    def __init__(self, random, depth, tables=TABLES, names=None, *, can_fail=False):
        self.random = random
        self.depth = depth
        self.tables = tables
        self.can_fail = can_fail
        self.names = [] if names is None else names

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem="r"):
        """An alias that is unique in the query."""
        self.names.append(stem)
        return f"{stem}{len(self.names)}"

    def deeper(self, *more_tables):
        return Grammar(self.random, self.depth - 1, (*self.tables, *more_tables), self.names, can_fail=self.can_fail)

    def query(self):
        return self.random.choice(FALLIBLE_FORMS if self.can_fail and self.chance(0.6) else FORMS)(self)

    def relation(self):
        """Something for a FROM clause, and its alias."""
        alias = self.name()
        if self.depth <= 0 or self.chance(0.35):
            return f"{self.pick(*self.tables)} {alias}", alias
        return f"({self.deeper().query()}) {alias}", alias

    def column(self, *aliases):
        return f"{self.pick(*aliases)}.{self.pick('a', 'b')}"

    def fallible(self, *aliases):
        """A number that fails where a column is 3."""
        x = self.column(*aliases)
        text = f"CASE WHEN {x} = 3 THEN 'three' ELSE CAST({x} AS STRING) END"
        return self.pick(f"CAST({text} AS BIGINT)", f"6 DIV ({x} - 3)", f"array(1L, 2L, 0L)[CAST({x} AS INT)]")

    def number(self, *aliases):
        if self.can_fail and self.chance(0.05):
            return self.fallible(*aliases)
        x, y = self.column(*aliases), self.column(*aliases)
        return self.pick(
            x,
            x,
            x,
            x,
            f"{x} + {y}",
            f"{x} % 2",
            f"COALESCE({x}, {y})",
            f"CASE WHEN {x} > 1 THEN {y} ELSE -{x} END",
        )

    def text(self, *aliases):
        s = f"{self.pick(*aliases)}.s"
        return self.pick(s, s, s, f"COALESCE({s}, 'x')", f"UPPER({s})")

    def condition(self, *aliases):
        x, y = self.column(*aliases), self.column(*aliases)
        if self.chance(0.2):
            return f"({self.condition(*aliases)} {self.pick('AND', 'OR')} {self.condition(*aliases)})"
        return self.pick(
            f"{x} > {self.pick(0, 1)}",
            f"{x} <= {y}",
            f"{x} IS NOT NULL",
            f"({x} IS NULL OR {y} <> 2)",
            f"{x} IN (0, 1, 3)",
            f"NOT {self.text(*aliases)} = 'y'",
        )

    def link(self, left, right):
        """A join condition."""
        x, y = self.column(left), self.column(right)
        key = self.pick(
            *[f"{x} = {y}"] * 4,
            f"{y} = {x}",
            f"{x} <=> {y}",
            f"{left}.s = {right}.s",
            f"{x} + 1 = {y}",
            f"{x} < {y}",
        )
        return f"{key} AND {self.condition(left, right)}" if self.chance(0.3) else key

    def outputs(self, *aliases):
        return f"{self.number(*aliases)} AS a, {self.number(*aliases)} AS b, {self.text(*aliases)} AS s"

    def where(self, *aliases):
        return f" WHERE {self.condition(*aliases)}" if self.chance(0.35) else ""
