"""The errors that stop a source."""

from __future__ import annotations

NEW_SNAPSHOT = "Have the connector take a snapshot of the whole table, and the source resyncs by itself."


def message_at(topic: str, partition: int, offset: int) -> str:
    return f"topic {topic}, partition {partition}, offset {offset}"


class Fault(Exception):
    """An error that stops a source, with the code, message and hint to show, and the `column` concerned, if any."""

    def __init__(self, code: str, message: str, hint: str, column: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.column = column
