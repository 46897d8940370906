"""From an empty folder to a monitored pipeline, with the installed command and a real Prometheus."""

import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from benchmarks.servers import free_ports
from tests.harness.command import environment
from tests.harness.homes import webhook
from tests.harness.services import started

INSTALLED = Path(sys.executable).with_name("streamer")
DEPLOY = Path(__file__).parents[2] / "deploy"


def run(folder, *arguments):
    command = [INSTALLED, *arguments, "--format", "json"]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def get(url):
    with suppress(OSError), urlopen(url) as response:
        return response.read().decode()


def test_the_prometheus_files_are_valid():
    subprocess.run(["promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml"], check=True)
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)


def test_a_new_project_runs_and_is_scraped(tmp_path):
    run(tmp_path, "init", "shop")
    inside, (port, web) = tmp_path / "shop/tables", free_ports(2)
    (inside / "marks.sql").write_text("SELECT id, initials(customer) AS mark, 1 / (amount - 7) AS odd FROM orders")
    assert [own["name"] for own in run(inside, "apply")] == ["orders", "marks", "region_totals", "strong_regions"]

    text = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "1s")
    text = text.replace("streamer:9464", f"127.0.0.1:{port}").replace(
        "alerts.yml", str(DEPLOY / "prometheus/alerts.yml")
    )
    (tmp_path / "prometheus.yml").write_text(text)
    prometheus = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=db",
        f"--web.listen-address=127.0.0.1:{web}",
    ]

    def values(query):
        answer = get(f"http://127.0.0.1:{web}/api/v1/query?{urlencode({'query': query})}")
        return answer and [float(own["value"][1]) for own in json.loads(answer)["data"]["result"]]

    # It accepts connections, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as dead, webhook() as hook:
        own = [f"metrics_port={port}", "log_format=json", f"alert_kafka_servers=127.0.0.1:{dead.getsockname()[1]}"]
        command = [INSTALLED, "run", *(f"--setting={setting}" for setting in own)]
        with (
            started(command, inside.parent / "run.log", STREAMER_ALERT_WEBHOOK=hook.url) as service,
            started(prometheus, tmp_path / "prometheus.log"),
        ):
            service.until(lambda: get(f"http://127.0.0.1:{port}/readyz") and values("streamer_service_active") == [1])
            (inside.parent / "data/orders/more.csv").write_text("id,customer,region,amount\n5,Hat Shop,east,7\n")
            service.until(
                lambda: values('streamer_rows_inserted_total{table="region_totals",outcome="DIFFERENTIAL"}') == [1]
            )
            service.until(lambda: values('ALERTS{alertname="StreamTableFailing",table="marks"}'))
            service.until(
                lambda: [own for own in hook.heard if (own["event"], own["subject"]) == ("refresh_failed", "marks")]
            )
            service.until(lambda: values('streamer_table_pending_rows{table="marks"}') == [1])
            assert get(f"http://127.0.0.1:{port}/healthz") == "ok\n"

            panels = json.loads((DEPLOY / "grafana/streamer.json").read_text())["panels"]
            assert [panel["title"] for panel in panels if not values(panel["targets"][0]["expr"])] == ["Kafka lag"]
            declared = set(re.findall(r"# TYPE (\w+)", get(f"http://127.0.0.1:{port}/metrics")))
            assert (
                set(re.findall(r"streamer_\w+", (DEPLOY / "prometheus/alerts.yml").read_text() + str(panels)))
                <= declared
            )
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(120) == 0
    lines = [json.loads(line) for line in service.output.splitlines()]
    assert any(line.get("name") == "region_totals" for line in lines) and any("level" in line for line in lines)


def test_the_shell_goes_on_after_an_error_and_remembers(tmp_path):
    ours, theirs = pty.openpty()
    variables = environment(TERM="xterm", PROMPT_TOOLKIT_NO_CPR=1, XDG_STATE_HOME=tmp_path)

    def until(text, seen=b""):
        while text.encode() not in seen:
            assert select.select([ours], [], [], 300)[0], seen
            seen += os.read(ours, 65536)
        return seen

    def enter(keys, answer):
        os.write(ours, keys.encode())
        until("streamer>", until(answer).partition(answer.encode())[2])

    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([INSTALLED, "sql"], cwd=tmp_path, env=variables, start_new_session=True, **ends) as shell:
        try:
            until("streamer>")
            enter("SELECT length(';\r') * 2111\r;\r", "4222")
            enter("SELECT nothing;\r", "UNRESOLVED_COLUMN")
            enter("\x1b[A\r", "UNRESOLVED_COLUMN")
            os.write(ours, b"\x04")
            assert shell.wait(60) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert "SELECT nothing;" in (tmp_path / "streamer/sql_history").read_text()
