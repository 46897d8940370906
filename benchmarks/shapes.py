"""The simple shapes of query: at each rate of change, as the data grows, and when rows only come."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from benchmarks import baselines
from benchmarks.by_hand import HANDLERS, ByHand
from benchmarks.measure import Case, Rounds, heap_megabytes
from benchmarks.run import Run
from benchmarks.shop import SHAPES, Shop
from streamer import Streamer

_NEIGHBOURS = 1000
# Scattered changes to this many rows take minutes a round. So only AUTO, which learns from them, has the warm-up
# rounds, and one round is measured.
_LONG_ROWS = 10_000_000
# Past this many changed rows, the hand-written merges would take most of the run.
_MOST_MERGED = 500_000


def by_rate(run: Run, rows: int, percent: float, names: Collection[str] = ()) -> None:
    """Changes to keys from all over the table."""
    shapes = [name for name in ("scan", "filter", "aggregate", "join", "join-aggregate") if not names or name in names]
    count = round(rows * percent / 100)
    suite = f"{rows:,} rows, {percent:g}% changed"
    change = partial(Shop.change, count=count, scattered=True)
    _measure(run, suite, shapes, rows, change, with_auto=True, with_merges=count <= _MOST_MERGED)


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
    run: Run,
    suite: str,
    shapes: Sequence[str],
    rows: int,
    change: Callable[[Shop], None],
    *,
    with_auto: bool = False,
    with_merges: bool = True,
) -> None:
    if not (names := run.missing(suite, shapes)):
        return
    with run.home() as (streamer, folder):
        shop, rounds = Shop(streamer, rows, with_shipments="key-join" in names), run.rounds
        full = baselines.for_large_queries(streamer.spark)
        cases = {name: Case(streamer.spark, suite, name) for name in names}
        for name in names if with_auto else ():
            streamer.create_stream_table(_table(name, "auto"), SHAPES[name].query)
        if with_auto and rows >= _LONG_ROWS:
            for _ in range(rounds.warmup):
                change(shop)
                for name in names:
                    streamer.refresh_stream_table(_table(name, "auto"))
            rounds = Rounds(0, 1)
        for name in names:
            streamer.create_stream_table(_table(name, "differential"), SHAPES[name].query, refresh_mode="DIFFERENTIAL")
        merges = {name: _merges(streamer, name, folder) if with_merges else [] for name in names}
        for _, counts in rounds:
            change(shop)
            for name, case in cases.items():
                case.refresh(streamer, _table(name, "differential"), "differential", counts)
                if with_auto:
                    case.facts["AUTO chose"] = case.refresh(streamer, _table(name, "auto"), "auto", counts).action
                for merge in merges[name]:
                    merge.follow(case, counts)
                if counts:
                    with case.timing("full"):
                        baselines.overwrite(full, SHAPES[name].query, folder / "full" / name)
        heap = heap_megabytes(streamer.spark)
        for name, case in cases.items():
            case.facts["heap MB"] = heap
            modes = ("differential", "auto") if with_auto else ("differential",)
            kept = [(mode, streamer.read(_table(name, mode))) for mode in modes]
            # A baseline that did less than the whole job would be no measure.
            kept += [("by hand", merge.rows) for merge in merges[name] if isinstance(merge, ByHand)]
            recomputed = folder / "full" / name
            case.problems += [f"{way} is wrong" for way, found in kept if not baselines.is_same(found, recomputed)]
            run.record(case)


def _table(shape: str, mode: str) -> str:
    return f"{shape.replace('-', '_')}_{mode}"


def _merges(streamer: Streamer, shape: str, folder: Path) -> list[baselines.Floor | ByHand]:
    floor = baselines.Floor(streamer, _table(shape, "differential"), [SHAPES[shape].key], folder / "floor" / shape)
    return [floor, ByHand(streamer.spark, shape, folder / "hand" / shape)] if shape in HANDLERS else [floor]
