"""What stops a source."""

from __future__ import annotations


class Fault(Exception):
    """It has the parts of the error that the user will see."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
