"""Frontiers: what a table has consumed, how that is committed with its data, and how it is recovered."""
