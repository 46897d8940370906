"""Daily totals that outlive their events.

A stream table equals its query, so deleting old events would delete their totals. A day is therefore copied to a
plain table before its events go, and the query takes each day from just one of the two. It is right after every step.
"""

from tempfile import TemporaryDirectory

from streamer import Streamer

home = TemporaryDirectory()
st = Streamer(home=home.name)
st.sql("CREATE TABLE events (day DATE, amount INT)")
st.sql("CREATE TABLE closed_days (day DATE, total BIGINT)")
st.sql("INSERT INTO events VALUES (DATE'2026-01-01', 1), (DATE'2026-01-01', 2), (DATE'2026-03-01', 4)")

st.create_stream_table(
    "open_days",
    "SELECT * FROM (SELECT day, SUM(amount) AS total FROM events GROUP BY day) ANTI JOIN closed_days USING (day)",
)
st.create_stream_table("daily", "SELECT * FROM closed_days UNION ALL SELECT * FROM open_days", schedule="1m")

# Run these three whenever events expire. An event that comes for a closed day no longer counts.
st.refresh_stream_table("open_days")
st.sql("INSERT INTO closed_days SELECT * FROM open_days WHERE day < DATE'2026-02-01'")
st.sql("DELETE FROM events WHERE day < DATE'2026-02-01'")

st.refresh_stream_table("daily")
st.read("daily").orderBy("day").show()
