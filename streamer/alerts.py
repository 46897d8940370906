"""Events that someone should hear of. Each is a warning of the logger `streamer.alerts`, with its `event` and `subject`."""

from __future__ import annotations

import logging

logger = logging.getLogger("streamer.alerts")


def send(event: str, subject: str, message: str) -> None:
    logger.warning("%s", message, extra={"event": event, "subject": subject})
