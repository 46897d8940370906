"""The valid name that is nearest to a wrong one."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(wrong: object, valid: Iterable[str], otherwise: str | None = None) -> str:
    """A hint. Unless one name is near, it is `otherwise`, or else the whole list."""
    spelled = {name.lower(): name for name in valid}
    found = get_close_matches(str(wrong).lower()[:200], spelled, n=1)
    return f"Did you mean {spelled[found[0]]}?" if found else otherwise or f"Use {', '.join(spelled.values())}."
