"""Definitions, status and history, in SQL. Nothing here needs Spark."""
