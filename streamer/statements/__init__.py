"""SQL statements: Streamer's own, and the rest, which go to Spark."""
