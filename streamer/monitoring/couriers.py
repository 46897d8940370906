"""Taking the catalog's alerts to a webhook and to Kafka: in order, at least once, and never on a refresh's thread."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from http.client import HTTPException
from urllib import request
from urllib.error import HTTPError, URLError

from streamer.catalog.records import Delivery
from streamer.catalog.store import Catalog
from streamer.cdc import secrets
from streamer.cdc.faults import Fault
from streamer.errors import StreamerError
from streamer.models import Alert
from streamer.models.definitions.settings import Settings
from streamer.models.definitions.source_options import Destination, stated
from streamer.sources import producing

logger = logging.getLogger("streamer")

_TIMEOUT_SECONDS, _REST_SECONDS = 5, 10
# These statuses are about one message, which would be refused again.
_REFUSED = (400, 413, 422)
# How old an alert may be for a receiver that was down, and for one that is new.
_MAX_AGE, _MAX_AGE_AT_FIRST = timedelta(days=1), timedelta(hours=1)


@dataclass
class Courier:
    """Delivers alerts to one receiver, and records in the catalog how far it has got."""

    catalog: Catalog
    receiver: str
    is_set: Callable[[Settings], object]
    send: Callable[[Settings, Alert], None]
    _retry_at: float = 0
    _was_set: bool = True

    def step(self) -> None:
        """Send what is waiting, up to the first failure."""
        settings, alerts = self.catalog.world().settings(), self.catalog.alerts
        # Once a receiver is unset, one more pass clears its old error.
        was_set, self._was_set = self._was_set, bool(self.is_set(settings))
        if not (was_set or self._was_set):
            return
        known = alerts.deliveries().get(self.receiver)
        since = datetime.now(timezone.utc) - (_MAX_AGE if known else _MAX_AGE_AT_FIRST)
        waiting = alerts.after(known.alert_id if known else 0, since) if self.is_set(settings) else []
        if known and known.error and not waiting:
            alerts.put_delivery(Delivery(receiver=self.receiver, alert_id=known.alert_id))
        for alert in waiting if time.monotonic() >= self._retry_at else ():
            try:
                self.send(settings, alert)
            except (Fault, StreamerError) as error:
                if not (known and known.error):
                    logger.warning("Alerts do not reach the %s receiver: %s", self.receiver, error.message)
                alerts.put_delivery(Delivery(receiver=self.receiver, alert_id=alert.alert_id - 1, error=error.message))
                self._retry_at = time.monotonic() + _REST_SECONDS
                return
            alerts.put_delivery(Delivery(receiver=self.receiver, alert_id=alert.alert_id))


def couriers(catalog: Catalog) -> list[Courier]:
    return [
        Courier(catalog, "webhook", lambda settings: settings.alert_webhook, _post),
        Courier(catalog, "kafka", lambda settings: settings.alert_kafka_servers, _produce),
    ]


class _NoRedirects(request.HTTPRedirectHandler):
    """A redirected POST would be repeated as a GET, and seem to succeed."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(settings: Settings, alert: Alert) -> None:
    """No message shows the URL, whose path is often a password."""
    url = secrets.resolved(settings.alert_webhook or "")
    # Chat services show the field `text`, and read these three characters as markup.
    text = alert.message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps(alert.model_dump(mode="json") | {"text": text}).encode()
    try:
        if not url.startswith(("http://", "https://")):
            raise ValueError
        post = request.Request(url, body, {"Content-Type": "application/json"})
        request.build_opener(_NoRedirects).open(post, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        if error.code in _REFUSED:
            logger.warning("The webhook refused alert %d with status %d.", alert.alert_id, error.code)
            return
        raise Fault("ALERT_NOT_SENT", f"It answered {error.code}.", "") from None
    except (OSError, HTTPException, ValueError) as error:
        why = error.reason if isinstance(error, URLError) else error if isinstance(error, OSError) else "not HTTP"
        raise Fault("ALERT_NOT_SENT", f"It cannot be reached: {why}.", "") from None


def _produce(settings: Settings, alert: Alert) -> None:
    address = {"bootstrap_servers": settings.alert_kafka_servers, "topic": settings.alert_kafka_topic}
    # These options come from this process or have been checked for plain secrets, so they are not checked again.
    destination = stated(Destination, address).model_copy(update={"kafka_options": settings.alert_kafka_options})
    producing.send([(alert.subject.encode(), alert.model_dump_json().encode())], destination)
