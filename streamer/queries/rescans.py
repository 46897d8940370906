"""The parts of a query whose refresh costs in proportion to a whole table, and not to the change."""

from __future__ import annotations

from rich.filesize import decimal

from streamer.models import Rescan
from streamer.operators.explanation import rescans_of
from streamer.queries.compilation import CompiledQuery
from streamer.spark.heads import Heads

_WHEN = {
    "changes": "for some changes",
    "time": "whenever its view of the clock moves on, though no source has changed",
    "refreshes": "at every refresh, though no source has changed",
}


def rescans(query: CompiledQuery, heads: Heads) -> list[Rescan]:
    def sized(view: str) -> str:
        source = query.resolution.sources[view]
        head = heads.find(source.dependency.location) if source.seen_schema else None
        return source.dependency.title + (f" ({decimal(head.size)})" if head else "")

    found = []
    for note in rescans_of(query.program) if query.program and query.is_differential else ():
        cost = f"reads all of {', '.join(map(sized, note.sources)) or 'its stored rows'}"
        cost += "" if note.cause == "changes" else ", and rewrites each row that the clock changes,"
        found.append(Rescan(operator=note.operator, when=_WHEN[note.cause], cost=cost))
    return list({rescan.text: rescan for rescan in found}.values())
