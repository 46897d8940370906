"""Which tables are due, to which cut they go, and in which order. All of it is pure, and goes by the catalog."""
