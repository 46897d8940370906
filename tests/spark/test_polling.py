import gzip
from datetime import date, datetime
from decimal import Decimal

import pytest

from streamer import DefinitionError, SourceError, StreamerError
from tests.harness.delta import commits


def rows(frame):
    return sorted(map(tuple, frame.collect()))


def test_a_table_with_no_feed_is_polled_and_the_tables_over_it_stay_differential(st):
    st.sql("CREATE TABLE plain USING parquet AS SELECT * FROM VALUES ('a', 1), ('a', 1), ('b', 2) AS v(g, x)")
    with pytest.raises(SourceError, match="add_polled_source"):
        st.create_stream_table("totals", "SELECT g, sum(x) AS total FROM plain GROUP BY g")
    st.sql("CREATE SOURCE polled OPTIONS (table = 'plain', schedule = '1s')")
    st.create_stream_table("totals", "SELECT g, sum(x) AS total FROM polled GROUP BY g")
    st.sql("INSERT OVERWRITE plain VALUES ('a', 1), ('b', 2), ('c', 3)")
    assert [result.action for result in st.run(once=True)] == ["DIFFERENTIAL"]
    assert rows(st.read("totals")) == [("a", 1), ("b", 2), ("c", 3)]
    assert rows(st.changes("polled", since=1).select("g", "_change_type")) == [("a", "delete"), ("c", "insert")]
    assert (st.run(once=True), len(commits(st.location("polled")))) == ([], 3)


def test_a_folder_of_csv_files_is_read_as_people_save_them_and_a_bad_one_changes_nothing(st, tmp_path):
    (folder := tmp_path / "in [box]").mkdir()
    (folder / "a.csv").write_bytes('\ufeffid;name\r\n1;"x;y"\r\n\r\n'.encode())
    st.add_polled_source("files", path=folder)
    assert rows(st.read("files")) == [(1, "x;y")]
    (folder / "b.csv").write_text("id;name\n2;b;extra\n")
    with pytest.raises(StreamerError):
        st.run(once=True)
    assert (rows(st.read("files")), st.sources()[0].status) == ([(1, "x;y")], "ERROR")
    for file in folder.iterdir():
        file.unlink()
    with pytest.raises(SourceError, match="FILE_UNFINISHED"):
        st.run(once=True)
    st.resync_source("files")
    assert (rows(st.read("files")), st.sources()[0].status) == ([], "ACTIVE")


def test_a_file_reads_like_a_clean_one_or_is_refused_with_its_name_line_and_cause(st, tmp_path):
    (file := tmp_path / "a.csv").write_bytes(
        b"Sales\r\n\rday;ssn;city;amount;id\n;;;;\n29.02.2024;111-22;Oslo;1.234,50;1\r\n"
    )
    with pytest.raises(DefinitionError, match="Did you mean ssn"):
        st.add_polled_source("sales", path=file, exclude_columns="snn")
    st.add_polled_source(
        "sales", path=file, schema="id INT, city STRING, amount DECIMAL(10,2), day DATE", exclude_columns="ssn"
    )
    header, right = b"id,city,amount,day,ssn\n", [(1, "Oslo", Decimal("1234.50"), date(2024, 2, 29))]
    for data, cause in {
        header + b"1,Oslo,1,46085,111-22\n": "a.csv, line 2: day '46085' is not of the type DATE",
        header + b"1,Oslo,N/A,2024-02-29,111-22\n": "a.csv, line 2: amount 'N/A'",
        header + b"1,Oslo, Norway,1,2024-02-29,111-22\n": "a.csv, line 2 has 6 fields",
        header + b"1,M\xfcnchen,1,2024-02-29,111-22\n": "a.csv, line 2 is not utf-8",
        b"id,city,day\n1,Oslo,2024-02-29\n": "a.csv, line 1 names no column amount",
        header + b"1,Oslo,12,2024-02-29,1": "now ends within line 2",
        b"": "a.csv now has no rows",
    }.items():
        file.write_bytes(data)
        with pytest.raises(SourceError, match=cause) as refusal:
            st.run(once=True)
        assert "111" not in refusal.value.message.replace(str(tmp_path), "")
    assert rows(st.read("sales")) == right
    file.write_bytes(header + b"1,M\xfcnchen,1,2024-02-29,\n")
    st.alter_source("sales", options={"encoding": "windows-1252"})
    assert st.resync_source("sales") and st.read("sales").first().city == "München"


def test_inferred_types_keep_every_digit_across_files(st, tmp_path):
    (folder := tmp_path / "in/day=2024-03-01").mkdir(parents=True)
    (folder / "a.csv").write_text(f"zip,card,amount,at\n1234,{'1' * 40},12345678901234567.89,2024-03-01 02:00:00\n")
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"amount,zip\n1,01234\n"))
    st.add_polled_source("codes", path=folder.parent)
    assert rows(st.read("codes")) == [
        ("01234", None, 1, None, date(2024, 3, 1)),
        ("1234", "1" * 40, Decimal("12345678901234567.89"), datetime(2024, 3, 1, 2), date(2024, 3, 1)),
    ]
    (file := tmp_path / "a.json").write_text('[{"id": 1, "tags": {"a": [1]}},\n {"id": 2, "ok": true}]')
    st.add_polled_source("nested", path=file)
    assert rows(st.read("nested").selectExpr("id", "tags.a[0]", "ok")) == [(1, 1, None), (2, None, True)]


def test_an_empty_parquet_export_takes_no_rows_until_it_is_vouched_for(st, tmp_path):
    path = str(tmp_path / "export")
    st.spark.range(2).write.parquet(path)
    st.add_polled_source("export", path=path)
    st.spark.range(0).write.mode("overwrite").parquet(path)
    with pytest.raises(SourceError, match="resync"):
        st.run(once=True)
    assert rows(st.read("export")) == [(0,), (1,)]
    st.resync_source("export")
    assert rows(st.read("export")) == []


def test_a_tables_password_is_stored_only_as_its_reference(st, tmp_path):
    made = f"CREATE TABLE theirs (a INT) USING csv OPTIONS (path '{tmp_path}', password '{{}}')"
    with pytest.raises(DefinitionError, match="PLAIN_SECRET"):
        st.sql(made.format("tiger-41"))
    st.sql(made.format("${env:HOME}"))
    assert st._catalog.spark_names()["table", "default.theirs"]["options"]["password"] == "${env:HOME}"


def test_a_delta_folder_is_named_by_location_and_polling_it_warns(st, tmp_path, caplog):
    st.sql(f"CREATE TABLE delta.`{tmp_path}/theirs` AS SELECT 1 AS x")
    for _ in range(2):
        st.sql(f"CREATE SOURCE IF NOT EXISTS named OPTIONS (location = '{tmp_path}/theirs', enable_change_feed = true)")
    assert (rows(st.sql("SELECT * FROM named")), st.sources()) == ([(1,)], [])
    st.add_polled_source("polled", path=tmp_path / "theirs")
    assert "read whole at each poll" in caplog.text
