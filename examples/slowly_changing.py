"""A slowly changing dimension of type 2, and facts joined to the version that held at their time."""

from tempfile import TemporaryDirectory

from streamer import Streamer

home = TemporaryDirectory()
st = Streamer(home=home.name)
st.sql("CREATE TABLE moves (customer INT, day DATE, city STRING)")
st.sql("CREATE TABLE orders (id INT, customer INT, day DATE)")
st.sql("INSERT INTO moves VALUES (1, DATE'2026-01-01', 'Oslo'), (1, DATE'2026-09-01', 'Rome')")
st.sql("INSERT INTO orders VALUES (10, 1, DATE'2026-02-01'), (11, 1, DATE'2026-07-01'), (12, 1, DATE'2026-10-01')")

st.create_stream_table(
    "addresses",
    """
    SELECT customer, city, day AS valid_from, lead(day) OVER (PARTITION BY customer ORDER BY day) AS valid_to
    FROM moves
    """,
)
st.create_stream_table(
    "deliveries",
    """
    SELECT o.id, a.city
    FROM orders o JOIN addresses a
      ON a.customer = o.customer AND o.day >= a.valid_from AND (a.valid_to IS NULL OR o.day < a.valid_to)
    """,
)

# A move that is reported late splits a period, and corrects the order that fell in it.
st.sql("INSERT INTO moves VALUES (1, DATE'2026-06-01', 'Bern')")
st.refresh_stream_table("deliveries")
st.read("addresses").orderBy("valid_from").show()
st.read("deliveries").orderBy("id").show()
