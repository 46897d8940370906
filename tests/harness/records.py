"""Records of the catalog, made with no Spark. A table's uid, Delta id and location are all its name."""

from datetime import datetime, timedelta, timezone

from streamer.catalog.records import Binding, Definition, Dependency, StreamTable
from streamer.checkpoints.frontier import Frontier
from streamer.models.definitions.options import TableOptions

START = datetime(2026, 3, 2, 12, tzinfo=timezone.utc)


def at(seconds):
    return START + timedelta(seconds=seconds)


def source(name):
    return Dependency(delta_id=name, title=name, location=name)


def frontier(cut, inputs=None, sequence=1, time=START):
    return Frontier(sequence=sequence, cut=cut, inputs=inputs or cut, evaluated_at=time, definition="")


def table(name, when, *reads, mode="AUTO", **options):
    """It was last refreshed at `START`."""
    definition = {"query": "", "dialect": "spark", "namespace": (), "settings": {}, "options": TableOptions(**options)}
    return StreamTable(
        uid=name,
        name=name,
        location=name,
        delta_id=name,
        phase="READY",
        definition=Definition(schedule=when, refresh_mode=mode, **definition),
        binding=Binding(mode="DIFFERENTIAL", reason=None, dependencies=tuple(map(source, reads)), moves_alone=False),
        frontier=frontier({}),
        attempted_at=START,
        fresh_at=START,
    )


def having(record, **changes):
    return record.model_copy(update=changes)
