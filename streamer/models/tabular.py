"""Results that a notebook shows as tables."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

from pydantic import BaseModel

P = ParamSpec("P")
M = TypeVar("M", bound=BaseModel)

_MOST_ROWS = 200


class Result(BaseModel):
    def _repr_html_(self) -> str:
        hidden = {name for name, field in type(self).model_fields.items() if not field.repr}
        return _table(["field", "value"], self.model_dump(mode="json", exclude=hidden).items())


class Results(list[M]):
    def _repr_html_(self) -> str | None:
        if not self:
            return None
        rows = [model.model_dump(mode="json") for model in self[:_MOST_ROWS]]
        rest = f"<p>The first {_MOST_ROWS} of {len(self)} rows.</p>" if len(self) > _MOST_ROWS else ""
        return _table(rows[0], (row.values() for row in rows)) + rest


def tabular(call: Callable[P, list[M]]) -> Callable[P, list[M]]:
    @wraps(call)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> list[M]:
        return Results(call(*arguments, **keywords))

    return wrapped


def _table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines: Sequence[str] = [_line("th", columns), *(_line("td", row) for row in rows)]
    # The class keeps Jupyter from reading dollar signs as mathematics.
    return f'<table class="tex2jax_ignore">{"".join(lines)}</table>'


def _line(tag: str, values: Iterable[object]) -> str:
    texts = ("" if v is None else v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
