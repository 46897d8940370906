"""Calling a Python function for each alert, on a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from streamer.catalog.alerts import Alerts
from streamer.errors import StreamerError
from streamer.models import Alert

logger = logging.getLogger("streamer")

_POLL_SECONDS, _CLOSE_SECONDS = 0.5, 5


class Listener:
    """Passes a callback each alert that any process on the home raises after the listener is made."""

    def __init__(self, alerts: Alerts, callback: Callable[[Alert], object]) -> None:
        self._alerts = alerts
        self._callback = callback
        self._last_id = max((alert.alert_id for alert in alerts.latest(1)), default=0)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="streamer-listener", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop, after up to a few seconds for the alerts that are still waiting."""
        self._closing.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_SECONDS)

    def _listen(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_POLL_SECONDS)
            try:
                while found := self._alerts.after(self._last_id):
                    for alert in found:
                        self._tell(alert)
            except StreamerError as error:
                logger.debug("The alerts could not be read: %s", error.message)

    def _tell(self, alert: Alert) -> None:
        self._last_id = alert.alert_id
        try:
            self._callback(alert)
        except Exception as error:
            logger.warning("An alert's callback raised %s: %s", type(error).__name__, error)
