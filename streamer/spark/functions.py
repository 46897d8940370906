"""Telling when a Python function that a query calls has been replaced by one that does something else."""

from __future__ import annotations

import hashlib
import io
import pickle
import sysconfig
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType

from pyspark.sql import DataFrame, SparkSession

from streamer.spark import jvm, plans

_PLAIN = (str, bytes, int, float, bool, type(None))
_MOST_DEPTH = 12
_IDENTIFIER = "org.apache.spark.sql.catalyst.FunctionIdentifier"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """Only an executor can load a broadcast. Spark also puts one in the place of a function of over 1 MB."""
        return (lambda _: None) if name == "_from_id" else super().find_class(module, name)


def fingerprints(query: DataFrame) -> dict[str, str]:
    """By name. A pickle itself would not do, since it differs with the file and the line that a function is in."""
    found = {}
    for name, command in plans.python_functions(query).items():
        function = loaded[0] if isinstance(loaded := _Unpickler(io.BytesIO(command)).load(), tuple) else None
        found[name] = hashlib.sha256(repr(_essence(function, _MOST_DEPTH)).encode()).hexdigest()[:16]
    return found


def registration(spark: SparkSession, name: str) -> int | None:
    """A number that changes whenever a temporary function is registered again."""
    some = jvm.java_class("scala.Some")
    identifier = jvm.java_class(_IDENTIFIER)(name, some("session"), some("system"))
    builder = jvm.optional(jvm.state(spark).functionRegistry().lookupFunctionBuilder(identifier))
    return builder and int(jvm.java_class("java.lang.System").identityHashCode(builder))


def _essence(value: object, depth: int) -> object:
    """Code, and the values and functions that it uses. What a library defines counts only by its name."""
    inner = partial(_essence, depth=depth - 1)
    if isinstance(value, _PLAIN) or not depth:
        return value if isinstance(value, _PLAIN) else None
    if isinstance(value, (tuple, list)):
        return [inner(part) for part in value]
    if isinstance(value, (set, frozenset, dict)):
        return sorted(repr(inner(part)) for part in (value.items() if isinstance(value, dict) else value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(_LIBRARIES):
        used = {
            name: own for name in _names(value.__code__) if (own := value.__globals__.get(name, value)) is not value
        }
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner(value.__code__), inner((used, closure, value.__defaults__, value.__kwdefaults__))
    if isinstance(value, type):
        return value.__name__, inner({name: own for name, own in vars(value).items() if isinstance(own, FunctionType)})
    if not isinstance(value, (FunctionType, ModuleType)):
        with suppress(TypeError, pickle.PicklingError):
            return inner((type(value), value.__reduce_ex__(2)))
    return getattr(value, "__name__", type(value).__name__)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(part) for part in code.co_consts if isinstance(part, CodeType)))
