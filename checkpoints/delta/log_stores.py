"""Whether two drivers can be kept from making the same commit."""

from __future__ import annotations

from collections.abc import Mapping

_WITHOUT_RENAME = ("s3", "s3a", "s3n")


def takes_one_driver(settings: Mapping[str, str], location: str) -> bool:
    """On S3, Delta's default log store looks for a commit's file and then writes it, so the later writer wins."""
    if (scheme := location.partition(":")[0].lower()) not in _WITHOUT_RENAME:
        return False
    keys = (f"{prefix}delta.logStore.{name}" for name in (f"{scheme}.impl", "class") for prefix in ("spark.", ""))
    chosen = next((settings[key] for key in keys if key in settings), None)
    return chosen is None or chosen.endswith("S3SingleDriverLogStore")
