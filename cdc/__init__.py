"""Changes in: a range of a Delta change feed, and the stream of several feeds."""
