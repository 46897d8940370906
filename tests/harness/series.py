"""A table of a few series with gaps, peers and NULLs, queries along their order, and random changes."""

# A position `n` in each type, and a distance of about three of them.
ORDERS = {
    "BIGINT": ("{n} * 2", "6"),
    "DATE": ("date_add(DATE'2024-02-20', {n})", "INTERVAL 3 DAYS"),
    "TIMESTAMP": ("timestamp_micros(1709000000000000 + CAST({n} AS BIGINT) * 3600000001)", "INTERVAL 3 HOURS"),
    "TIMESTAMP_NTZ": ("timestamp_micros(1709000000000000 + CAST({n} AS BIGINT) * 700000)", "INTERVAL 2 SECONDS"),
    "DECIMAL(6,2)": ("{n} * 0.4 - 5", "1"),
}
_BY = "PARTITION BY k ORDER BY {order}"
QUERIES = {
    name: f"SELECT {rest}".replace("BY_ID", f"{_BY}, id").replace("BY_T", _BY)
    for name, rest in {
        "lag": "id, t, x - lag(x) OVER (BY_ID) AS a, lag(x, 3, 0) OVER (BY_ID) AS b FROM s",
        "lead": "id, t, lead(x, 2) OVER (BY_ID) AS a, lag(id) OVER (BY_ID) AS b FROM s WHERE x <> 3",
        "rolling": "k, t, avg(x) OVER (BY_ID ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING) AS a FROM s",
        "range": "k, t, sum(x) OVER (BY_T RANGE BETWEEN {three} PRECEDING AND CURRENT ROW) AS a FROM s",
        "running": "id, k, t, sum(x) OVER (BY_T) AS a, count(x) OVER (BY_T) AS b, min(x) OVER (BY_T) AS c FROM s",
        "ranks": "id, k, t, rank() OVER (BY_T) AS a, dense_rank() OVER (BY_T) AS b FROM s",
        "mixed": "id, t, row_number() OVER (BY_ID) AS a, lead(x) OVER (BY_ID) AS b, "
        "sum(x * 2) OVER (BY_ID ROWS UNBOUNDED PRECEDING) AS c FROM s",
        "peaks": "id, t FROM (SELECT *, lag(x) OVER (BY_ID) AS a FROM s) WHERE x > a",
        "latest": "k, x FROM (SELECT *, row_number() OVER (BY_ID) AS n FROM s) WHERE n = 1",
        "top": "* FROM (SELECT id, k, rank() OVER (BY_T) AS n, sum(x) OVER (BY_T) AS a FROM s) WHERE n <= 4",
        "near": "a.id, b.id AS other FROM s a JOIN s b ON a.k = b.k AND b.t BETWEEN a.t - {three} AND a.t",
        "none later": "a.id FROM s a WHERE NOT EXISTS "
        "(SELECT 1 FROM s b WHERE a.k = b.k AND b.t > a.t AND b.t <= a.t + {three})",
    }.items()
}
STEADY = ("lag", "lead", "rolling", "range", "running", "ranks", "mixed", "peaks")
"""Those on which a row at the end of a series has no bearing far from it."""


def _insert(type, draw, count):
    def row():
        n = draw.choice([draw.randrange(60)] * 15 + [draw.randrange(60, 400), None])
        t = "NULL" if n is None else ORDERS[type][0].format(n=n)
        k, x = draw.choice([1, 1, 2, 2, "NULL", draw.randrange(9)]), draw.choice([*range(8), "NULL"])
        return f"({draw.randrange(10**9)}, {k}, CAST({t} AS {type}), {x})"

    return f"INSERT INTO s VALUES {', '.join(row() for _ in range(count))}"


def setup(type, draw):
    return [f"CREATE TABLE s (id INT, k INT, t {type}, x INT)", _insert(type, draw, 120)]


def changes(type, draw):
    some = f"id % 53 = {draw.randrange(53)}"
    choices = [_insert(type, draw, 2), f"DELETE FROM s WHERE {some}", f"UPDATE s SET x = 9 WHERE {some}"]
    return draw.sample(choices, draw.randint(1, 2))
