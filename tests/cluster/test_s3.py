"""A home on an S3 server of the test's own. The endpoint, the region and the keys are fixed, so none is looked for."""

import boto3
from moto.server import ThreadedMotoServer

from benchmarks.servers import LOOPBACK, free_ports
from streamer import Streamer
from tests.harness.command import as_json, streamer
from tests.harness.services import SHOP

HOME, KEY, REGION = "s3a://bucket/lake", "test", "us-east-1"


def test_tables_are_kept_repaired_and_dropped_in_a_bucket(tmp_path, url):
    (port,) = free_ports(1)
    settings = {
        "endpoint": (endpoint := f"http://{LOOPBACK}:{port}"),
        "endpoint.region": REGION,
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEY,
        "secret.key": KEY,
    }
    (tmp_path / "spark-defaults.conf").write_text(
        "".join(f"spark.hadoop.fs.s3a.{k} {v}\n" for k, v in settings.items())
    )
    own = {"SPARK_CONF_DIR": tmp_path, "AWS_EC2_METADATA_DISABLED": "true", "STREAMER_CATALOG": url}
    (server := ThreadedMotoServer(LOOPBACK, port, verbose=False)).start()
    try:
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY, "region_name": REGION}
        (bucket := boto3.resource("s3", endpoint_url=endpoint, **keys).Bucket("bucket")).create()
        streamer(HOME, "sql", input=SHOP + "UPDATE t SET x = 11 WHERE g = 'a'", **own)
        own["STREAMER_CATALOG"] = f"sqlite:///{tmp_path}/new.db"
        assert [done["action"] for done in as_json(HOME, "repair", **own)] == ["restored"] * 2
        assert [result["action"] for result in as_json(HOME, "run", "--once", **own)] == ["DIFFERENTIAL"] * 2
        active = Streamer(home=HOME, catalog=own["STREAMER_CATALOG"])._catalog.services
        assert active.lead()
        assert "UNSAFE_STANDBY" in streamer(HOME, "run", status=1, STREAMER_METRICS_PORT=0, **own).stderr
        active.resign()
        script = "SELECT total FROM overall; DROP STREAM TABLE totals CASCADE"
        assert streamer(HOME, "sql", script, "--format", "csv", **own).stdout == "total\n13\n"
        folders = {stored.key.split("/")[1] for stored in bucket.objects.all() if stored.size}
        assert folders == {"warehouse", "definitions", "checkpoints"}
    finally:
        server.stop()
