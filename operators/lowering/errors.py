"""The one way in which lowering declines."""


class Untranslatable(Exception):
    """No Spark SQL is known to mean the same as the query. The message names the construct."""
