"""The engines that a generated case can run on. Each function raises if the case fails."""

import tempfile
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

from tests.generator import check
from tests.harness.duck import DuckLake
from tests.harness.rows import TICK, NoAnswer, assert_same_table


def on_duckdb(case, number):
    with closing(DuckLake(number)) as lake:
        check(case, lake)
        assert lake.differences("generated") == 0, "verify finds a difference"


def on_spark(case, number):
    """With no commit."""
    from tests.harness.memory import MemoryLake

    workspace = _shared_streamer()._runtime.workspace
    with workspace.working(), closing(MemoryLake(workspace, number)) as lake:
        check(case, lake)


def on_delta(case, number, *, is_indexed=False):
    """Through the public API. Every fourth case takes the paths for large tables."""
    from streamer import Streamer
    from tests.harness.delta import DeltaLake, as_if_large, with_indexes

    _shared_streamer()
    with tempfile.TemporaryDirectory() as folder, with_indexes() if is_indexed else as_if_large(number % 4 == 0):
        st = Streamer(home=Path(folder))
        check(case, DeltaLake(st))
        assert st.verify("generated").ok, "verify finds a difference"
        assert not [own for own in st.status()[0].indexes if "failed" in (own.reason or "")]


def with_failures(case, number):
    """Whenever Spark can run the query, the refresh succeeds. Gives the action of each that was then compared."""
    from streamer import Streamer, StreamerError
    from tests.harness.delta import DeltaLake

    _shared_streamer()
    with tempfile.TemporaryDirectory() as folder:
        lake, actions = DeltaLake(st := Streamer(home=Path(folder))), []
        # Generated code puts a value off until a row needs it, so Spark then answers more often.
        st.spark.conf.set("spark.sql.codegen.wholeStage", "true")
        for statement in case.setup:
            lake.execute(statement)
        for batch in [[], *case.batches]:
            lake.clock += TICK
            for statement in batch:
                lake.execute(statement)
            try:
                expected = lake.recompute(case.query)
            except NoAnswer:
                with suppress(StreamerError):
                    st.refresh_stream_table("generated")
                continue
            st.create_stream_table_if_not_exists("generated", case.query)
            actions.append(st.refresh_stream_table("generated").action)
            assert_same_table(lake.read("generated"), expected, case)
        if not actions:
            raise NoAnswer("it fails on every version")
        return actions


@cache
def _shared_streamer():
    """Its home holds the log of the one JVM."""
    from streamer import Streamer

    st = Streamer(home=tempfile.mkdtemp(prefix="streamer-generator-"))
    assert st.spark
    return st


ENGINES = {
    "duckdb": on_duckdb,
    "spark": on_spark,
    "delta": on_delta,
    "indexes": partial(on_delta, is_indexed=True),
    "failures": with_failures,
}
