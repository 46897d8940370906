"""Scenarios on the product itself: Spark, Delta and the public API."""

from tests.harness.rows import Refreshed, Table


def fetch(frame):
    return Table([field.dataType.simpleString() for field in frame.schema.fields], frame.collect())


class DeltaLake:
    def __init__(self, st):
        self.st = st

    def execute(self, statement):
        self.st.sql(statement)

    def create(self, name, query):
        """Make a stream table, and give the reason if it is FULL."""
        return self.st.create_stream_table(name, query).reason

    def refresh(self, name):
        result = self.st.refresh_stream_table(name)
        return Refreshed(result.reason, result.rescanned, result.rows_inserted, result.rows_deleted)

    def read(self, name):
        return fetch(self.st.read(name))

    def recompute(self, query):
        return fetch(self.st.sql(query))
