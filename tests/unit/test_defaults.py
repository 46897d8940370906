"""What is safe with no setting."""

import shlex
import sqlite3
import stat
from contextlib import closing
from urllib.request import urlopen

import pytest

from streamer import Streamer
from streamer.catalog.records import JobRecord
from streamer.cdc import secrets
from streamer.checkpoints.delta.log_stores import takes_one_driver
from tests.harness.command import streamer
from tests.harness.homes import ago, troubled


def test_submit_opens_no_web_page_unless_it_is_asked_to(tmp_path):
    for asked, expected in (([], "false"), (["--conf", "spark.ui.enabled=true"], "true")):
        words = shlex.split(streamer(tmp_path, "submit", "--dry-run", *asked).stdout)
        assert [word for word in words if word.startswith("spark.ui.enabled")] == [f"spark.ui.enabled={expected}"]


def test_only_its_owner_can_read_a_new_catalog(tmp_path):
    Streamer(home=tmp_path, project=False)
    assert stat.S_IMODE((tmp_path / "catalog.db").stat().st_mode) == 0o600


def test_a_scrape_writes_nothing_and_counts_no_lost_job(tmp_path):
    st = troubled(tmp_path)
    own = {"members": ["sales"], "kind": "singleton", "status": "RUNNING", "attempt": 1, "pid": 1}
    with st._catalog.locks.writing():
        st._catalog.activity.add_jobs([JobRecord(job_id="dead", enqueued_at=ago(60), **own)])
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as catalog, closing(st.serve_metrics(port=0)) as served:
        before = catalog.execute("PRAGMA data_version").fetchone()
        with urlopen(f"{served.url}/metrics") as answer:
            assert "streamer_workers_busy 0.0" in answer.read().decode()
        assert catalog.execute("PRAGMA data_version").fetchone() == before
    assert [job.status for job in st.parallel_job_status()] == ["LOST"]


@pytest.mark.parametrize(
    ("settings", "location", "expected"),
    [
        ({}, "s3a://bucket/lake", True),
        ({}, "hdfs://nodes/lake", False),
        ({"spark.delta.logStore.s3a.impl": "io.delta.storage.S3DynamoDBLogStore"}, "s3a://bucket/lake", False),
        ({"spark.delta.logStore.s3a.impl": "io.delta.storage.S3DynamoDBLogStore"}, "s3://bucket/lake", True),
        ({"spark.delta.logStore.class": "io.delta.storage.S3SingleDriverLogStore"}, "s3a://bucket/lake", True),
    ],
)
def test_s3_takes_a_second_driver_only_with_another_log_store(settings, location, expected):
    assert takes_one_driver(settings, location) == expected


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("url", "jdbc:oracle:thin:scott/tiger@db:1521/x", True),
        ("url", "jdbc:oracle:thin:scott/${env:PASSWORD}@db:1521/x", False),
        ("url", "jdbc:oracle:thin:@//db:1521/x", False),
        ("fs.azure.account.key.acct.dfs.core.windows.net", "abc==", True),
        ("apiKey", "abc", True),
        ("pem_private_key", "abc", True),
        ("connectionString", "AccountName=a;AccountKey=abc==", True),
        ("fs.s3a.aws.credentials.provider", "org.example.Provider", False),
        ("key.converter", "org.example.Converter", False),
    ],
)
def test_a_secret_that_is_spelled_out_is_known_for_one(name, value, is_secret):
    assert (not secrets.without_plain({name: value})) == is_secret
