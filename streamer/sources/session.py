"""The session in which mirrors are worked on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import types as T

from streamer.errors import invalid_option
from streamer.spark import failures
from streamer.spark.session import WorkSession
from streamer.spark.workspace import Workspace

_DECODING = {
    # Messages mean the same whatever the user's session says.
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.decimalOperations.allowPrecisionLoss": "true",
    # The JVM never compiles a longer method, and a decoder's can be. Spark then splits it up.
    "spark.sql.codegen.hugeMethodLimit": "8000",
}


@contextmanager
def mirroring(workspace: Workspace) -> Iterator[None]:
    with workspace.working():
        workspace.configure(_DECODING)
        yield


def declared_types(workspace: WorkSession, text: str | None) -> T.StructType:
    """Parse a source's `schema` option. CHAR and VARCHAR become STRING."""
    if not text:
        return T.StructType()
    try:
        schema = workspace.session._parse_ddl(text)
    except failures.SPARK_FAILURES as error:
        raise invalid_option(
            f"The schema cannot be read: {failures.describe(error)}", 'Write "id INT, name STRING".'
        ) from None
    if not isinstance(schema, T.StructType):
        raise invalid_option("The schema names no columns.", 'Write "id INT, name STRING".')
    return T.StructType.fromJson(json.loads(re.sub(r'"(var)?char\(\d+\)"', '"string"', schema.json())))
