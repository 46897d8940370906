"""What the catalog alone tells of a home: through the API, the command and HTTP."""

import csv
import io
import json
import re
import shlex
import threading
from contextlib import closing
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from streamer import DefinitionError, NotFoundError, PendingChanges, SetupError, Streamer
from streamer.catalog import refreshes
from streamer.catalog.controls import WatermarkGroup
from streamer.catalog.records import Survey
from streamer.cli import examples, running
from streamer.cli.application import app
from streamer.monitoring import couriers, watch
from tests.harness.command import as_json, streamer
from tests.harness.delta import eventually
from tests.harness.homes import HOSTILE, ago, record, troubled, webhook
from tests.harness.records import having, table


@pytest.fixture
def home(tmp_path):
    return troubled(tmp_path)


def events(st):
    return [(alert.event, alert.subject) for alert in reversed(st.alerts())][1:]


def test_health_names_each_fault_with_its_remedy(home, tmp_path):
    checks = as_json(tmp_path, "health", "--quick", status=1, JAVA_HOME=tmp_path)
    found = {own["check_name"]: own for own in checks if own["severity"] != "OK"}
    assert list(found) == ["error_tables", "blown_fuses", "scheduler_running", "stale_tables"]
    assert "try_divide" in found["error_tables"]["remedy"] and "reset-fuse bulk" in found["blown_fuses"]["remedy"]
    assert found["stale_tables"]["detail"].startswith("totals is 6")
    summary = home.health_summary()
    assert (summary.status, summary.error_count, summary.suspended_count, summary.stale_count) == ("CRITICAL", 1, 1, 1)


def test_reading_the_catalog_loads_no_slow_library(home, tmp_path):
    loaded = streamer(tmp_path, "status", status=1, PYTHONPROFILEIMPORTTIME=1).stderr
    assert set(re.findall(r"(?m) (sqlalchemy|pyspark|kafka|sqlglot|textual|alembic)$", loaded)) == {"sqlalchemy"}


def test_health_still_answers_where_spark_cannot_start(home, tmp_path):
    assert "ERROR source_logs" in streamer(tmp_path, "health", status=1, JAVA_HOME=tmp_path).stdout


@pytest.mark.parametrize(
    ("when", "options", "behind", "is_stale"),
    [
        ("1m", {}, 170, False),
        ("1m", {}, 190, True),
        ("1m", {"tier": "cold"}, 1000, False),
        ("1m", {"tier": "frozen"}, 10**7, False),
        ("* * * * *", {}, 50, False),
        ("* * * * *", {}, 130, True),
    ],
)
def test_a_table_is_stale_by_its_own_schedule(tmp_path, when, options, behind, is_stale):
    (st := Streamer(home=tmp_path))._catalog.add(having(table("t", when, "s", **options), fresh_at=ago(behind)))
    assert (st.status()[0].is_stale, st.health_summary().status) == (is_stale, "WARNING" if is_stale else "OK")


@pytest.mark.parametrize(("above", "is_stale"), [("1m", True), ("1h", False), ("@hourly", False)])
def test_a_table_may_be_as_old_as_a_slower_one_above_it(tmp_path, above, is_stale):
    st = Streamer(home=tmp_path)
    for each in (table("parent", above, "s"), table("child", "1s", "parent")):
        st._catalog.add(having(each, fresh_at=ago(1800)))
    assert st.status("child")[0].is_stale == is_stale


def test_totals_outlast_the_history(home, monkeypatch):
    monkeypatch.setattr(refreshes, "KEPT", 3)
    record(home, "sales", ms=200, start_time=ago(40 * 86_400))
    assert len(home.get_refresh_history("sales")) == 3
    watch.forget_old(home._catalog)
    (stats,), (efficiency,) = home.refresh_stats("sales"), [e for e in home.refresh_efficiency() if e.name == "sales"]
    assert (len(home.get_refresh_history("sales")), stats.total_refreshes, stats.total_rows_inserted) == (2, 4, 11)
    assert (efficiency.diff_count, efficiency.avg_diff_ms, efficiency.diff_speedup) == (3, 200, 4)


