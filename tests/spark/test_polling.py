import pytest

from streamer import SourceError, StreamerError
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
    st.run(once=True)
    assert (rows(st.read("files")), st.sources()[0].status) == ([], "ACTIVE")


def test_a_delta_folder_is_named_by_location_and_polling_it_warns(st, tmp_path, caplog):
    st.sql(f"CREATE TABLE delta.`{tmp_path}/theirs` AS SELECT 1 AS x")
    for _ in range(2):
        st.sql(f"CREATE SOURCE IF NOT EXISTS named OPTIONS (location = '{tmp_path}/theirs', enable_change_feed = true)")
    assert (rows(st.sql("SELECT * FROM named")), st.sources()) == ([(1,)], [])
    st.add_polled_source("polled", path=tmp_path / "theirs")
    assert "read whole at each poll" in caplog.text
