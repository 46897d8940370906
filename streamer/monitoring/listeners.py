"""Calling a Python function for each alert, on a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from streamer.catalog.alerts import Alerts
from streamer.errors import StreamerError
from streamer.models import Alert

logger = logging.getLogger("streamer")

_LOOK_SECONDS, _PATIENCE_SECONDS = 0.5, 5


class Listener:
    """It hears the alerts of every process on the home, from when it is made."""

    def __init__(self, alerts: Alerts, callback: Callable[[Alert], object]) -> None:
        self._alerts = alerts
        self._callback = callback
        self._heard = max((alert.alert_id for alert in alerts.latest(1)), default=0)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="streamer-listener", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """The alerts that are waiting get a few seconds to be heard."""
        self._closing.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(_PATIENCE_SECONDS)

    def _listen(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_LOOK_SECONDS)
            try:
                while found := self._alerts.after(self._heard):
                    for alert in found:
                        self._tell(alert)
            except StreamerError as error:
                logger.debug("The alerts could not be read: %s", error.message)

    def _tell(self, alert: Alert) -> None:
        self._heard = alert.alert_id
        try:
            self._callback(alert)
        except Exception as error:
            logger.warning("An alert's callback raised %s: %s", type(error).__name__, error)