@pytest.mark.parametrize(
    ("mode", "followed", "advice"),
    [
        ("AUTO", 100, "KEEP"),
        ("AUTO", 900, "FULL"),
        ("DIFFERENTIAL", 900, "AUTO"),
        ("FULL", 100, "AUTO"),
        ("FULL", 900, "KEEP"),
    ],
)
def test_the_mode_that_is_recommended_follows_the_times(tmp_path, mode, followed, advice):
    (st := Streamer(home=tmp_path))._catalog.add(table("t", "1m", "s", mode=mode))
    for action, ms in [("DIFFERENTIAL", followed)] * 10 + [("FULL", 500)] * 2:
        record(st, "t", action, ms, reason="it was asked for")
    assert [(own.recommended_mode, own.confidence) for own in st.recommend_refresh_mode()] == [(advice, "high")]
    assert st.explain_refresh_mode("t").explanation == "Its last refresh was FULL: it was asked for."


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("[UNRESOLVED_COLUMN] `x` cannot be resolved", "schema"),
        ("[CAST_INVALID_INPUT] The value 'No space left' is malformed", "data"),
        ("[SPARK_ERROR] No space left on device", "infrastructure"),
        ("[REFRESH_TIMEOUT] stopped", "performance"),
        ("[UNRESOLVED_ROUTINE] f", "user"),
        ("[NEW] {name} {0}", "unknown"),
    ],
)
def test_each_error_gets_a_kind_and_a_remedy(home, error, kind):
    record(home, "sales", None, status="FAILED", error_message=error)
    home.suspend_stream_table("sales")
    (found,) = home.diagnose_errors("sales")
    assert (found.error_type, found.error_message) == (kind, error) and "streamer resume sales" in found.remediation


def test_a_wrong_name_gets_the_nearest(home):
    with pytest.raises(NotFoundError, match=r"Did you mean totals\?"):
        home.get_staleness("totls")
    with pytest.raises(DefinitionError, match=r"Did you mean lease_seconds\?"):
        home.configure(lease_second=3)


def test_the_tree_opens_each_table_once(home):
    assert [line.tree_line.replace(HOSTILE, "odd") for line in home.dependency_tree()] == [
        "broken",
        "├── sales",
        "│   ├── orders [src]",
        "│   └── odd [src]",
        "└── totals",
        "    └── sales (as above)",
        "bulk",
        "└── orders [src]",
    ]


def test_names_stay_text_in_mermaid_and_dot(home):
    labels = re.findall(r'(?m)^  n\d+\[\(?"([\w ./#;]*)"\)?\]', home.explain_dag())
    names = [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label) for label in labels]
    assert names == [HOSTILE, "orders", "broken", "bulk", "sales", "totals"]
    labels = re.findall(r'(?m)^  n\d+ \[label="((?:[^"\\\n]|\\["\\])*)", shape', dot := home.explain_dag("dot"))
    assert len(labels) == 6 and "&amp;amp;" in labels[0] and "\x1b" not in dot and dot.count(" -> ") == 6


@pytest.mark.parametrize("command", ["status", "alerts", "graph", "history"])
def test_texts_stay_text_in_a_terminal_and_in_csv(home, tmp_path, command):
    def run(*more):
        return CliRunner().invoke(app, ["--home", str(tmp_path), *more, command]).stdout

    assert "[bold red]x[/]" in run() and "\x1b" not in run() + run("--format", "csv") + run("--format", "json")
    cells = [cell for row in csv.reader(io.StringIO(run("--format", "csv"))) for cell in row]
    assert any("=cmd" in cell for cell in cells) and not any(cell.startswith("=") for cell in cells)
    assert json.dumps(HOSTILE)[1:-1] in run("--format", "json")


def test_a_notebook_shows_results_as_tables(home):
    assert "&lt;b&gt;&amp;amp;" in home.status()._repr_html_() and home.status()._repr_html_().count("<tr>") == 5
    assert "<td>CRITICAL</td>" in home.health_summary()._repr_html_()


def test_every_command_has_examples_that_it_accepts():
    root = typer.main.get_command(app)
    for name, _ in examples.commands_of(app):
        shown = re.findall(r"(?m)^ +streamer (.+)$", CliRunner().invoke(app, [*name.split(), "--help"]).stdout)
        command = root
        for word in name.split():
            command = command.commands[word]
        assert shown, name
        for line in shown:
            command.make_context(name, shlex.split(line.removesuffix(" --format json"))[len(name.split()) :])


def test_the_shell_completes_commands_and_tables_and_makes_no_home(home, tmp_path):
    def completions(place, line):
        asking = {"_STREAMER_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": len(line.split()) - 1}
        return streamer(place, **asking).stdout.split()

    assert completions(tmp_path, "streamer hea") == ["health"]
    assert completions(tmp_path, "streamer status b") == ["broken", "bulk"]
    assert (completions(tmp_path / "new", "streamer status b"), (tmp_path / "new").exists()) == ([], False)


def test_watch_prints_one_object_to_a_line(home, tmp_path):
    lines = streamer(tmp_path, "watch", "--count", "2", "-n", "0.1", "--format", "json").stdout.splitlines()
    assert [(own["kind"], own["status"]) for own in map(json.loads, lines)] == [("health", "CRITICAL")]


