"""Making a catalog that was lost, or restored from a backup, agree with its home. No table is written."""

from __future__ import annotations

import time
from collections.abc import Iterator

from streamer.catalog import lineage
from streamer.catalog.records import HALF_DONE, Publication, Source, StreamTable
from streamer.errors import SetupError
from streamer.models import Repair
from streamer.models.definitions.names import TableName
from streamer.refresh.stored import Storage
from streamer.spark.copies import LABEL, Copy, Label, label_of
from streamer.spark.heads import Heads
from streamer.spark.workspace import Workspace


class Repairer:
    """Rebuilds the catalog from the home's copy of the definitions, and from each table's label and Delta log."""

    def __init__(self, workspace: Workspace, storage: Storage) -> None:
        self._workspace, self._storage = workspace, storage
        self._catalog, self._copies = workspace.catalog, workspace.copies

    def run(self) -> list[Repair]:
        """Safe to repeat. A repair that was interrupted must be run again."""
        with self._catalog.locks.holding("sources"), self._workspace.working():
            latest, names = self._copies.latest(), self._copies.names()
            copy, is_behind = latest or Copy(), lineage.doubt(self._catalog, lambda: names) is not None
            if is_behind and names and latest is None:
                message = f"Nothing in {self._workspace.home.shown('./' + lineage.FOLDER)} can be read."
                hint = "Try again. If it is damaged, move it aside: the stream tables are then restored without it."
                raise SetupError("CATALOG_MISMATCH", message, hint)
            labels, done = dict(self._labels(copy)), list[Repair]()
            known = {table.uid: table for table in self._catalog.tables("READY", "CREATING", "DROPPING")}
            if is_behind:
                self._refuse_another_homes(known, labels, copy, names)
            if is_behind and names:
                done += self._restore_copy(copy, known, labels)
            for uid, (location, label) in labels.items():
                done += self._put_table(known.get(uid), location, label, overrules=is_behind)
            self._workspace.registry.restore()
            # The home itself may be from a backup, and then the catalog's records name versions that are gone.
            self._catalog.forget_versions()
            self._catalog.note_upgraded(False)
            for table in self._catalog.tables():
                if self._copies.take_over(table):
                    done.append(Repair(name=table.name, action="taken over from the home's old place"))
                done += self._find_frontier(table)
            header = self._catalog.header()
            self._catalog.adopt(*((names[0].identity, names[0].revision) if names else (header.identity, 0)))
            self._copies.update(anew=True)
            return done

    def _labels(self, copy: Copy) -> Iterator[tuple[str, tuple[str, Label]]]:
        home, files = self._workspace.home, self._workspace.files
        inside = (home.portable(home.location("tables", name)) for name in files.children(home.location("tables")))
        for location in sorted({*inside, *(location for location, _ in copy.tables.values())}):
            for name in (name for name in files.children(home.resolved(location)) if name.startswith(LABEL)):
                if label := self._copies.read(label_of(home, location, name.removeprefix(LABEL)), Label):
                    yield label.uid, (location, label)

    def _refuse_another_homes(
        self,
        known: dict[str, StreamTable],
        labels: dict[str, tuple[str, Label]],
        copy: Copy,
        names: list[lineage.CopyName],
    ) -> None:
        header = self._catalog.header()
        is_related = known.keys() & {*labels, *copy.tables} or any(name.identity == header.identity for name in names)
        if header.is_copied and not is_related:
            message = f"The catalog {self._catalog.title} belongs to another home, and is left as it is."
            raise SetupError("CATALOG_MISMATCH", message, "Give this home's catalog, or an empty one.")

    def _restore_copy(
        self, copy: Copy, known: dict[str, StreamTable], labels: dict[str, tuple[str, Label]]
    ) -> Iterator[Repair]:
        catalog, world = self._catalog, self._catalog.world()
        for uid in known.keys() - labels.keys() - copy.tables.keys():
            catalog.remove(uid)
            yield Repair(name=known[uid].name, action="removed, since it had been dropped")
        # Two tables may have traded names.
        for uid in (uid for uid in known.keys() & labels.keys() if known[uid].name != labels[uid][1].name):
            catalog.update(uid, name=f"_{uid}")
        for uid in copy.tables.keys() - known.keys() - labels.keys():
            folder = self._workspace.home.shown(copy.tables[uid][0])
            yield Repair(name=folder, action="not restored, since its definition is lost: create it again")
        entries = {(kind, name): entry for kind, name, entry in copy.names}
        catalog.put_spark_names(dict.fromkeys(catalog.spark_names()) | entries)
        for control in world.controls:
            catalog.remove_control(control)
        catalog.put_controls(*copy.controls)
        for source in world.sources:
            catalog.remove_source(source.uid)
        for source in copy.sources:
            # Its mirror's commit says how far it has got. Whether its group is whole shows in the next batch.
            kept = source.model_dump(include={"uid", "name", "definition", "parent", "dropped", "delta_id", "group"})
            catalog.put_source(Source(**kept, doubt=source.doubt, held=HALF_DONE if source.group else None))
            yield Repair(name=source.name, action="restored as a source")
        for publication in catalog.publications():
            catalog.remove_publication(publication.uid)
        for old in copy.publications:
            generation = max(old.generation + 1, int(time.time() * 1000))
            catalog.put_publication(
                Publication(
                    uid=old.uid, table=old.table, destination=old.destination, generation=generation, home=old.home
                )
            )
            yield Repair(name=old.destination.topic, action="restored as a publication, which sends every row again")

    def _put_table(self, old: StreamTable | None, location: str, label: Label, *, overrules: bool) -> Iterator[Repair]:
        fields = {"name": label.name, "definition": label.definition, "binding": label.binding}
        if old is None and self._catalog.find(label.name):
            yield Repair(name=self._workspace.home.shown(location), action=f"left, since there is a {label.name}")
        elif old is None:
            fields |= {"uid": label.uid, "location": location, "phase": "CREATING"}
            self._catalog.add(StreamTable.model_validate(fields))
            self._catalog.update(label.uid, phase="READY")
            yield Repair(name=label.name, action="restored")
        elif overrules:
            self._catalog.update(old.uid, **fields, phase="READY", bulk=None)
            if (old.name, old.definition) != (label.name, label.definition):
                yield Repair(name=label.name, action="given its later definition")

    def _find_frontier(self, table: StreamTable) -> Iterator[Repair]:
        workspace, name = self._workspace, TableName.parse(table.name)
        with self._catalog.locks.holding(table.uid):
            state = self._storage.state(table, table.location, Heads(workspace))
            head, frontier = state.head, state.frontier
            if head and not workspace.registry.is_named(name, workspace.home.resolved(table.location)):
                workspace.registry.register(name, workspace.home.resolved(table.location))
                yield Repair(name=table.name, action="given its name in Spark's catalog")
            if head is None or frontier is None:
                self._catalog.update(table.uid, frontier=None)
                problem = state.position.problem or "its Delta table is gone"
                yield Repair(name=table.name, action=f"to be rebuilt, since {problem}")
            elif (head.id, frontier) != (table.delta_id, table.frontier):
                found = {"delta_id": head.id, "version": head.version, "frontier": frontier}
                self._catalog.update(table.uid, **found, fresh_at=None, attempted_at=None)
