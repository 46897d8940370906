"""Reading and writing the Delta tables that Streamer keeps, for stream tables and mirrors alike."""
