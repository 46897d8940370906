"""What stops a source."""

from __future__ import annotations

NEW_SNAPSHOT = "Have the connector take a snapshot of the whole table, and the source resyncs by itself."


class Fault(Exception):
    """It has the parts of the error that the user will see."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
