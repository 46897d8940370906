"""Bronze, silver and gold: raw JSON is parsed, cleaned and summed, and only the last table has a schedule."""

from tempfile import TemporaryDirectory

from streamer import Streamer

home = TemporaryDirectory()
st = Streamer(home=home.name)
st.sql("CREATE TABLE bronze (body STRING)")

st.create_stream_table(
    "parsed", "SELECT body, from_json(body, 'id INT, region STRING, amount DECIMAL(10,2)') AS sale FROM bronze"
)
# DISTINCT takes a message that was delivered twice as one.
st.create_stream_table(
    "silver",
    "SELECT DISTINCT sale.id, lower(trim(sale.region)) AS region, sale.amount FROM parsed WHERE sale.amount > 0",
)
st.create_stream_table("rejected", "SELECT body FROM parsed WHERE (sale.amount > 0) IS NOT TRUE", schedule="5m")
st.create_stream_table("gold", "SELECT region, SUM(amount) AS revenue FROM silver GROUP BY region", schedule="1m")

st.sql("""
    INSERT INTO bronze VALUES
        ('{"id": 1, "region": " North", "amount": 30}'),
        ('{"id": 1, "region": " North", "amount": 30}'),
        ('{"id": 2, "region": "north", "amount": 12.5}'),
        ('{"id": 3, "region": "south", "amount": 8}'),
        ('not JSON')
""")
st.run(once=True)
st.read("gold").show()
st.read("rejected").show()
