"""Erasure: afterwards no file under the home has a deleted row's value."""

import pyarrow.parquet
import pytest

from streamer import RefreshError
from tests.harness.delta import as_if_large, rows, with_indexes

MARKER = "zzMarker7"


def traces(home):
    """Parquet is compressed, so its rows are searched too."""

    def has_it(path):
        if MARKER in path.name or not path.is_file():
            return MARKER in path.name
        is_in_rows = path.suffix == ".parquet" and MARKER in str(pyarrow.parquet.ParquetFile(path).read().to_pylist())
        return is_in_rows or MARKER.encode() in path.read_bytes()

    return [str(path.relative_to(home)) for path in home.rglob("*") if has_it(path)]


def test_a_purge_leaves_no_trace_and_the_tables_go_on(st, tmp_path):
    st.sql("CREATE TABLE people (id INT, name STRING) TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    st.sql(f"INSERT INTO people SELECT /*+ COALESCE(1) */ id, IF(id = 0, '{MARKER}', 'n' || id % 3) FROM range(9)")
    tables = {
        "copied": ("SELECT * FROM people", {}),
        "parted": ("SELECT * FROM copied", {"partition_by": "name"}),
        "common": ("SELECT name FROM copied GROUP BY name HAVING COUNT(*) > 1", {}),
    }
    with as_if_large():
        st.bulk_create([{"name": name, "query": query, **more} for name, (query, more) in tables.items()])
        st.create_stream_table("failing", "SELECT CAST(name AS INT) AS n FROM people WHERE id = 0", initialize=False)
        with pytest.raises(RefreshError, match=MARKER):
            st.run(once=True)
        st.sql(f"DELETE FROM people WHERE name = '{MARKER}'")
        st.suspend_stream_table("common")
        with pytest.raises(RefreshError, match="common is held: it is suspended"):
            st.purge("people")
        st.resume_stream_table("common")
        assert {path.split("/")[0] for path in traces(tmp_path / "home")} >= {
            "tables",
            "state",
            "warehouse",
            "catalog.db",
        }
        report = st.purge("people")
    assert (traces(tmp_path / "home"), sorted(report.tables)) == ([], sorted([*tables, "failing"]))
    st.sql("DELETE FROM people WHERE id IN (3, 4)")
    assert {result.name: result.action for result in st.run(once=True)} == dict.fromkeys(report.tables, "DIFFERENTIAL")
    assert all(st.verify(name).ok for name in tables) and len(rows(st, "parted")) == 6
    assert not any("Retention" in row[0] for row in st.sql("SHOW TBLPROPERTIES parted").collect())


def test_a_mirror_is_purged_and_a_users_own_folder_is_only_named(st, tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "a.csv").write_text(f"id,name\n1,{MARKER}\n2,b\n")
    st.add_polled_source("polled", path=folder)
    st.sql(f"CREATE TABLE theirs LOCATION '{tmp_path}/theirs' AS SELECT '{MARKER}' AS name")
    st.create_stream_table("names", "SELECT name FROM polled UNION ALL SELECT name FROM theirs")
    (folder / "a.csv").write_text("id,name\n2,b\n")
    st.resync_source("polled")
    st.sql("DELETE FROM theirs")
    st.create_stream_table("earlier", "SELECT * FROM theirs VERSION AS OF 0")
    with pytest.raises(RefreshError, match="earlier reads an earlier version"):
        st.purge("theirs")
    st.drop_stream_table("earlier")
    assert "polled from" in st.purge("polled").beyond[0] and str(tmp_path / "theirs") in st.purge("theirs").beyond[0]
    assert (traces(tmp_path / "home"), bool(traces(tmp_path / "theirs"))) == ([], True)
    (folder / "a.csv").write_text("id,name\n2,b\n3,c\n")
    assert ([result.action for result in st.run(once=True)], rows(st, "names")) == (["DIFFERENTIAL"], [("b",), ("c",)])


def test_a_purge_goes_by_whole_paths_and_leaves_what_is_not_the_tables(st, tmp_path):
    folder = tmp_path / "home/converted"
    for path, name in {
        "p=1/0.parquet": MARKER,
        "p=2/0.parquet": "b",
        "p=1/other": MARKER,
        "_own/0.parquet": "c",
    }.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.table({"name": [name]}), folder / path)
    st.sql(f"CONVERT TO DELTA parquet.`{folder}` PARTITIONED BY (p INT)")
    (other := folder / f"_own/_delta_log/{0:020}.json").parent.mkdir()
    other.write_text("{}")
    st.add_source("people", folder, enable_change_feed=True)
    st.create_stream_table("names", "SELECT name FROM people")
    st.sql("DELETE FROM people WHERE p = 1")
    assert "1 files in hidden folders" in st.purge("people").beyond[0]
    assert (traces(tmp_path / "home"), (folder / "_own/0.parquet").exists(), other.exists()) == ([], True, True)
    assert rows(st, "names") == [("b",)] and st.verify("names").ok


def test_a_purge_reaches_the_indexes(st, tmp_path):
    st.sql(f"CREATE TABLE people AS SELECT id, id % 2 AS g, IF(id = 0, '{MARKER}', 'n') AS name FROM range(9)")
    with with_indexes():
        st.create_stream_table("last", "SELECT g, max(name) AS name FROM people GROUP BY g")
        st.sql("DELETE FROM people WHERE id = 1")
        st.run(once=True)
        assert any(path.startswith("indexes/") for path in traces(tmp_path / "home"))
        st.sql("DELETE FROM people WHERE id = 0")
        st.purge("people")
        st.stop()
    assert (traces(tmp_path / "home"), rows(st, "last")) == ([], [(0, "n"), (1, "n")])
