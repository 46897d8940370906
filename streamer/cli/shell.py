"""An interactive shell for SQL, with history."""

from __future__ import annotations

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory

from streamer.api import Streamer
from streamer.cli import output, terminal
from streamer.cli.output import Format
from streamer.errors import StreamerError
from streamer.spark import failures
from streamer.sql_text import split_statements, tokens

_LEAVING = ("exit", "quit", "\\q")


def run_shell(streamer: Streamer, format: Format) -> None:
    def names() -> list[str]:
        return sorted({name for table in streamer.status() for name in (table.name, *table.sources)})

    # What is typed may hold a secret.
    history = platformdirs.user_state_path("streamer", ensure_exists=True) / "sql_history"
    history.touch(0o600)
    session: PromptSession[str] = PromptSession(
        "streamer> ",
        history=FileHistory(history),
        multiline=Condition(lambda: not _is_whole(session.default_buffer.text)),
        prompt_continuation="       -> ",
        completer=WordCompleter(names, ignore_case=True),
        complete_while_typing=False,
    )
    terminal.note("End a statement with a semicolon. Ctrl-C cancels it, and Ctrl-D leaves.")
    while True:
        try:
            if _is_leaving(text := session.prompt()):
                return
            _run(streamer, text, format)
        except KeyboardInterrupt:
            terminal.end_progress()
        except EOFError:
            return


def _is_leaving(text: str) -> bool:
    return text.strip().rstrip(";").lower() in _LEAVING


def _is_whole(text: str) -> bool:
    """Whether Enter should submit the text. A token that is a lone quote or `/*` means that one is still open."""
    found = [token.text for token in tokens(text)]
    return not found or _is_leaving(text) or (found[-1] == ";" and not {"'", '"', "`", "/*"} & set(found))


def _run(streamer: Streamer, text: str, format: Format) -> None:
    try:
        with failures.translating():
            for statement in split_statements(text):
                if (rows := streamer.sql(statement)).columns:
                    output.show_frame(rows, format)
    except StreamerError as error:
        terminal.end_progress()
        terminal.show_error(error)
    terminal.end_progress()
