"""Events that someone should hear of. Each is logged as a warning, with its `event` and its `subject`."""

from __future__ import annotations

import logging

logger = logging.getLogger("streamer.alerts")


def send(event: str, subject: str, message: str) -> None:
    logger.warning("%s", message, extra={"event": event, "subject": subject})
