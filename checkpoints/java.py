"""Calls into the JVM. Each is a round trip, so what cannot change is looked up once."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

logger = logging.getLogger("streamer")
P = ParamSpec("P")
T = TypeVar("T")

_lacking: set[object] = set()
_LIST_MAP = "scala.collection.immutable.ListMap"
PARSER = "org.apache.spark.sql.catalyst.parser.CatalystSqlParser"
_states: WeakKeyDictionary[SparkSession, dict[str, Any]] = WeakKeyDictionary()
_plans: WeakKeyDictionary[DataFrame, Any] = WeakKeyDictionary()
_shapes: WeakKeyDictionary[DataFrame, Hashable] = WeakKeyDictionary()


def java_class(name: str) -> Any:
    """`jvm.org.apache...` would make a round trip for each dot."""
    return _member(SparkContext._jvm, name)


def static(name: str, member: str) -> Any:
    """A static method of a class, or a constant."""
    return _member(java_class(name), member)


def scala_object(name: str) -> Any:
    return static(f"{name}$", "MODULE$")


def has_class(name: str) -> bool:
    return bool(static("org.apache.spark.util.Utils", "classIsLoadable")(name))


def methods_of(name: str) -> frozenset[str]:
    """The names of a class's public methods."""
    listed = static("org.apache.commons.lang3.ArrayUtils", "toString")(java_class(name)._java_lang_class.getMethods())
    return frozenset(re.findall(r"([\w$]+)\(", listed))


def case_class(name: str, /, **arguments: Any) -> Any:
    """A Scala case class from named arguments. The rest take their defaults, or None, so a release may add some."""
    kind = java_class(name)
    return kind(*_in_order(_constructor(kind, name), arguments))


def with_defaults(owner: Any, method: str, /, *leading: Any, **arguments: Any) -> Any:
    """Call a Scala method as `case_class` does a constructor. It is slow, and for rare calls."""
    overloads = (found for found in owner.getClass().getMethods() if found.getName() == method)
    # Delta's wider overloads are for its own use, and have no defaults.
    parameters = _parameters(min(overloads, key=lambda found: found.getParameterCount()), owner, method)
    return getattr(owner, method)(*leading, *_in_order(parameters[len(leading) :], arguments))


@lru_cache(maxsize=64)
def _constructor(kind: Any, name: str) -> list[tuple[str, Any]]:
    widest = max(kind._java_lang_class.getConstructors(), key=lambda found: found.getParameterCount())
    return _parameters(widest, scala_object(name), "$lessinit$greater")


def _parameters(executable: Any, owner: Any, stem: str) -> list[tuple[str, Any]]:
    """Each with its default, which Scala compiles to a method of the owner."""
    methods, none = methods_of(owner.getClass().getName()), scala_object("scala.None")
    return [
        (parameter.getName(), getattr(owner, default)() if (default := f"{stem}$default${n}") in methods else none)
        for n, parameter in enumerate(executable.getParameters(), 1)
    ]


def _in_order(parameters: Sequence[tuple[str, Any]], arguments: Mapping[str, Any]) -> list[Any]:
    assert arguments.keys() <= dict(parameters).keys(), f"{list(arguments)} are not all parameters in this release"
    return [arguments.get(name, default) for name, default in parameters]


def state(session: SparkSession, part: str = "") -> Any:
    """A session's state, or a part of it that it keeps for good, such as its `catalog`."""
    if part not in (known := _states.setdefault(session, {})):
        known[part] = getattr(state(session), part)() if part else session._jsparkSession.sessionState()
    return known[part]


def plan_of(rows: DataFrame) -> Any:
    if rows not in _plans:
        _plans[rows] = rows._jdf.logicalPlan()
    return _plans[rows]


def select(rows: DataFrame, *items: str) -> DataFrame:
    """`selectExpr`, which would take four round trips and one more for each item."""
    selected = DataFrame(rows._jdf.selectExpr(_sequence(SparkContext._jvm, items)), rows.sparkSession)
    return note_shape(selected, (_shapes[rows], items)) if rows in _shapes else selected


def shape_of(rows: DataFrame) -> Hashable:
    """A value that is equal for two DataFrames only if their columns and types are. It seldom takes a round trip."""
    return _shapes[rows] if rows in _shapes else rows.schema.json()


def note_shape(rows: DataFrame, shape: Hashable) -> DataFrame:
    _shapes[rows] = shape
    return rows


def from_plan(session: SparkSession, plan: Any) -> DataFrame:
    return DataFrame(static("org.apache.spark.sql.classic.Dataset", "ofRows")(session._jsparkSession, plan), session)


def is_lacking(error: BaseException) -> bool:
    """Whether a call failed because this build has no such class or method, and not in the JVM's own code."""
    return type(error) is Py4JError and "does not exist" in str(error)


def or_else(public: Callable[P, T]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a private call that only saves time. On a build that lacks it, a public one gives the same."""

    def decorated(private: Callable[P, T]) -> Callable[P, T]:
        @wraps(private)
        def either(*arguments: P.args, **keywords: P.kwargs) -> T:
            if private not in _lacking:
                try:
                    return private(*arguments, **keywords)
                except Py4JError as error:
                    if not is_lacking(error):
                        raise
                    logger.warning("This build of Spark is used in a slower way: %s", str(error).splitlines()[0])
                    _lacking.add(private)
            return public(*arguments, **keywords)

        return either

    return decorated


def _query_over_views(session: SparkSession, text: str, inputs: Mapping[str, DataFrame]) -> DataFrame:
    for name, rows in inputs.items():
        rows.createOrReplaceTempView(name)
    return session.sql(text)


@or_else(_query_over_views)
def query_over(session: SparkSession, text: str, inputs: Mapping[str, DataFrame]) -> DataFrame:
    """A query that reads some DataFrames under plain names, outside any WITH clause. Nothing is run.

    Their plans take the place of those names in the parsed text. A temporary view would cost a command to make, and
    another to drop.
    """
    plan = state(session, "sqlParser").parseQuery(text)
    bound = replacing((_relation(SparkContext._jvm, name), plan_of(rows)) for name, rows in inputs.items())
    return from_plan(session, plan.transformUpWithSubqueries(bound) if inputs else plan)


def replacing(pairs: Iterable[tuple[Any, Any]]) -> Any:
    """A rule for a plan's `transformUp` that puts each second node in the first one's place. A Scala map is one."""
    rule = scala_object(f"{_LIST_MAP}$EmptyListMap")
    for old, new in pairs:
        rule = rule.updated(old, new)
    return rule


@lru_cache(maxsize=512)
def _member(owner: Any, name: str) -> Any:
    return getattr(owner, name)


@lru_cache(maxsize=1024)
def _relation(jvm: Any, name: str) -> Any:
    """What the parser makes of a table's name."""
    return scala_object(PARSER).parseQuery(f"TABLE {name}")


@lru_cache(maxsize=256)
def _sequence(jvm: Any, texts: tuple[str, ...]) -> Any:
    return jvm.PythonUtils.toSeq(list(texts)).toVector()
