"""The latest row of each key, from a log whose rows can come late or be taken back."""

from tempfile import TemporaryDirectory

from streamer import Streamer

home = TemporaryDirectory()
st = Streamer(home=home.name)
st.sql("CREATE TABLE scans (parcel INT, step INT, place STRING)")
st.sql("INSERT INTO scans VALUES (1, 1, 'depot'), (1, 3, 'door'), (2, 1, 'depot'), (2, 2, 'lost')")

# A change reads only the scans of the parcels that it touches.
st.create_stream_table("parcels", "SELECT DISTINCT ON (parcel) parcel, place FROM scans ORDER BY parcel, step DESC")

st.sql("INSERT INTO scans VALUES (1, 2, 'van')")  # It is late, so parcel 1 stays at the door.
st.sql("DELETE FROM scans WHERE place = 'lost'")  # It was a mistake, so parcel 2 is at the depot again.
st.refresh_stream_table("parcels")
st.read("parcels").show()
