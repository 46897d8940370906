"""A definition's expectations, immutable region and history key, checked against its query's columns."""

from __future__ import annotations

from collections.abc import Iterator

from pyspark.sql import SparkSession
from pyspark.sql import types as T
from sqlglot import exp

from streamer.catalog.records import Definition
from streamer.checkpoints.delta.columns import type_of
from streamer.errors import StreamerError, invalid_option
from streamer.models.definitions.options import EXPECTATIONS, TableOptions, spelled_as
from streamer.operators.errors import Unsupported
from streamer.operators.expressions import columns_of, substitute
from streamer.operators.guards import conditions, regions
from streamer.operators.showing import Action, Expectation, Showing, output_at
from streamer.operators.text.clock import pin_clock
from streamer.operators.tree import Node, Project, Scan
from streamer.operators.tree.clock import has_clock
from streamer.queries.environment import SparkEnvironment, as_source
from streamer.spark import failures, plans
from streamer.sql_text import tokens

VALID_FROM, VALID_TO = VALIDITY = "valid_from", "valid_to"
_ROWS = "_st_judged"
_IN_THE_QUERY = "Compute it as a column of the query, and name that column."


def stated_expectations(options: TableOptions, columns: list[str]) -> Iterator[tuple[str, Action, str, list[str]]]:
    """Each with its name, its action and its text, and its columns if it is UNIQUE (a, b)."""
    for option, action in EXPECTATIONS.items():
        for name, text in getattr(options, option).items():
            words = [token.text for token in tokens(text)]
            is_unique = [word.upper() for word in words[:2] + words[-1:]] == ["UNIQUE", "(", ")"]
            listed = [word for word in words[2:-1] if word != ","] if is_unique else []
            yield name, action, text, [spelled_as(columns, name, column) for column in listed]
    if options.unique:
        yield "unique", "fail", f"UNIQUE ({', '.join(options.unique)})", list(options.spelled_as(columns).unique)


def plain_columns(schema: T.StructType) -> T.StructType:
    return T.StructType([T.StructField(field.name, field.dataType) for field in schema.fields]).toNullable()


def showing_of(session: SparkSession, definition: Definition, schema: T.StructType, tree: Node | None) -> Showing:
    """`tree` is the query's, if the planner can read it."""
    helpers = False if definition.options.take_over else None
    helpers = helpers if definition.options.helper_columns is None else definition.options.helper_columns
    if not definition.options.guards:
        return Showing(helpers)
    options, judge = definition.options.spelled_as(schema.names), _Judge(session, plain_columns(schema))
    rules = tuple(judge.expectation(*each) for each in stated_expectations(options, schema.names))
    key = next((rule.unique for rule in rules if rule.unique and rule.action == "fail"), ())
    sought_by = key or judge.positions("history_key", list(options.history_key))
    if not options.immutable_where:
        return Showing(helpers, rules, sought_by=sought_by)

    region = judge.condition("immutable_where", options.immutable_where)
    if conditions.may_thaw(region) or not columns_of(region):
        hint = "Bound a column from above, as in day < current_date() - INTERVAL 30 DAYS."
        raise invalid_option("A row must meet immutable_where by its own values, and then for good.", hint)
    key = key or (regions.group_keys(tree) if tree else ())
    if not key and not conditions.is_bounded(region):
        message = "A change could move a row into immutable_where, and no key tells it from a row that comes late."
        raise invalid_option(message, 'Name its key: unique="id".')
    follows = () if columns_of(region) <= set(map(output_at, key)) else key
    return Showing(helpers, rules, region, follows, sought_by, admits=not conditions.is_bounded(region))


def with_validity(definition: Definition, schema: T.StructType, tree: Node | None) -> T.StructType:
    """A history table's columns, given those of its query."""
    values: list[exp.Expr] = [column.ref for column in tree.columns] if tree else []
    while isinstance(tree, Project):
        values, tree = [substitute(value, tree.items) for value in values], tree.input
    names = {column.ref: name for column, name in tree.fields} if isinstance(tree, Scan) else {}
    if [names.get(value, "").lower() for value in values] != [name.lower() for name in schema.names]:
        hint = "Make a stream table of the query, and keep the history of that."
        raise invalid_option("A history table's query only chooses columns of one table.", hint)
    if taken := [name for name in schema.names if name.lower() in VALIDITY]:
        raise invalid_option(f"The source already has a column {taken[0]}.", "Leave it out, or rename it on the way.")
    if definition.refresh_mode == "FULL":
        raise invalid_option("A history table cannot be recomputed.", "Use refresh_mode AUTO.")
    definition.options.model_copy(update={"partition_by": (), "cluster_by": (), "column_comments": {}}).spelled_as(
        schema.names
    )
    return T.StructType([*plain_columns(schema).fields, *(T.StructField(name, T.TimestampType()) for name in VALIDITY)])


class _Judge:
    """Has Spark check each condition on a table's own columns, and then the planner bind it."""

    def __init__(self, session: SparkSession, schema: T.StructType) -> None:
        self._schema, self._rows = schema, plans.stand_in(session, schema)
        self._source = as_source(_ROWS, "the table", schema)
        self._environment = SparkEnvironment(session, {_ROWS: self._source}, frozenset())

    def expectation(self, name: str, action: Action, text: str, unique: list[str]) -> Expectation:
        title = f"The expectation {name}"
        if unique and action == "drop":
            hint = "Choose among the rows in the query, with QUALIFY row_number() OVER (...) = 1."
            raise invalid_option(f"{title} does not say which of two rows to drop.", hint)
        if unique:
            return Expectation(name, action, unique=self.positions(title, unique))
        if has_clock(condition := self.condition(title, text)) and action != "fail":
            raise invalid_option(f"{title} reads the clock, so a row could come to break it unseen.", _IN_THE_QUERY)
        return Expectation(name, action, condition)

    def positions(self, title: str, names: list[str]) -> tuple[int, ...]:
        for name in names:
            if not (type := type_of(self._schema[name].dataType)).is_plain:
                raise invalid_option(
                    f"{title} names {name}, and a {type.sql} cannot be a key.", "Choose other columns."
                )
        return tuple(map(self._schema.names.index, names))

    def condition(self, title: str, text: str) -> exp.Expr:
        try:
            with failures.translating():
                values = self._rows.selectExpr(pinned := pin_clock(text, 0, self._schema.names))
            if [field.dataType for field in values.schema.fields] != [T.BooleanType()]:
                raise Unsupported("it is not a condition")
            if part := plans.volatile_part(values, pinned) or next(iter(plans.python_functions(values)), None):
                raise Unsupported(f"it calls {part}")
            return conditions.bind_condition(text, self._source, self._environment)
        except StreamerError as error:
            hint = "Write a condition on the table's own columns."
            raise invalid_option(f"{title} cannot be used: {error.message}", hint) from error
        except Unsupported as error:
            raise invalid_option(f"{title} cannot be used: {error}.", _IN_THE_QUERY) from error
