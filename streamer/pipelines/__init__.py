"""Keeping tables fresh: one streaming query for each connected part of the graph, and a timer beside them."""
