"""What the command does before, or without, a JVM."""

import sqlite3

import pytest

from streamer.cli.scripts import read_sql
from streamer.errors import QueryError, SetupError
from streamer.spark.requirements import check_pyspark
from streamer.sql_text import split_statements
from tests.harness.command import as_json, streamer


def test_reading_the_catalog_needs_no_java(tmp_path):
    assert as_json(tmp_path, "list", JAVA_HOME=tmp_path) == []
    assert "STREAM_TABLE_NOT_FOUND" in streamer(tmp_path, "history", "x", status=1, JAVA_HOME=tmp_path).stderr
    assert "'[red]x'" in streamer(tmp_path, "status", "[red]x", status=1).stderr


def test_bad_usage_exits_with_2(tmp_path):
    assert "xml" in streamer(tmp_path, "list", "--format", "xml", status=2).stderr


def test_no_java_and_an_old_java_are_named(tmp_path):
    assert "JAVA_NOT_FOUND" in streamer(tmp_path, "sql", "SELECT 1", status=1, JAVA_HOME=tmp_path).stderr
    java = tmp_path / "bin/java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    assert "is Java 8" in streamer(tmp_path, "sql", "SELECT 1", status=1, JAVA_HOME=tmp_path).stderr


def test_jars_that_cannot_be_fetched_leave_no_half_cache(tmp_path):
    settings = tmp_path / "ivy.xml"
    settings.write_text(
        '<ivysettings><settings defaultResolver="empty"/><resolvers><filesystem name="empty">'
        f'<artifact pattern="{tmp_path}/[artifact].[ext]"/></filesystem></resolvers></ivysettings>'
    )
    done = streamer(tmp_path, "sql", "SELECT 1", status=1, STREAMER_CACHE=tmp_path, STREAMER_IVY_SETTINGS=settings)
    assert "JARS_UNAVAILABLE" in done.stderr and "unresolved" in (tmp_path / "logs/spark.log").read_text().lower()
    assert [path for path in (tmp_path / "jars").iterdir() if path.is_dir()] == []


def test_a_pyspark_that_delta_does_not_support_is_refused():
    with pytest.raises(SetupError, match=r"does not support pyspark 4\.3\.0"):
        check_pyspark("4.3.0")


def test_a_job_may_have_modules_named_like_our_folders(tmp_path):
    for name in ("cdc", "operators", "checkpoints"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not ours')")
    assert "not ours" not in streamer(tmp_path, "list", status=0, cwd=tmp_path).stderr


def test_a_catalog_of_a_newer_format_is_refused(tmp_path):
    streamer(tmp_path, "list")
    with sqlite3.connect(tmp_path / "catalog.db") as catalog:
        catalog.execute("UPDATE header SET format = format + 1")
    assert "NEWER_FORMAT" in streamer(tmp_path, "list", status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    script = "-- it's; a note\nSELECT 'é;\\'', `a;b` /* x; /* y */ ; */ FROM t;;\n\nSELECT\n2 -- no semicolon"
    (tmp_path / "script.sql").write_bytes(script.replace("\n", newline).encode(encoding))
    found = split_statements(read_sql(None, tmp_path / "script.sql"))
    assert found == ["SELECT 'é;\\'', `a;b` /* x; /* y */ ; */ FROM t", "SELECT\n2"]


def test_a_script_in_a_legacy_encoding_is_refused_by_line(tmp_path):
    (tmp_path / "script.sql").write_bytes("SELECT 1;\nSELECT 'é'".encode("cp1252"))
    with pytest.raises(QueryError, match="line 2"):
        read_sql(None, tmp_path / "script.sql")


def test_a_target_may_follow_the_command(tmp_path):
    (tmp_path / "streamer.yml").write_text("targets: {dev: {}}\n")
    streamer(tmp_path / "home", "list", "--target", "dev", cwd=tmp_path)
    assert "prod" in streamer(tmp_path / "home", "list", "--target", "prod", status=1, cwd=tmp_path).stderr
