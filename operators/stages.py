"""A query as a chain of stored tables.

Each stateful operator ends a stage. The last stage is the stream table; the others are internal tables that
later stages scan like any source. So a result that could come out differently twice, such as a floating-point
sum or a LIMIT over ties, is computed once and then read, and the operators in between need no state at all.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from operators.binding import Binder, bind
from operators.dialect import parse, render
from operators.environment import Environment, Source
from operators.errors import Unsupported
from operators.expressions import Names, call, quoted, replace
from operators.plan import SEQUENCE, TARGET, Plan
from operators.planner import Planner, Situation
from operators.rewrites import REWRITES
from operators.strategies import Strategy, strategy_for
from operators.tree import Aggregate, Node, Project, Scan, TopK, plain_scan, scans, transform


class Stage:
    """One stored table, and the plans that keep it."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self._plans: dict[tuple[frozenset[str], tuple[int, ...]], Plan] = {}

    @cached_property
    def digest(self) -> str:
        """Changes whenever what is stored, or how it is computed, does."""
        stored = [f"{name} {column.type.sql}" for column, name in self.strategy.fields]
        read = [f"{scan.source}.{name} {column.type.sql}" for scan in self.scans for column, name in scan.fields]
        text = "\n".join([render(self.strategy.initial().query), *stored, *read])
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def name(self) -> str:
        """What later stages call this one's table."""
        return f"_st_state_{self.digest[:16]}"

    @cached_property
    def scans(self) -> list[Scan]:
        return scans(self.strategy.output)

    @property
    def inputs(self) -> list[str]:
        """The sources and the earlier stages that it reads."""
        return list(dict.fromkeys(scan.source for scan in self.scans))

    def initial(self, sequence: int) -> exp.Expr:
        """The query of the whole table, under its stored names."""
        rows = self.strategy.initial()
        names = [exp.Alias(this=column.ref, alias=quoted(name)) for column, name in self.strategy.fields]
        query = exp.Select(expressions=names, from_=exp.From(this=exp.Subquery(this=rows.query)))
        return replace(query, lambda node: exp.convert(sequence) if node == call(SEQUENCE) else None)

    def differential(self, changed: Iterable[str], sizes: Mapping[str, int]) -> Plan:
        """The plan that follows changes to these inputs. `sizes` has the bytes of each input and of `TARGET`."""
        situation = self._situation(changed, sizes)
        key = situation.changed, tuple(situation.sizes.values())
        if key not in self._plans:
            planner = Planner(self.strategy.output, situation)
            self.strategy.maintain(planner)
            self._plans[key] = tuple(planner.steps)
        return self._plans[key]

    def reconciliation(self, sizes: Mapping[str, int]) -> Plan:
        """The plan that recomputes the table and writes only the difference."""
        planner = Planner(self.strategy.output, self._situation((), sizes))
        self.strategy.reconcile(planner)
        return tuple(planner.steps)

    def _situation(self, changed: Iterable[str], sizes: Mapping[str, int]) -> Situation:
        # Rounding down to a power of two lets a plan serve until a table has doubled.
        rounded = {name: 1 << max(1, sizes[name]).bit_length() - 1 for name in [*self.inputs, TARGET]}
        return Situation(frozenset(changed), rounded)


@dataclass(frozen=True)
class Program:
    """`stages` are in the order in which they are refreshed. `tree` is the query before it was cut up."""

    tree: Node
    stages: tuple[Stage, ...]


def compile_query(query: str, names: Sequence[str], environment: Environment) -> Program:
    """The stages that maintain a query whose outputs have these names. Raises `Unsupported` if there are none."""
    try:
        tree: Node = bind(parse(query), Binder(environment))
        if len(tree.columns) != len(names):
            raise Unsupported("the planner finds other columns in the query than Spark does")
        for rewrite in REWRITES:
            tree = rewrite(tree)
        return Program(tree, _Cutter(environment).cut(tree, names))
    except RecursionError as error:
        raise Unsupported("the query is nested too deeply to plan") from error


def snapshot_stage(result: Source, environment: Environment) -> Stage:
    """A stage that stores rows which are computed elsewhere: those of a query that is always recomputed."""
    names = Names()
    fields = tuple((names.column(field.name, field.type), field.name) for field in result.fields)
    return Stage(strategy_for(Scan(result.name, fields, result.title), [name for _, name in fields], environment))


class _Cutter:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._stages: list[Stage] = []
        self._stored: dict[Node, Scan] = {}

    def cut(self, tree: Node, names: Sequence[str]) -> tuple[Stage, ...]:
        # A projection of a stateful operator is stored in that operator's own table, which saves a commit.
        core = tree.input if isinstance(tree, Project) and tree.input.is_stateful else tree
        cut = transform(core, self._store_inputs)
        root = cut if core is tree else tree.with_inputs([cut])
        return (*self._stages, Stage(strategy_for(root, names, self._environment)))

    def _store_inputs(self, node: Node) -> Node:
        # A top-K that runs short reads its input again, so anything costlier than a table is stored first.
        is_costly = isinstance(node, TopK) and not plain_scan(node.input)
        return node.with_inputs([self._store(c) if c.is_stateful or is_costly else c for c in node.inputs])

    def _store(self, node: Node) -> Scan:
        if node not in self._stored:
            stage = Stage(strategy_for(node, [column.name for column in node.columns], self._environment))
            self._stages.append(stage)
            fields = tuple((column, column.name) for column in node.columns)
            self._stored[node] = Scan(stage.name, fields, f"state {len(self._stages)}", _max_rows(node))
        return self._stored[node]


def _max_rows(node: Node) -> int | None:
    if isinstance(node, Aggregate) and not node.keys:
        return 1
    return node.limit if isinstance(node, TopK) else None
