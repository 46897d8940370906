"""From a query's text to its sources, its program and its hashes. Spark is the authority on names and types."""
