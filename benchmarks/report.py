"""The results of a run, as tables and as a chart."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from benchmarks.measure import Result
from streamer.cli import output, terminal
from streamer.cli.output import Format

_COLUMNS = [
    "suite",
    "case",
    "method",
    "seconds",
    "against_differential",
    "jobs",
    "rows_read",
    "megabytes_read",
    "check",
]


def show(results: Sequence[Result], format: Format) -> None:
    rows = [
        [
            result.suite,
            result.case,
            method,
            figures.seconds,
            round(ratio, 2) if (ratio := result.ratio(method, "differential")) else None,
            figures.jobs,
            figures.rows_read,
            round(figures.bytes_read / 2**20, 1),
            "; ".join(result.problems) or "equal",
        ]
        for result in results
        for method, figures in result.methods.items()
    ]
    output.show_rows(_COLUMNS, rows, format)
    for suite, group in groupby(results, lambda result: result.suite):
        cases = list(group)
        for other in ("full", "DuckDB"):
            if speedups := [ratio for result in cases if (ratio := result.ratio(other, "differential"))]:
                mean, ends = statistics.geometric_mean(speedups), f"{min(speedups):.1f}x to {max(speedups):.1f}x"
                terminal.note(f"{suite}: {mean:.1f}x {other} in geometric mean, from {ends}.")
        for result in cases:
            if result.facts:
                terminal.note(
                    f"  {result.case}: {', '.join(f'{name} {value}' for name, value in result.facts.items())}"
                )


def chart(results: Sequence[Result], file: Path) -> None:
    """A panel for each suite, with each method's seconds on a logarithmic scale."""
    # Importing it takes a second, and builds a cache of fonts.
    from matplotlib.figure import Figure

    suites = {suite: list(group) for suite, group in groupby(results, lambda result: result.suite)}
    methods = list(dict.fromkeys(method for result in results for method in result.methods))
    heights = [len(cases) + 2 for cases in suites.values()]
    figure = Figure(figsize=(8, 0.24 * sum(heights) + 1), layout="constrained")
    panels = figure.subplots(len(suites), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for panel, (suite, cases) in zip(panels, suites.items(), strict=True):
        for number, method in enumerate(methods):
            points = [(case.methods[method].seconds, row) for row, case in enumerate(cases) if method in case.methods]
            seconds, rows = zip(*points, strict=True) if points else ((), ())
            panel.plot(seconds, rows, "osD^vPX"[number % 7], color=f"C{number}", label=method, markersize=5)
        panel.set_yticks(range(len(cases)), [case.case for case in cases])
        panel.set(xscale="log", ylim=(len(cases) - 0.5, -0.5))
        panel.set_title(suite, loc="left", fontsize="medium")
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel("seconds for one refresh")
    panels[-1].xaxis.set_major_formatter("{x:g}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=len(methods), frameon=False)
    figure.savefig(file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None)
