"""Running one statement of `st.sql`: Streamer's own, or one of Spark's."""
