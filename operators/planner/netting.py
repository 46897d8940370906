"""Cancelling the rows of a delta against each other.

rows                 counted             netted
a  +1                a  +2               a  +1
a  +1                c  -1               a  +1
b  +1, b  -1                             c  -1
c  -1
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators import types
from streamer.operators.exactness import exact
from streamer.operators.expressions import Column, Item, call, cast, passed, sql
from streamer.operators.plan import WEIGHT
from streamer.operators.planner.relation import Relation

COPIES = Column("_st_copies", types.BIGINT)
_CHUNK, _COPY = Column("_st_chunk", types.BIGINT), Column("_st_copy", types.BIGINT)


def group_exactly(relation: Relation, keys: Sequence[Column], *items: Item) -> Relation:
    """GROUP BY, with two rows in one group only if their keys are the very same values."""
    kept = [(key, key.ref if key.type.is_plain else call("any_value", key)) for key in keys]
    return relation.group([exact(key) for key in keys], [*kept, *items])


def counted(delta: Relation) -> Relation:
    """Each distinct row once, with the number of `COPIES` that came (or, below zero, went)."""
    totals = group_exactly(delta, delta.data, (COPIES, cast(call("sum", WEIGHT), types.BIGINT)))
    return replace(totals.where(sql("n <> 0", n=COPIES)), guards=delta.guards, has_phantoms=False)


def netted(delta: Relation) -> Relation:
    """The same change, with no row that both came and went."""
    rows = repeated(counted(delta), call("abs", COPIES))
    return rows.select([*passed(delta.data), (WEIGHT, sql("CASE WHEN n > 0 THEN 1 ELSE -1 END", n=COPIES))])


def repeated(relation: Relation, times: exp.Expr) -> Relation:
    """Each row a positive number of times."""
    chunks, copies = repeaters(times, _CHUNK)
    return relation.generate(chunks, [_CHUNK]).generate(copies, [_COPY]).select(passed(relation.columns))


def repeaters(times: exp.Expr, chunk: Column) -> tuple[exp.Expr, exp.Expr]:
    """Two generators that together repeat a row. The second reads the first one's output as `chunk`.

    Two levels keep the arrays small when there are millions of copies.
    """
    return (
        sql("explode(sequence(0, (n - 1) DIV 65536))", n=times),
        sql("explode(sequence(1, least(n - chunk * 65536, 65536)))", n=times, chunk=chunk),
    )
