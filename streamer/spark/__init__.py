"""Starting Spark, a session for each worker, Spark's private API, and what a home keeps through Spark."""
