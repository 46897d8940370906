"""The kinds of value that several options and arguments take, in each of their spellings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator

from streamer.errors import invalid_option


def _texts(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return {key: str(v).lower() if isinstance(v, (bool, int)) else v for key, v in value.items()}


Texts = Annotated[dict[str, str], BeforeValidator(_texts)]
Location = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]


def row_count(max_rows: int) -> int:
    if not isinstance(max_rows, int) or max_rows < 0:
        raise invalid_option(f"max_rows cannot be {max_rows!r}.", "Give a count of rows.")
    return max_rows
