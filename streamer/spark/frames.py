"""Pydantic models as the rows of a DataFrame."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

_TYPES: dict[object, str] = {int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", datetime: "TIMESTAMP"}


def frame(spark: SparkSession, kind: type[BaseModel], rows: Sequence[BaseModel]) -> DataFrame:
    """The rows go in as one JSON literal, so the executors need no Python. A nested model becomes JSON text."""
    columns = ", ".join(f"`{name}`: {_type(field.annotation)}" for name, field in kind.model_fields.items())
    text = json.dumps([row.model_dump(mode="json") for row in rows])
    parsed = F.from_json(F.lit(text), f"ARRAY<STRUCT<{columns}>>", {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))


def _type(annotation: Any) -> str:
    if get_origin(annotation) in (Union, UnionType):
        return _type(get_args(annotation)[0])
    return "ARRAY<STRING>" if get_origin(annotation) is list else _TYPES.get(annotation, "STRING")
