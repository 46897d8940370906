"""`/metrics`, `/healthz` and `/readyz`, over HTTP. They change nothing."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from streamer.catalog.home import Home
from streamer.catalog.store import Catalog
from streamer.errors import SetupError, StreamerError
from streamer.monitoring.metrics import Metrics


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def handle_error(self, *_: Any) -> None:
        """Print no traceback when a client hangs up."""


class Endpoints:
    """A running HTTP server. `trouble` says why the process should be restarted, if it should."""

    def __init__(self, catalog: Catalog, home: Home, trouble: Callable[[], str | None], host: str, port: int) -> None:
        self._services, self._trouble = catalog.services, trouble
        (registry := CollectorRegistry()).register(Metrics(catalog, home))
        self._metrics = make_wsgi_app(registry)
        try:
            kind = type("Server", (_Server,), {"address_family": socket.getaddrinfo(host, port)[0][0]})
            self._server: _Server = kind((host, port), _Handler)
        except (OSError, UnicodeError) as error:
            message = f"Metrics cannot be served on {host}, port {port}: {getattr(error, 'strerror', error)}."
            raise SetupError("PORT_UNAVAILABLE", message, "Set metrics_port to a free one, or to 0 for none.") from None
        self._server.set_app(self._answer)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, name="streamer-endpoints", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: dict[str, Any], respond: Callable[..., object]) -> Iterable[bytes]:
        path, status, text = request["PATH_INFO"], "503 Service Unavailable", "The catalog cannot be read."
        if request["REQUEST_METHOD"] != "GET":
            status, text = "405 Method Not Allowed", "Use GET."
        elif path == "/metrics":
            with suppress(StreamerError):
                return list(self._metrics(request, respond))
        elif path not in ("/healthz", "/readyz"):
            status, text = "404 Not Found", "There are /metrics, /healthz and /readyz."
        elif why := self._trouble() or (path == "/readyz" and self._why_unready()):
            text = why
        else:
            status, text = "200 OK", "ok"
        respond(status, [("Content-Type", "text/plain; charset=utf-8"), ("Allow", "GET")])
        return [f"{text}\n".encode()]

    def _why_unready(self) -> str | None:
        try:
            return None if self._services.has_joined() else "The service is neither active nor standing by."
        except StreamerError:
            return "The catalog cannot be read."
