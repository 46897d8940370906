"""The simple shapes of query: at each rate of change, as the data grows, and when rows only come."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchmarks import baselines
from benchmarks.by_hand import HANDLERS, ByHand
from benchmarks.measure import Case, heap_megabytes
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop

_NEIGHBOURS = 1000


def by_rate(run: Run, rows: int, percent: float) -> None:
    """Changes to keys from all over the table."""
    shapes = ["scan", "filter", "aggregate", "join", "join-aggregate"]
    count = round(rows * percent / 100)
    suite = f"{rows:,} rows, {percent:g}% changed"
    _measure(run, suite, shapes, rows, lambda shop: shop.change(count, scattered=True), with_auto=True)


def by_size(run: Run, rows: int) -> None:
    """The same change to neighbouring keys, on these rows and on ten times as many."""
    for size in (rows, 10 * rows):
        suite = f"{size:,} rows, {_NEIGHBOURS:,} neighbours changed"
        shapes = ["filter", "aggregate", "key-join"]
        _measure(run, suite, shapes, size, lambda shop: shop.change(_NEIGHBOURS, scattered=False))


def appends(run: Run, rows: int) -> None:
    suite = f"{rows:,} rows, {_NEIGHBOURS:,} inserted"
    _measure(run, suite, ["scan", "filter"], rows, lambda shop: shop.append(_NEIGHBOURS))


def _measure(
    run: Run, suite: str, shapes: Sequence[str], rows: int, change: Callable[[Shop], None], *, with_auto: bool = False
) -> None:
    if not (names := run.missing(suite, shapes)):
        return
    with run.home() as (streamer, folder):
        shop = Shop(streamer, rows, with_shipments="key-join" in names)
        full = baselines.for_large_queries(streamer.spark)
        cases = {name: Case(streamer.spark, suite, name) for name in names}
        tables = {name: name.replace("-", "_") for name in names}
        followers: dict[str, list[baselines.Floor | ByHand]] = {}
        for name, table in tables.items():
            shape = SHAPES[name]
            streamer.create_stream_table(f"{table}_differential", shape.query, refresh_mode="DIFFERENTIAL")
            if with_auto:
                streamer.create_stream_table(f"{table}_auto", shape.query)
            followers[name] = [baselines.Floor(streamer, f"{table}_differential", [shape.key], folder / "floor" / name)]
            followers[name] += [ByHand(streamer.spark, name, folder / "hand" / name)] if name in HANDLERS else []
        for _, counts in run.rounds:
            change(shop)
            for name, case in cases.items():
                case.refresh(streamer, f"{tables[name]}_differential", "differential", counts)
                if with_auto:
                    case.facts["AUTO chose"] = case.refresh(streamer, f"{tables[name]}_auto", "auto", counts).action
                for follower in followers[name]:
                    follower.follow(case, counts)
                if counts:
                    with case.timing("full"):
                        baselines.overwrite(full, SHAPES[name].query, folder / "full" / name)
        heap = heap_megabytes(streamer.spark)
        for name, case in cases.items():
            case.facts["heap MB"] = heap
            for mode in ("differential", "auto") if with_auto else ("differential",):
                case.verify(streamer, f"{tables[name]}_{mode}")
            for follower in followers[name]:
                if isinstance(follower, ByHand):
                    follower.verify(case)
            run.record(case)
