"""A backfill in several commits, of which readers see all or nothing."""

from tempfile import TemporaryDirectory

from streamer import Streamer

home = TemporaryDirectory()
st = Streamer(home=home.name)
st.sql("CREATE TABLE sales (year INT, amount INT)")
st.sql("INSERT INTO sales VALUES (2026, 5)")
st.create_stream_table("total", "SELECT MIN(year) AS since, SUM(amount) AS amount FROM sales", schedule="10s")

st.gate_source("sales")
for year in (2024, 2025):
    st.sql(f"INSERT INTO sales VALUES ({year}, 100)")
    st.run(once=True)  # As a service would, this leaves the table as it was.
print(st.status("total")[0].waiting_for)
st.read("total").show()

st.ungate_source("sales")
st.run(once=True)
st.read("total").show()
