"""A generated case is a scenario, so that one which fails can be saved as a scenario file."""

from dataclasses import dataclass

from streamer.operators.text.recursion import for_analysis
from tests.generator.grammar import TABLES, Grammar
from tests.harness.rows import TICK, assert_same_table


@dataclass
class Case:
    setup: list
    query: str
    batches: list

    def __repr__(self):
        blocks = [("setup", self.setup), *(("batch", batch) for batch in self.batches)]
        texts = ["\n".join([header, *(f"{statement};" for statement in statements)]) for header, statements in blocks]
        return "\n\n".join(["", texts[0], f"query generated\n{self.query}", *texts[1:]])


def random_case(random, depth=2, *, for_spark=False, can_fail=False):
    """Few distinct values, so that NULLs, duplicates, matches and empty tables are all common."""

    def number():
        return random.choice(["NULL", "0", "1", "1", "2", "3"])

    def insert(table, count):
        texts = ["NULL", "'x'", "'y'", "'Y'"]
        rows = [f"({number()}, {number()}, {random.choice(texts)})" for _ in range(count)]
        return f"INSERT INTO {table} VALUES {', '.join(rows + rows[: random.choice([0, 0, 1])])}"

    def change(table):
        where = f"WHERE {random.choice('ab')} <=> {number()}"
        return random.choice(
            [
                *[insert(table, random.randint(1, 3))] * 4,
                *[f"DELETE FROM {table} {where}"] * 3,
                *[f"UPDATE {table} SET {random.choice('ab')} = {number()} {where}"] * 3,
                f"UPDATE {table} SET s = 'z' {where}",
                f"DELETE FROM {table}",
            ]
        )

    query = Grammar(random, depth, can_fail=can_fail).query()
    # Spark cannot run a recursive UNION, so it has no answer to compare with.
    while for_spark and for_analysis(query) != query:
        query = Grammar(random, depth, can_fail=can_fail).query()
    tables = [table for table in TABLES if f"{table} " in query] or TABLES[:1]
    setup = [f"CREATE TABLE {table} (a BIGINT, b BIGINT, s STRING)" for table in tables]
    setup += [insert(table, count) for table in tables if (count := random.choice([0, 3, 5, 5, 7]))]
    batches = [[change(random.choice(tables)) for _ in range(random.randint(1, 4))] for _ in range(3)]
    return Case(setup, query, batches)


def check(case, lake):
    """The law: after each batch, the table is what the engine makes of the query's own text."""
    for statement in case.setup:
        lake.execute(statement)
    assert lake.create("generated", case.query) is None, case
    for batch in case.batches:
        lake.clock += TICK
        for statement in batch:
            lake.execute(statement)
        assert lake.refresh("generated").recomputed_because is None, case
        assert_same_table(lake.read("generated"), lake.recompute(case.query), case)
