"""Calls that a running service makes for other processes, which then need no Spark."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import JsonValue

from streamer import progress
from streamer.catalog.services import Services
from streamer.errors import RefreshError, StreamerError

logger = logging.getLogger("streamer")

Calls = Mapping[str, Callable[..., Any]]
"""By name. Their arguments are plain values, their results are never None, and the caller's session has no say.

Each must be harmless when it is repeated, or made after its caller has died.
"""

_LOOK_SECONDS = 0.05


def ask(services: Services, call: str, **arguments: JsonValue) -> JsonValue:
    """None if no service is there to do it, or is there any longer."""
    if not services.is_led_by_another():
        return None
    progress.report(f"Waiting for the service to {call} {arguments.get('name', 'tables')}")
    id = services.ask(call, arguments)
    try:
        while True:
            is_served, request = services.is_led_by_another(), services.request(id)
            if (result := request.outcome() if request else None) is not None or not (request and is_served):
                return result
            time.sleep(_LOOK_SECONDS)
    finally:
        services.withdraw(id)


def serve(services: Services, calls: Calls, is_alive: Callable[[], bool]) -> None:
    """Do the oldest that is waiting. One that this service cannot finish is left to the next, or to its caller."""
    if (request := services.next_request()) is None:
        return
    try:
        outcome = calls[request.call](**(request.model_extra or {}))
    except StreamerError as error:
        outcome = error
    except Exception as error:
        logger.debug("A call failed here:", exc_info=error)
        outcome = RefreshError("INTERNAL_ERROR", f"{type(error).__name__}: {error}", "See the service's log.")
    if is_alive() and services.is_leading():
        services.answer(request, outcome)
