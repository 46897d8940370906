"""A home with a catalog and no tables on disk, for whatever reads only the catalog."""

import json
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from streamer import RefreshRecord, Streamer
from tests.harness.records import having, table

HOSTILE = '=cmd|"[bold red]x[/]" \x1b[31m<b>&amp;\\N#1;\n}]'


def ago(seconds):
    return datetime.now(timezone.utc) - timedelta(seconds=seconds)


def record(st, name, action="DIFFERENTIAL", ms=100, **more):
    own = {"start_time": ago(0), "initiated_by": "STREAM", "cause": None} | more
    st._catalog.refreshes.add(name, RefreshRecord(name=name, action=action, duration_ms=ms, **own))


def troubled(home):
    """`sales` is well, `totals` is stale, `broken` fails and `bulk` has blown its fuse."""
    st, error = Streamer(home=home, project=False), f"[DIVIDE_BY_ZERO] {HOSTILE}"
    broken = table("broken", "1h", "sales", "totals", diamond_consistency="none")
    tables = [
        having(table("sales", "2m", "orders", HOSTILE), fresh_at=ago(5)),
        having(table("totals", "10s", "sales"), fresh_at=ago(600)),
        having(broken, fresh_at=ago(50), consecutive_errors=2, last_error=error),
        having(
            table("bulk", "1h", "orders", fuse="on"), fresh_at=ago(20), blown_at=ago(9), blow_reason="9 rows changed"
        ),
    ]
    for each in tables:
        st._catalog.add(having(each, definition=having(each.definition, query=f"SELECT '{HOSTILE}'")))
    record(st, "sales", "FULL", 800, initiated_by="INITIAL", reason="this is its first load", rows_inserted=7)
    for ms in (100, 300):
        record(st, "sales", ms=ms, rows_inserted=2, rows_deleted=1)
    record(st, "broken", None, status="FAILED", error_message=error)
    st._catalog.alerts.send("refresh_failed", "broken", HOSTILE)
    return st


@contextmanager
def webhook():
    """It keeps what it is sent in `heard`, for as long as its `status` is 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.heard += [body] if server.status == 200 else []
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/hook/s3cret"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
