"""PostgreSQL's SQL, read into Spark's expressions.

What an operator or a function means in PostgreSQL depends on the types of its operands, so the reader resolves
every name and gives every expression its PostgreSQL type. It writes only forms that it knows, and refuses the rest.

The result is PostgreSQL's wherever PostgreSQL gives one, in a database with the C.UTF-8 locale, except that:

- `numeric` has 38 digits. Quotients and means are rounded at another place, and roots, powers, logarithms and
  variances are computed as `double precision`.
- JSON is text in Spark's spelling: no spaces, keys in alphabetical order, and no trailing zeros in numbers.
"""

from __future__ import annotations

from sqlglot import exp

from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.parser import VerbatimPostgres
from streamer.operators.lowering.postgres.queries import read_query
from streamer.operators.lowering.postgres.scalars import read_value
from streamer.operators.lowering.postgres.scope import Scope, Statement
from streamer.operators.lowering.postgres.values import INTERVALS
from streamer.operators.lowering.reading import FieldsOf, parse_query


def read_postgres(query: str, fields_of: FieldsOf) -> exp.Expr:
    scope = Scope(Statement(fields_of, read_value, read_query))
    rows = scope.query(parse_query(query, VerbatimPostgres(), "postgres"))
    for output in rows.outputs:
        if any(part in INTERVALS for part in output.value.type.walk()):
            raise Untranslatable(
                f"the column {output.name} is an interval, which Delta cannot store: extract its epoch"
            )
    for item, output in zip(rows.tree.selects, rows.outputs, strict=True):
        item.set("alias", exp.to_identifier(output.name, quoted=True))
    return rows.tree
