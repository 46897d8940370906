"""Reading Spark's exceptions: a short message with no Java stack, and whether it is worth trying again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import SparkSession

from streamer.errors import QueryError, StreamerError

SPARK_FAILURES = (PySparkException, Py4JJavaError)

_TRANSIENT = re.compile(
    r"(IO|Socket|Connect|Timeout|FetchFailed|Throttl\w*)Exception|ExecutorLostFailure|OutOfMemoryError"
    r"|CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND|No space left|Service ?Unavailable|Slow ?Down"
)
_CLUSTER_FAULT = re.compile(r"ExecutorLostFailure|CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND|FetchFailed|No space left")
_SUGGESTIONS = re.compile(r"following\? \[(.*?)\]")
_HINTS = {
    "PARSE_SYNTAX_ERROR": "Correct the SQL at the place shown.",
    "TABLE_OR_VIEW_NOT_FOUND": "Create the table, name an existing Delta table with add_source, or read delta.`path`.",
    "UNRESOLVED_COLUMN": "Check the column's spelling against its table.",
    "UNRESOLVED_ROUTINE": "Check the function's spelling. A UDF must be registered in each process that uses it.",
}


def describe(error: BaseException) -> str:
    """The cause of a failure in a few lines."""
    text = _innermost(error)
    if "Traceback (most recent call last)" in text:
        # An exception with no message is only its name.
        raised = [line for line in text.splitlines() if re.match(r"[\w.]+(:|$)", line)]
        return f"A Python function raised {raised[-1] if raised else 'an exception'}"
    # After the message come the plan, the stack and the stage's retries.
    text = re.split(r";\n|\n\s+at |\n\nJVM stacktrace|\n\nDriver stacktrace", text, maxsplit=1)[0]
    text = _SUGGESTIONS.sub(_without_helpers, text)
    return re.sub(r" ?SQLSTATE: \w+;?", "", text).strip()[:1500]


def _without_helpers(suggestions: re.Match[str]) -> str:
    """Spark offers helper columns too, which no query can use."""
    names = [name for name in suggestions[1].split(", ") if "`_st_" not in name]
    return f"following? [{', '.join(names)}]"


def _innermost(error: BaseException) -> str:
    """The message of the deepest cause that Spark has given an error class, or else of the deepest."""
    messages = [str(c.getMessage() or c.getClass().getSimpleName()).strip() for c in _causes(error)] or [str(error)]
    found = next((message for message in reversed(messages) if re.match(r"\[[A-Z_.]+\]", message)), messages[-1])
    # These two name a file, and not what went wrong with it.
    is_vague = found != messages[-1] and found.startswith(("[TASK_WRITE_FAILED]", "[FAILED_READ_FILE.NO_HINT]"))
    return f"{found} {messages[-1]}" if is_vague else found


def _causes(error: BaseException) -> list[Any]:
    cause = error._origin if isinstance(error, CapturedException) else getattr(error, "java_exception", None)
    found = []
    while cause is not None:
        found.append(cause)
        cause = cause.getCause()
    return found


def is_conflict(error: BaseException) -> bool:
    """Whether a Delta write lost to a concurrent one."""
    return bool(re.match(r"\[DELTA_(CONCURRENT_|METADATA_CHANGED|PROTOCOL_CHANGED)", describe(error)))


def is_cancellation(error: BaseException) -> bool:
    return describe(error).startswith(("[SPARK_JOB_CANCELLED", "InterruptedException"))


def is_interruption(error: BaseException) -> bool:
    """Whether work was stopped from outside, so that doing it in another way would not help."""
    return is_conflict(error) or is_cancellation(error) or bool(_CLUSTER_FAULT.search(describe(error)))


def is_of_a_row(error: BaseException) -> bool:
    """Whether an expression may have failed on some value, where nothing is wrong with a file or with Delta."""
    is_of_storage = describe(error).startswith(("[DELTA_", "[FAILED_READ_FILE", "FileNotFound"))
    return not (is_of_storage or is_interruption(error) or may_pass(error))


def is_passing(error: StreamerError) -> bool:
    """Whether the cause may go by itself, as a lost executor or a storage service that is busy does."""
    cause = error.__cause__
    causes = _causes(cause) if isinstance(cause, SPARK_FAILURES) else []
    kinds = [str(each.getClass().getSimpleName()) for each in causes]
    text = " ".join([error.code, error.message, *kinds])
    return bool(_TRANSIENT.search(text)) and "FileNotFoundException" not in kinds


def may_pass(error: BaseException) -> bool:
    """`is_passing`, for an exception that has not been translated."""
    (translation := translated(error)).__cause__ = error
    return is_passing(translation)


def is_alive(spark: SparkSession) -> bool:
    try:
        return not spark._jsparkSession.sparkContext().isStopped()
    except (Py4JError, OSError):
        return False


def translated(error: BaseException, kind: type[StreamerError] = QueryError) -> StreamerError:
    """A Streamer error under Spark's own error class."""
    message = describe(error)
    found = re.match(r"\[([A-Z0-9_]+)[A-Z0-9_.]*\] *", message)
    code = found[1] if found else "SPARK_ERROR"
    hint = _HINTS.get(code, "The message is Spark's. With --verbose, the command line shows where it arose.")
    return kind(code, message[found.end() :] if found else message, hint)


@contextmanager
def translating(kind: type[StreamerError] = QueryError) -> Iterator[None]:
    try:
        yield
    except SPARK_FAILURES as error:
        raise translated(error, kind) from error
