"""Streamer's own SQL database of definitions, status, history and leases. Nothing here needs Spark.

`store.Catalog` is the way in. `home` and `configuration` say where a process finds its tables and its catalog.
"""
