"""The Spark side of Streamer: sessions, jars, and what Spark knows about a query."""
