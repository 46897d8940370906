"""Calls into the JVM that a refresh makes many times. Each is a round trip, so what cannot change is looked up once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

_LIST_MAP = "scala.collection.immutable.ListMap"
_PARSER = "org.apache.spark.sql.catalyst.parser.CatalystSqlParser"
_states: WeakKeyDictionary[SparkSession, Any] = WeakKeyDictionary()


def java_class(name: str) -> Any:
    """`jvm.org.apache...` would make a round trip for each dot."""
    return _member(SparkContext._jvm, name)


def static(name: str, member: str) -> Any:
    """A static method of a class, or a constant."""
    return _member(java_class(name), member)


def scala_object(name: str) -> Any:
    return static(f"{name}$", "MODULE$")


def state(session: SparkSession) -> Any:
    if session not in _states:
        _states[session] = session._jsparkSession.sessionState()
    return _states[session]


def from_plan(session: SparkSession, plan: Any) -> DataFrame:
    return DataFrame(static("org.apache.spark.sql.classic.Dataset", "ofRows")(session._jsparkSession, plan), session)


def query_over(session: SparkSession, text: str, inputs: Mapping[str, DataFrame]) -> DataFrame:
    """A query that reads some DataFrames under plain names, outside any WITH clause. Nothing is run.

    Their plans take the place of those names in the parsed text. A temporary view would cost a command to make, and
    another to drop.
    """
    plan, bound = state(session).sqlParser().parseQuery(text), scala_object(f"{_LIST_MAP}$EmptyListMap")
    for name, rows in inputs.items():
        bound = bound.updated(_relation(scala_object(_PARSER), name), rows._jdf.logicalPlan())
    # A Scala map is a partial function.
    return from_plan(session, plan.transformUpWithSubqueries(bound) if inputs else plan)


@lru_cache(maxsize=512)
def _member(owner: Any, name: str) -> Any:
    return getattr(owner, name)


@lru_cache(maxsize=1024)
def _relation(parser: Any, name: str) -> Any:
    """What the parser makes of a table's name."""
    return parser.parseQuery(f"TABLE {name}")
