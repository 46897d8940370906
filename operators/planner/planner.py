"""The builder of one plan, which the rules and the strategies add steps to.

Rules compose relations lazily, as SQL. A relation gets a step of its own, which costs a Spark job, only where it is
read twice, where its keys must be measured to narrow a later read, or where it must be netted before it is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from streamer.operators.computed import computed_key, stored_field, type_of_key
from streamer.operators.conditions import Equality, only_compares
from streamer.operators.expressions import Column, Names, passed, rename, split, sql, substitute
from streamer.operators.plan import (
    TARGET,
    WEIGHT,
    Between,
    Bounds,
    End,
    Materialise,
    Narrow,
    Step,
    Within,
    changes_of,
    tally_of,
)
from streamer.operators.planner.netting import netted
from streamer.operators.planner.probes import Key, Limit, Probe
from streamer.operators.planner.relation import Relation
from streamer.operators.scalar_keys import Derived, scalar_pairs
from streamer.operators.tree import Filter, Node, Scan
from streamer.operators.tree.traversal import scans, shared, walk
from streamer.operators.types import Kind, Type

SMALL_TABLE_BYTES = 8 << 20
"""Under this size, reading a table whole costs less than the step that would narrow the read."""

_UNKNOWN = Type(Kind.OTHER, "")
_WENT = sql("count(CASE WHEN w < 0 THEN 1 END)", w=WEIGHT)


def went_from(source: str) -> str:
    """The tally of the rows that a source has lost or changed, in the step that reads its changes."""
    return f"went_{source}"


@dataclass(frozen=True)
class PlanContext:
    """What a plan depends on beside its query: which sources changed, and each table's size in bytes."""

    changed: frozenset[str]
    sizes: Mapping[str, int]
    laid_out_by: tuple[str, ...] = ()
    """The fields by which the user has partitioned or clustered the target."""
    unnetted: frozenset[str] = frozenset()
    """The sources whose changes are not netted first. A row that was inserted and deleted again may then fail the plan.
    """
    is_direct: bool = False
    """Whether the change feeds are read straight into the one step that uses them, which nets them itself."""
    only_inserts: bool = False
    """Whether `is_direct` holds and the changes delete no row."""
    is_ansi: bool = False
    """Whether ANSI mode is on. Overflow then raises, so no step has to check for the NULL that it would leave."""
    zone: str | None = "UTC"
    """The time zone that the query runs in. None if no index may compute its keys, as when a UDF is named `lower`."""


