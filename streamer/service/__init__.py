"""Keeping a home's tables fresh: the pipelines' streaming queries, the scheduler, and what waits for them."""
