"""Choosing between a table's own files and an index, for each lookup of one stage.

    the table's rows at a version = the index's rows + the changes between the index's version and that one

So a refresh never waits for an index to catch up, and any index of the right table is exact. Where none is built and
one would have saved most of a lookup, the stage asks for it.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import cached_property, partial, reduce

from pyspark.sql import DataFrame

from streamer.catalog.indexes import Index, Indexes
from streamer.checkpoints.delta import ROW_BYTES, Table, Version, cost_of_keys
from streamer.operators.key_names import ComputedKey, shown
from streamer.operators.lookups import KeySet, Sought
from streamer.operators.plan import WEIGHT
from streamer.operators.planner import SMALL_TABLE_BYTES
from streamer.refresh.indexes import stored
from streamer.refresh.indexes.stored import StoredIndex
from streamer.refresh.recent import Recent
from streamer.spark.session import WorkSession
from streamer.sql_text import quote

logger = logging.getLogger("streamer")

GAIN = 3
"""An index is asked for if a lookup costs this many times what it would with one."""

# What the changes since, and netting them, add to a lookup.
_OVERHEAD_ROWS = 100_000
# Going through a longer list of files costs more than a few keys do in an index.
_MANY_FILES, _FEW_KEYS = 2000, 500
_NOTE_USE_EVERY = timedelta(hours=1)
_DAMAGED = "an index has lost a row that its source's changes remove"


def cost(keys: int, rows_per_key: float | None) -> float:
    """That of a lookup in an index, in the rows of a plain scan."""
    return _OVERHEAD_ROWS + cost_of_keys(keys) + keys * (rows_per_key or 0)


class Lookups:
    """Serves the lookups of the stream table `uid`. Afterwards, `used` has the indexes that it opened."""

    def __init__(self, work: WorkSession, catalog: Indexes, recent: Recent, uid: str) -> None:
        self._work, self._catalog, self._recent, self._uid = work, catalog, recent, uid
        self.used: dict[str, Index] = {}
        self.needs_upkeep = False
        self._asked: set[str] = set()

    def built_on(self, version: Version) -> list[Index]:
        return [each for each in self._on(version) if each.version is not None]

    def follow(self, version: Version) -> bool:
        """Whether this table uses an index on an input. Only then does its refresh have the index catch up."""
        is_used = any(self._uid in each.users for each in self.built_on(version))
        self.needs_upkeep |= is_used
        return is_used

    def table(self, version: Version) -> Table:
        table = version.as_input
        return table if version.size < SMALL_TABLE_BYTES else replace(table, part=partial(self._part, version))

    def do_without(self) -> list[Index]:
        """Read no index from now on. Gives those that it has."""
        used, self.used, self._all = list(self.used.values()), {}, []
        return used

    def give_up(self, indexes: Sequence[Index], why: str) -> None:
        """They are built again if they are asked for."""
        for index in indexes:
            logger.warning("The index on %s by %s is dropped: %s", index.title, ", ".join(map(shown, index.key)), why)
            self._catalog.remove(index.id)

    @cached_property
    def _all(self) -> list[Index]:
        return self._catalog.all()

    def _on(self, version: Version) -> list[Index]:
        return (
            [each for each in self._all if each.source == version.head.id] if version.size >= SMALL_TABLE_BYTES else []
        )

    def _part(self, version: Version, plain: Sought) -> Table:
        built = [each for each in self.built_on(version) if stored.can_hold(version.head, each.key)]
        sought = plain if _fitting(built, plain) else plain.with_computed or plain
        is_long = (fitting := _fitting(built, sought)) and version.head.file_count > _MANY_FILES
        exact = sought.exact() if is_long and len(dict(sought.ranges)) == 1 else None
        seeker = None if exact and len(exact.rows) <= _FEW_KEYS else version.seeker(plain)
        if not (seeker and seeker.is_cheap) and (exact := sought.exact()) is not None:
            direct = seeker.cost if seeker else version.size / ROW_BYTES
            fitting = [each for each in fitting if each.key[0] in exact.names]
            for index in sorted(fitting, key=lambda each: _cost(each, exact)):
                if _cost(index, exact) < direct and (table := self._through(index, version, sought)):
                    return table
            if not fitting:
                self._ask(version, sought, exact, direct)
        return seeker.table() if seeker else version.as_input.within(plain)

    def _through(self, index: Index, version: Version, sought: Sought) -> Table | None:
        self.used[index.id], self.needs_upkeep = index, True
        opened, listed = StoredIndex.open(self._work, index), [*map(quote, sought.fields), WEIGHT.name]
        since = None if (held := opened.version_of(version)) is None else self._since(version, held)
        if opened.head is None or since is None:
            return None
        names = {name: opened.names[name] for name in sought.fields}
        seeker = opened.delta.at(opened.head).index_seeker(sought, names, index.rows_per_key)
        table = seeker.table()

        def rows() -> DataFrame:
            changes = (seeker.tested(stored.with_computed(part, names).selectExpr(*listed)) for part in since)
            both = reduce(lambda left, right: left.union(right), changes, table.rows())
            return stored.net(both).where(f'{WEIGHT.name} > 0 OR raise_error("{_DAMAGED}") IS NULL').drop(WEIGHT.name)

        self._note_use(index)
        return replace(table, rows=rows)

    def _since(self, version: Version, held: int) -> list[DataFrame] | None:
        """The signed changes from the version that an index holds, which may be the later one."""
        found = self._recent.rows(self._work, version, *sorted((held, version.number)))
        return found and [
            rows if held < version.number else rows.withColumn(WEIGHT.name, -rows[WEIGHT.name]) for rows in found
        ]

    def _ask(self, version: Version, sought: Sought, exact: KeySet, direct: float) -> None:
        source, location = version.head, self._work.home.portable(version.location)
        names = [name for name in exact.names if name not in source.partition_columns]
        key = sorted(names, key=lambda name: -len(exact.ranges[name].spans or ()))
        key += [exact.along.field] if key and exact.along and exact.along.field not in key else []
        id, now = Index.id_of(source.id, key, sought.fields), datetime.now(timezone.utc)
        wanted = Index(
            id=id,
            source=source.id,
            source_location=location,
            title=version.title,
            key=tuple(key),
            columns=sought.fields,
            users=(self._uid,),
            used_at=now,
        )
        index = next((known for known in self._on(version) if known.id == id), wanted)
        if (
            id in self._asked
            or not key
            or any(ComputedKey.named(name) for name in sought.fields if name not in key)
            or GAIN * _cost(index, exact) > direct
            or not stored.can_hold(source, sought.fields)
        ):
            return
        self._asked.add(id)
        self._catalog.add(wanted)
        self._catalog.update(id, misses=index.misses + 1, sought=len(exact.rows))
        self._note_use(index)
        self.needs_upkeep = True

    def _note_use(self, index: Index) -> None:
        if (now := datetime.now(timezone.utc)) - index.used_at > _NOTE_USE_EVERY or self._uid not in index.users:
            self._catalog.update(index.id, used_at=now, users=sorted({*index.users, self._uid}))


def _fitting(indexes: Sequence[Index], sought: Sought) -> list[Index]:
    keys = dict(sought.ranges)
    return [each for each in indexes if each.key[0] in keys and set(sought.fields) <= set(each.columns)]


def _cost(index: Index, exact: KeySet) -> float:
    is_spanned = exact.along is not None and exact.along.field in index.key
    return cost(len(exact.of(index.key).rows), None if is_spanned else index.rows_per_key)