class Planner:
    """Collects the steps of one plan, and remembers each node's delta so that it is planned once."""

    def __init__(self, root: Node, context: PlanContext) -> None:
        self.context = context
        self.steps: list[Step] = []
        self.names = Names("p")
        self.deltas: dict[Node, Relation | None] = {}
        self.partners: dict[tuple[exp.Expr, Node, frozenset[exp.Expr]], Relation] = {}
        """A side's rows that join to those of a query on some conditions, where a step has them already."""
        self.shared = shared(root)
        self._nodes = walk(root)
        self._scans = scans(root)
        self._changes: dict[str, tuple[Relation, dict[str, Column]]] = {}

    def size(self, node: Node) -> int:
        """The bytes of the largest table under a node."""
        return max((self.context.sizes[scan.source] for scan in scans(node)), default=0)

    def is_small(self, source: str) -> bool:
        return self.context.sizes[source] < SMALL_TABLE_BYTES

    def materialise(self, hint: str, relation: Relation, **tallies: exp.Expr) -> Relation:
        """Add a step that computes the relation, and give a reference to its result."""
        name = f"_st_{hint}_{len(self.steps) + 1}"
        named = {tally_of(name, tally): value for tally, value in tallies.items()}
        self.steps.append(Materialise(name, relation.query, relation.columns, relation.guards, named, relation.rescans))
        return replace(Relation.materialised(name, relation.columns), has_phantoms=relation.has_phantoms)

    def settle(self, hint: str, relation: Relation, keys: Iterable[Column] = ()) -> Relation:
        """Materialise a relation, unless it already is a plain view of a step that has these `keys` as columns.

        The result is *settled*: it is cheap to read again, and the ranges of its keys can be measured.
        """
        if relation.origin and all(key.name in relation.origin.columns for key in keys):
            return relation
        return self.materialise(hint, relation)

    def without_phantoms(self, delta: Relation) -> Relation:
        """Net away any phantom rows (see `Relation.has_phantoms`).

        The netting is a step of its own, or Spark would push later filters below it, where they would meet those rows.
        """
        return self.materialise("netted", netted(delta)) if delta.has_phantoms else delta

    def changes(self, scan: Scan) -> Relation:
        """A source's net change, read once for all its scans, and only in the fields that they use."""
        if scan.source not in self._changes:
            fields = {
                field: self.names.column(field, column.type)
                for other in self._scans
                if other.source == scan.source
                for column, field in other.fields
            }
            raw = Relation.table(changes_of(scan.source), [*((c, f) for f, c in fields.items()), (WEIGHT, WEIGHT.name)])
            if not self.context.is_direct:
                raw = self._sifted(raw, scan, fields)
                raw = raw if scan.source in self.context.unnetted else netted(raw)
                raw = self.materialise("changes", raw, **{went_from(scan.source): _WENT})
            self._changes[scan.source] = raw, fields
        changes, fields = self._changes[scan.source]
        return changes.project((column, fields[field].ref) for column, field in scan.fields)

    def _sifted(self, changes: Relation, scan: Scan, fields: Mapping[str, Column]) -> Relation:
        """Apply the filter above a source's only scan to its changes early, using just the terms that cannot raise."""
        readers = [
            node
            for node in self._nodes
            for child in node.inputs
            if isinstance(child, Scan) and child.source == scan.source
        ]
        if len(readers) != 1 or not isinstance(readers[0], Filter):
            return changes
        copies = [(column, fields[field].ref) for column, field in scan.fields]
        safe = [term for term in split(readers[0].condition) if only_compares(term, scan.columns)]
        return changes.where(*(substitute(term, copies) for term in safe))

    def bounded(self, table: str, fields: Sequence[tuple[Column, str]], probe: Probe) -> Relation:
        """A table's rows, narrowed to those keys that are columns of it or `computed`, unless it is small."""
        if self.is_small(table):
            return Relation.table(table, fields)
        read = {column.name: (column, field) for column, field in fields}
        types = {column.name: column.type for column, _ in fields}
        takes_computed = table != TARGET and self.context.zone is not None
        usable = [
            # A NULL within a struct equals a NULL.
            Key(target, value, key.null_safe or key.value.type.kind is Kind.STRUCT)
            for key in probe.keys
            for target, value in scalar_pairs(key.target, type_of_key(key.target, types) or _UNKNOWN, key.value)
            if takes_computed or stored_field(target, read)
        ]
        if probe.asking.origin and any(key.value.name not in probe.asking.origin.columns for key in usable):
            # Only a step's own columns can be measured.
            probe = replace(probe, asking=self.materialise("keys", probe.asking), among=None)
        keys, computed = list[Within](), list[Within]()
        for key in usable:
            field = stored_field(key.target, read)
            name = field or computed_key(key.target, read, self.context.zone or "").name
            bounds = self.bounds(probe.asking, key.value, probe.among).name
            (keys if field else computed).append(Within(name, bounds, key.null_safe))
        between: dict[str, Between] = {}
        for limit in (candidate for candidate in probe.limits if isinstance(candidate.target, exp.Column)):
            column, field = read[limit.target.name]
            end = End(self.bounds(probe.asking, limit.value, probe.among).name, limit.offset)
            known = between.get(field) or Between(field, column.type, None, None, limit.or_null)
            between[field] = replace(known, low=end) if limit.is_low else replace(known, high=end)
        return self.narrowed(table, fields, keys, tuple(between.values()), tuple(computed))

    def narrowed(
        self,
        table: str,
        fields: Sequence[tuple[Column, str]],
        keys: Sequence[Within],
        between: tuple[Between, ...] = (),
        computed: tuple[Within, ...] = (),
    ) -> Relation:
        if not (keys or between or computed):
            return Relation.table(table, fields)
        read = tuple(dict.fromkeys(field for _, field in fields))
        name = f"_st_part_{len(self.steps) + 1}"
        self.steps.append(Narrow(name, table, tuple(keys), between, read, computed))
        return Relation.table(name, fields)

    def bounds(self, settled: Relation, column: Column, among: exp.Expr | None = None) -> Bounds:
        assert settled.origin is not None, "only a materialised relation has bounds"
        measured = settled.origin.columns[column.name]
        if isinstance(column, Derived):
            measured = Derived(measured.name, column.type, rename(column.value, {column.name: measured.ref}))
        wanted = Bounds("", settled.origin.relation, measured, among)
        for step in self.steps:
            if isinstance(step, Bounds) and replace(step, name="") == wanted:
                return step
        self.steps.append(step := replace(wanted, name=f"bounds_{len(self.steps) + 1}"))
        return step

    def probe(
        self, rows: Relation, pairs: Sequence[Equality], operator: str, limits: Sequence[Limit] = ()
    ) -> tuple[Relation, Probe]:
        """Settle the rows, and build a probe for the rows that match them on `pairs`. Gives both."""
        known = {column.name: column for column in rows.columns}
        types = {name: column.type for name, column in known.items()}
        # Any other computed key is only compared, so it needs no real type. An unknown one keeps it from being bounded.
        values = [
            known[pair.given.name]
            if isinstance(pair.given, exp.Column)
            else self.names.column("key", type_of_key(pair.given, types) or _UNKNOWN)
            for pair in pairs
        ]
        values += [limit.value for limit in limits]
        computed = [(value, pair.given) for value, pair in zip(values, pairs, strict=False) if value.name not in known]
        plain = [value for value in values if value.name in known]
        settled = self.settle("rows", rows, plain)
        # Fresh column names let the probe be joined to anything, the rows that it came from included.
        copies = [self.names.column(value.name, value.type) for value in values]
        sources = {**dict(passed(plain)), **dict(computed)}
        asking = settled.select((copy, sources[value]) for copy, value in zip(copies, values, strict=True))
        keys = tuple(Key(pair.other, copy, pair.null_safe) for pair, copy in zip(pairs, copies, strict=False))
        ends = tuple(replace(limit, value=copy) for limit, copy in zip(limits, copies[len(pairs) :], strict=True))
        return settled, Probe(asking, keys, operator, ends)
