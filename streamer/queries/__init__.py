"""From a query's text to its sources and its program, with Spark as the authority on names and types."""
