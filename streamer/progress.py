"""What Streamer is doing now. The command line shows it; a program can attach its own log handler."""

from __future__ import annotations

import logging

logger = logging.getLogger("streamer.progress")


def report(activity: str) -> None:
    logger.info("%s", activity)
