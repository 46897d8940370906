"""What a refresh did and how a table is maintained, in words."""

from __future__ import annotations

import textwrap

from streamer.cli import terminal
from streamer.models import Explanation, RefreshRecord


def refresh_line(record: RefreshRecord) -> str:
    start = f"{record.start_time.astimezone():%H:%M:%S}  {record.name}"
    if record.status != "COMPLETED":
        return f"{start}  {record.status}  {record.error_message or record.reason}"
    notes = [*filter(None, [record.reason]), *(f"rescanned for {operator}" for operator in record.rescanned)]
    changes = f"+{record.rows_inserted} -{record.rows_deleted}"
    return f"{start}  {record.action}  {changes}  {record.duration_ms / 1000:.1f} s" + "".join(
        f"  ({n})" for n in notes
    )


def show_explanation(explanation: Explanation) -> None:
    terminal.say(
        f"{explanation.name} is {explanation.mode}" + (f": {explanation.reason}" if explanation.reason else ""), "bold"
    )
    terminal.say(textwrap.indent(explanation.query, "  "))
    for plan in explanation.plans:
        is_last = plan is explanation.plans[-1]
        terminal.say(f"\n{'The table' if is_last else f'State {plan.stage}'}: {plan.table}", "bold")
        for note in explanation.operators:
            if note.stage == plan.stage:
                terminal.say(f"{'  ' * (note.depth + 1)}{note.operator}  [{note.strategy}]")
        terminal.say(f"  Helper columns: {', '.join(plan.helper_columns)}")
        terminal.say(f"\n  Plan, for changes in {', '.join(explanation.changed) or 'no source'}:")
        for number, step in enumerate(plan.steps, 1):
            terminal.say(f"  {number}. {textwrap.indent(step, '     ').lstrip()}")