def test_watch_misses_nothing_of_what_came_between_two_looks(home, tmp_path, monkeypatch):
    def meanwhile(seconds):
        for number in range(600 if seconds else 0):
            home._catalog.alerts.send("rebuilt", "t", f"number {number}")

    monkeypatch.setattr(running, "time", SimpleNamespace(sleep=meanwhile))
    shown = CliRunner().invoke(app, ["--home", str(tmp_path), "watch", "--count", "2"]).stdout
    assert re.findall(r"number (\d+)", shown) == list(map(str, range(600)))


def answer(url, method="GET"):
    try:
        with urlopen(Request(url, method=method)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, ""


def test_the_endpoints_only_read_and_labels_stay_text(home):
    home._catalog.put_controls(WatermarkGroup(name=HOSTILE, sources=(), tolerance_secs=0, created_at=ago(0)))
    with closing(home.serve_metrics(port=0)) as served:
        assert served.url.startswith("http://127.0.0.1:")
        assert [answer(served.url + path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
        home._catalog.services.join()
        assert (answer(f"{served.url}/readyz")[0], answer(f"{served.url}/metrics", "POST")[0]) == (200, 405)
        families = text_string_to_metric_families(answer(f"{served.url}/metrics")[1])
        with pytest.raises(SetupError, match="PORT_UNAVAILABLE"):
            home.serve_metrics(port=int(served.url.rpartition(":")[2]))
        home._catalog.services.leave()
    found = {(own.name, *sorted(own.labels.values())): own.value for family in families for own in family.samples}
    assert found["streamer_refreshes_total", "DIFFERENTIAL", "sales"] == 2
    assert [found["streamer_table_stale", name] for name in ("sales", "totals")] == [0, 1]
    assert found["streamer_watermark_stuck", HOSTILE] == 0


def test_staleness_and_a_backlog_alert_once_and_again_when_they_end(home):
    counts = {"pending_commits": 1, "pending_rows": 2_000_000, "pending_bytes": 1, "lag_seconds": 1}
    pending = [PendingChanges(stream_table="bulk", source_table="orders", **counts)]
    watching = watch.Watch(home._catalog, home._home, lambda: Survey(time=ago(0), pending=pending, overtaken=[]))
    watching.look()
    watching.look()
    assert events(home) == [("stale", "totals"), ("backlog", "bulk")]
    pending.clear()
    home._catalog.update("totals", fresh_at=ago(0))
    watch.Watch(home._catalog, home._home, watching._survey).look()
    assert events(home)[2:] == [("fresh", "totals"), ("backlog_cleared", "bulk")]


@pytest.mark.parametrize("status", [500, 302])
def test_a_webhook_that_was_down_gets_its_alerts_in_order(home, monkeypatch, status):
    monkeypatch.setattr(couriers, "_REST_SECONDS", 0)
    courier = couriers.couriers(home._catalog)[0]
    with webhook() as hook:
        home.configure(alert_webhook=hook.url)
        hook.status = status
        home.suspend_stream_table("sales")
        courier.step()
        assert f"It answered {status}" in (shown := str([home.health_check(quick=True), home.config()]))
        assert "s3cret" not in shown
        hook.status = 200
        home.resume_stream_table("sales")
        courier.step()
        courier.step()
    assert [own["event"] for own in hook.heard] == ["refresh_failed", "suspended", "resumed"]
    assert hook.heard[0]["message"] == HOSTILE and "<" not in hook.heard[0]["text"]
    assert "It answered" not in str(home.health_check(quick=True))


def test_a_refused_alert_holds_up_no_other_and_a_removed_webhook_is_forgotten(home):
    courier = couriers.couriers(home._catalog)[0]
    with webhook() as hook:
        assert "s3cret" not in f"{(own := home.configure(alert_webhook=hook.url))!r}{own._repr_html_()}"
        assert "s3cret" not in home.dump_definitions()
        for hook.status, name in ((413, "sales"), (200, "totals"), (500, "broken")):
            home.suspend_stream_table(name)
            courier.step()
    assert [own["subject"] for own in hook.heard] == ["totals"]
    home.configure(alert_webhook=None)
    courier.step()
    assert "It answered" not in str(home.health_check(quick=True))


def test_a_callback_that_hangs_or_raises_holds_up_nothing(home, tmp_path):
    heard, released = [], threading.Event()
    listeners = [home.on_alert(lambda _: released.wait()), home.on_alert(lambda alert: heard.append(alert.event) / 0)]
    other = Streamer(home=tmp_path)
    other.suspend_stream_table("sales")
    other.resume_stream_table("sales")
    eventually(lambda: heard == ["suspended", "resumed"])
    released.set()
    for listener in listeners:
        listener.close()


def test_a_secret_is_not_stored_as_a_setting(home):
    with pytest.raises(DefinitionError, match="PLAIN_SECRET"):
        home.configure(alert_kafka_options="sasl.username=a,sasl.password=b")
