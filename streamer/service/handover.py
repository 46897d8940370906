"""A manual refresh beside a running service is done by that service. The caller then needs no Spark."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from streamer import progress
from streamer.catalog.services import Services
from streamer.errors import RefreshError, StreamerError
from streamer.models import RefreshResult

logger = logging.getLogger("streamer")

_LOOK_SECONDS = 0.05


def ask(services: Services, name: str, *, force_full: bool, ignore_gates: bool) -> RefreshResult | None:
    """None if no service is there to do it, or is there any longer."""
    if not services.is_led_by_another():
        return None
    progress.report(f"Waiting for the service to refresh {name}")
    id = services.ask(name, force_full=force_full, ignore_gates=ignore_gates)
    try:
        while True:
            is_served, request = services.is_led_by_another(), services.request(id)
            if (result := request.outcome() if request else None) or not (request and is_served):
                return result
            time.sleep(_LOOK_SECONDS)
    finally:
        services.withdraw(id)


def serve(
    services: Services, refresh: Callable[[str, bool, bool], RefreshResult], is_alive: Callable[[], bool]
) -> None:
    """Do the oldest that is waiting. One that this service cannot finish is left to the next, or to its caller."""
    if (request := services.next_request()) is None:
        return
    outcome: RefreshResult | StreamerError
    try:
        outcome = refresh(request.name, request.force_full, request.ignore_gates)
    except StreamerError as error:
        outcome = error
    except Exception as error:
        logger.debug("A refresh failed here:", exc_info=error)
        outcome = RefreshError("INTERNAL_ERROR", f"{type(error).__name__}: {error}", "See the service's log.")
    if is_alive() and services.is_leading():
        services.answer(request, outcome)
