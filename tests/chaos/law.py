"""Checking every version of every table against DuckDB."""

from collections import Counter
from pathlib import Path

import duckdb

from tests.chaos.tables import QUERIES, SOURCES
from tests.harness.versions import versions


def wrong_versions(folder):
    """How many versions there are to check, and a line for each that breaks the law."""
    places = {place.name: place for place in [*Path(folder).glob("dropped/*"), *Path(folder).glob("home/tables/*")]}
    tables = [(name.partition("-")[0], name, place) for name, place in places.items() if not name.endswith(".part")]
    sources = [(name, name, Path(folder, "home/warehouse", name)) for name in SOURCES]
    # A source that is replaced goes on in the same log under another id.
    read = [(name, title, versions(place)) for name, title, place in sources + tables]
    found = {version.id: (name, title, own) for name, title, own in read for version in own}
    count, wrong, queries = 0, [], {}
    for name, title, own in (each for each in found.values() if each[0] in QUERIES):
        for number, version in enumerate(own):
            if version.frontier is None or not version.frontier["is_populated"]:
                is_first_load = not any(
                    earlier.frontier and earlier.frontier["is_populated"] for earlier in own[:number]
                )
                is_fine = not version.changes_rows if version.frontier is None else is_first_load
                wrong += [] if is_fine else [f"{title} {number} has no frontier, or is half built"]
                continue
            count += 1
            # One definition is one query throughout.
            fitting = queries.setdefault((name, version.frontier["definition"]), QUERIES[name])
            if matching := [query for query in fitting if _holds(found, version, query)]:
                queries[name, version.frontier["definition"]] = matching
            else:
                wrong.append(f"{title} {number} does not equal its query at {version.frontier}")
    return count, wrong


def _holds(found, version, query):
    """On the inputs that it records, each of which must in turn have its rows at the same cut."""
    inputs = {found[id][0]: found[id][2][n] for id, n in version.frontier["inputs"].items() if id in found}
    bases = {found[id][0]: found[id][2][n] for id, n in version.frontier["cut"].items()}
    if any(found[id][2][n].id != id for id, n in version.frontier["cut"].items()):
        return False
    for name, parent in inputs.items():
        is_at_cut = parent is bases[name] if name in SOURCES else any(_gives(q, bases, parent) for q in QUERIES[name])
        if not is_at_cut:
            return False
    return _gives(query, inputs, version)


def _gives(query, inputs, version):
    with duckdb.connect() as connection:
        for name, own in inputs.items():
            connection.register(name, own.rows)
        try:
            expected = connection.sql(query).fetchall()
        except duckdb.CatalogException:
            # This is the table's other query, which reads another source.
            return False
    return Counter(expected) == Counter(tuple(row.values()) for row in version.rows.to_pylist())
