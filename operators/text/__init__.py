"""Checks and edits on a query's text. They need no operator tree, so they also serve tables in FULL mode."""
