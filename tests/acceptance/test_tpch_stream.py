"""TPC-H at scale factor 1, kept by a running streaming query."""

from contextlib import contextmanager

from benchmarks import tpch_changes, tpch_data
from streamer.catalog.home import cache_folder
from tests.harness.delta import commits, eventually, fetch
from tests.harness.rows import assert_same_table

QUERIES = (1, 3, 5, 6, 10, 12, 14, 19)
ROUNDS = 2


@contextmanager
def gated(st):
    """So that several tables change in one refresh."""
    for table in tpch_data.TABLES:
        st.gate_source(table)
    yield
    st.configure(enabled=False)
    for table in tpch_data.TABLES:
        st.ungate_source(table)
    st.configure(enabled=None)


def test_every_refresh_is_differential_and_equals_a_recompute(st, tmp_path):
    sources = tmp_path / "sources"
    tpch_changes.attach(st, tpch_data.generate(st.spark, 1, cache_folder() / "tpch"), sources)
    texts = {f"q{number}": text for number, text in tpch_data.queries().items() if number in QUERIES}
    for name, text in texts.items():
        st.create_stream_table(name, text, refresh_mode="DIFFERENTIAL")
    ids = {table: st.sql(f"DESCRIBE DETAIL {table}").first().id for table in tpch_data.TABLES}

    def is_caught_up():
        latest = {ids[table]: len(commits(sources / table)) - 1 for table in ids}
        return all(table.frontier.cut.items() <= latest.items() for table in st.status())

    st.start()
    for number in range(ROUNDS):
        with gated(st):
            tpch_changes.replace_orders(st, 1, number)
            tpch_changes.update_tables(st, 1, number)
            # Changes to a thousandth of the keys miss Q3's top ten, so one of those goes too.
            st.sql(f"DELETE FROM orders WHERE o_orderkey = {st.read('q3').first().l_orderkey}")
        eventually(is_caught_up, seconds=900)
        for name, text in texts.items():
            assert_same_table(fetch(st.read(name)), fetch(st.sql(text)), f"{name} in round {number}")
    st.stop()

    for name in texts:
        *lines, _ = st.get_refresh_history(name, 100)
        # A gate leaves a line in the history of each table that it holds.
        assert all(line.reason.endswith("which is gated") for line in lines if line.status == "SKIPPED"), name
        refreshes = [line for line in lines if line.status != "SKIPPED"]
        assert len(refreshes) >= ROUNDS and any(record.rows_inserted for record in refreshes), name
        assert {(record.action, record.initiated_by) for record in refreshes} <= {
            ("DIFFERENTIAL", by) for by in ("STREAM", "SCHEDULER")
        }, name
