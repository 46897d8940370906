"""Reading a database's table."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from streamer.cdc import secrets


def read(session: SparkSession, url: str, options: Mapping[str, str]) -> DataFrame:
    """The URL and the options may refer to secrets."""
    defaults = {"url": secrets.resolved(url), "fetchsize": "10000", "preferTimestampNTZ": "true"}
    if defaults["url"].startswith("jdbc:mariadb:"):
        # Spark has no dialect for this URL, and MariaDB would take each quoted name for text.
        defaults["sessionInitStatement"] = "SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')"
    stated = {name: secrets.resolved(value) for name, value in options.items()}
    return session.read.format("jdbc").options(**defaults | stated).load()
