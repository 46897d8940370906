"""The dashboard's main screen. Whatever may take time is done on another thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, Footer, Input, Static

from streamer.api import Streamer
from streamer.cli import reports
from streamer.cli.dashboard import pages
from streamer.cli.dashboard.cells import style_of
from streamer.cli.dashboard.snapshot import Snapshot
from streamer.cli.dashboard.views import VIEWS, Row
from streamer.cli.terminal import as_error, plain
from streamer.models import RefreshResult


class Dashboard(App[None]):
    CSS_PATH = "app.tcss"
    TITLE = "streamer top"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number + 1), f"view({number})", show=False) for number in range(len(VIEWS))),
        Binding("j", "move(1)", show=False),
        Binding("k", "move(-1)", show=False),
        Binding("escape", "clear_filter", show=False),
        Binding("S", "reverse", show=False),
        Binding("d", "delta_sql", "SQL"),
        Binding("r", "refresh_table", "Refresh"),
        Binding("p", "pause", "Pause"),
        Binding("P", "resume", "Resume"),
        Binding("A", "rearm", "Re-arm"),
        Binding("slash", "filter", "Filter"),
        Binding("s", "sort", "Sort"),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(self, streamer: Streamer, interval: float = 2) -> None:
        super().__init__()
        self._streamer, self._interval = streamer, interval
        self._snapshot: Snapshot | None = None
        self._is_polling = False
        self._view = VIEWS[0]
        self._rows: list[Row] = []
        self._order: tuple[int | None, bool] = None, False
        """The column that the rows are sorted by, and whether that is backwards."""
        self._ribbon, self._tabs, self._note = (Static(id=name) for name in ("ribbon", "tabs", "note"))
        self._list: DataTable[Text] = DataTable(id="list", cursor_type="row", cursor_foreground_priority="renderable")
        self._filter = Input(placeholder="Show only the rows that have this text", id="filter", compact=True)

    def compose(self) -> ComposeResult:
        yield from (self._ribbon, self._tabs, self._list, self._filter, self._note, Footer(compact=True))

    def on_mount(self) -> None:
        self._list.focus()
        self._poll()
        self.set_interval(self._interval, self._poll)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action == "quit" or len(self.screen_stack) == 1

    def action_view(self, number: int) -> None:
        self._view, self._order, self._rows = VIEWS[number], (None, False), []
        self._draw()

    def action_move(self, step: int) -> None:
        self._list.move_cursor(row=self._list.cursor_row + step)

    def action_sort(self) -> None:
        following = 0 if self._order[0] is None else self._order[0] + 1
        self._order = following if following < len(self._view.columns) else None, False
        self._draw()

    def action_reverse(self) -> None:
        self._order = self._order[0], not self._order[1]
        self._draw()

    def action_filter(self) -> None:
        self._filter.display = True
        self._filter.focus()

    def action_clear_filter(self) -> None:
        self._filter.value, self._filter.display = "", False
        self._list.focus()

    def action_delta_sql(self) -> None:
        if name := self._chosen():
            waiting = f"Planning {name}. The first plan starts Spark."
            self.push_screen(pages.Page(waiting, lambda: reports.explanation_lines(self._streamer.explain(name))))

    def action_refresh_table(self) -> None:
        self._steer("Refreshing", self._streamer.refresh_stream_table)

    def action_pause(self) -> None:
        self._steer("Pausing", self._streamer.suspend_stream_table, "Stop refreshing {}?")

    def action_resume(self) -> None:
        self._steer("Resuming", self._streamer.resume_stream_table)

    def action_rearm(self) -> None:
        self._steer("Re-arming", self._streamer.reset_fuse, "Apply the changes that blew the fuse of {}?")

    def on_input_changed(self) -> None:
        self._draw()

    def on_input_submitted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self._list.focus()

    def on_data_table_row_highlighted(self) -> None:
        self._show_note()

    def on_data_table_row_selected(self) -> None:
        if name := self._chosen():
            self.push_screen(pages.Page(name, partial(pages.detail, self._streamer, name)))

    def _steer(self, doing: str, call: Callable[[str], object], question: str | None = None) -> None:
        def go(is_wanted: bool | None) -> None:
            if is_wanted and name:
                self._tell(f"{doing} {name}")
                self._call(partial(call, name))

        if (name := self._chosen()) and question:
            self.push_screen(pages.Question(question.format(name)), go)
        else:
            go(True)

    @work(thread=True)
    def _call(self, call: Callable[[], object]) -> None:
        try:
            if isinstance(result := call(), RefreshResult):
                changes = f"+{result.rows_inserted} -{result.rows_deleted}"
                self._tell(f"{result.name}: {result.action} {changes} {result.reason or ''}")
        except Exception as error:
            self.notify(plain(str(as_error(error))), severity="error", timeout=15, markup=False)
        self.call_from_thread(self._poll)

    def _tell(self, text: str) -> None:
        self.notify(plain(text), markup=False)

    def _poll(self) -> None:
        if not self._is_polling:
            self._is_polling = True
            self._load_snapshot()

    @work(thread=True)
    def _load_snapshot(self) -> None:
        try:
            self._snapshot = Snapshot(self._streamer, self._snapshot)
            self.call_from_thread(self._draw)
        except Exception as error:
            self.call_from_thread(self._ribbon.update, Text(plain(as_error(error).message), "bold red"))
        finally:
            self._is_polling = False

    def _draw(self) -> None:
        """Show the latest snapshot. The cursor stays on its row, wherever that has moved."""
        if (now := self._snapshot) is None:
            return
        word, _, rest = reports.summary_line(now.summary).partition(" ")
        self._ribbon.update(Text.assemble((word, style_of(word)), rest, (f"  {now.time.astimezone():%H:%M:%S}", "dim")))
        titles = (Text(f"{n} {v.title}", "reverse" if v is self._view else "") for n, v in enumerate(VIEWS, 1))
        self._tabs.update(Text(" ").join(titles))
        was, (column, is_reversed), wanted = self._row(), self._order, self._filter.value.lower()
        rows = [row for row in self._view.rows(now) if any(wanted in cell.shown.plain.lower() for cell in row.cells)]
        rows = rows if column is None else sorted(rows, key=lambda row: row.cells[column].order)
        self._rows, left, top = rows[::-1] if is_reversed else rows, *self._list.scroll_offset
        self._list.clear(columns=True)
        marks = {column: " ▼" if is_reversed else " ▲"}
        for n, title in enumerate(self._view.columns):
            # Textual would measure the cells only when it is next idle, and until then show them cut short.
            texts = [Text(title + marks.get(n, "")), *(row.cells[n].shown for row in rows)]
            self._list.add_column(texts[0], width=max(text.cell_len for text in texts))
        self._list.add_rows([cell.shown for cell in row.cells] for row in self._rows)
        self._list.move_cursor(row=next((n for n, row in enumerate(self._rows) if was and row.key == was.key), 0))
        if was:
            self._list.scroll_to(left, top, animate=False)
        self._show_note()

    def _show_note(self) -> None:
        empty = "No row has that text." if self._filter.value else self._view.empty
        self._note.update(Text(plain(row.note or "") if (row := self._row()) else empty))

    def _row(self) -> Row | None:
        return self._rows[self._list.cursor_row] if 0 <= self._list.cursor_row < len(self._rows) else None

    def _chosen(self) -> str | None:
        if not ((row := self._row()) and row.table):
            self._tell("Choose a stream table first.")
        return row.table if row else None
