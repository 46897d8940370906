"""A small shop, with three levels of stream tables on a live streaming query."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from typing import Any

from streamer.api import Streamer
from streamer.cli import output, reports, terminal
from streamer.cli.output import Format
from streamer.errors import RefreshError

_SHOP = (
    "CREATE TABLE customers (id INT, name STRING, region STRING)",
    "CREATE TABLE orders (id INT, customer_id INT, amount DECIMAL(10,2))",
    "INSERT INTO customers VALUES (1, 'Corner Cafe', 'north'), (2, 'Bike Shed', 'north'), (3, 'Book Barge', 'south')",
    "INSERT INTO orders VALUES (1, 1, 30.00), (2, 2, 45.50), (3, 3, 120.00), (4, 1, 12.25)",
)
_PIPELINE = {
    "sales": "SELECT o.id, c.name, c.region, o.amount FROM orders o JOIN customers c ON o.customer_id = c.id",
    "region_totals": "SELECT region, COUNT(*) AS orders, SUM(amount) AS revenue FROM sales GROUP BY region",
    "strong_regions": "SELECT region, revenue FROM region_totals WHERE revenue >= 100",
}
_CHANGES = {
    "An order comes in": "INSERT INTO orders VALUES (5, 2, 60.00)",
    "A customer moves": "UPDATE customers SET region = 'east' WHERE id = 3",
    "An order is cancelled": "DELETE FROM orders WHERE id = 5",
}
_PATIENCE_SECONDS = 300

Rows = Counter[tuple[Any, ...]]


def run_demo() -> bool:
    """Run the demo, and say whether every table matched a recompute of its query."""
    with tempfile.TemporaryDirectory(prefix="streamer-demo-", ignore_cleanup_errors=True) as home:
        streamer = Streamer(home=home, catalog=f"sqlite:///{home}/catalog.db", project=False)
        terminal.say("A shop has customers and orders, in two Delta tables.", "bold")
        for statement in _SHOP:
            streamer.sql(statement)
        shown = {name: _create(streamer, name, query) for name, query in _PIPELINE.items()}
        terminal.show_progress(False)
        streamer.start()
        try:
            for title, statement in _CHANGES.items():
                terminal.say(f"\n{title}: {statement}", "bold")
                _follow(streamer, statement, shown)
        finally:
            streamer.stop()
        terminal.say("\nEach table, against a recompute of its query:", "bold")
        results = [streamer.verify(name) for name in _PIPELINE]
        output.show_models(results, ("name", "ok", "rows", "missing_rows", "extra_rows"), Format.table)
        is_right = all(result.ok for result in results)
        terminal.say(f"\nAll {len(results)} tables verified." if is_right else "\nA table differs from its query.")
        return is_right


def _create(streamer: Streamer, name: str, query: str) -> Rows:
    streamer.create_stream_table(name, query)
    terminal.say(f"\nCREATE STREAM TABLE {name} AS {query}", "bold")
    rows = _rows(streamer, name)
    output.show_rows(streamer.read(name).columns, sorted(rows.elements()), Format.table)
    return rows


def _follow(streamer: Streamer, statement: str, shown: dict[str, Rows]) -> None:
    """Make a change, and show it in each table as the stream brings it there."""
    seen = streamer.get_refresh_history(max_rows=1)[0].refresh_id
    streamer.sql(statement)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for name in _PIPELINE:
        while (record := streamer.get_refresh_history(name, 1)[0]).refresh_id <= seen:
            if time.monotonic() > deadline:
                message = f"The change did not reach {name} in {_PATIENCE_SECONDS} seconds."
                raise RefreshError("DEMO_TIMED_OUT", message, "Check that the machine has memory to spare.")
            time.sleep(0.1)
        terminal.say(f"  {reports.refresh_line(record)}")
        before, shown[name] = shown[name], _rows(streamer, name)
        for sign, style, rows in (("-", "red", before - shown[name]), ("+", "green", shown[name] - before)):
            for row in sorted(rows.elements()):
                terminal.say(f"      {sign} {', '.join(map(str, row))}", style)


def _rows(streamer: Streamer, name: str) -> Rows:
    return Counter(map(tuple, streamer.read(name).collect()))
