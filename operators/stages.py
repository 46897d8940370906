"""A query as a chain of stored tables.

Each stateful operator ends a stage. The last stage is the stream table; the others are internal tables that
later stages scan like any source. So a result that could come out differently twice, such as a floating-point
sum or a LIMIT over ties, is computed once and then read, and the operators in between need no state at all.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from operators import functions, limits
from operators.binding import bind
from operators.clock_calls import reads_clock, with_one_clock
from operators.dialect import parse, render
from operators.environment import Environment, Source
from operators.errors import TooComplex, Unsupported
from operators.expressions import Names, quoted, replace_parts
from operators.plan import CLOCK, SEQUENCE, TARGET, Plan
from operators.planner import Planner, Situation
from operators.rewrites import REWRITES
from operators.rewrites.place_clock import clock_above_windows, clock_below_calls
from operators.storage import encoded
from operators.strategies import Strategy, strategy_for
from operators.tree import Aggregate, Constant, Filter, Generate, Node, Previous, Project, Recursion, Scan, TopK, Union
from operators.tree.clock import instant, is_now, is_timed
from operators.tree.traversal import plain_scan, scans, shared, walk

_PLANS_KEPT = 32
_COPIED_OPERATORS = 64
"""SQL repeats a CTE wherever it is read. One that has grown past this is stored, or a chain would grow as 2^n."""


class Stage:
    """One stored table, and the plans that keep it."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self._plans: dict[Hashable, Plan] = {}

    @cached_property
    def digest(self) -> str:
        """Changes whenever what is stored, or how it is computed, does."""
        return hashlib.sha256(
            "\n".join([self.meaning, *(name for _, name in self.strategy.fields)]).encode()
        ).hexdigest()

    @cached_property
    def meaning(self) -> str:
        """The same for two stages that differ only in the names that the planner gave their columns."""
        numbers: dict[str, exp.Expr] = {}

        def number(name: exp.Expr) -> exp.Expr | None:
            if isinstance(name, exp.Identifier) and not name.quoted:
                return numbers.setdefault(name.name, exp.Identifier(this=f"c__{len(numbers)}", quoted=False))
            return None

        def numbered(node: exp.Expr) -> exp.Expr | None:
            """The user's own names stand elsewhere, as after a dot or in a type, or are quoted."""
            if isinstance(node, exp.Alias):
                return exp.Alias(
                    this=replace_parts(node.this, numbered), alias=replace_parts(node.args["alias"], number)
                )
            return replace_parts(node, number) if isinstance(node, (exp.Column, exp.TableAlias)) else None

        stored = [column.type.sql for column, _ in self.strategy.fields]
        read = [f"{scan.source}.{name} {column.type.sql}" for scan in self.scans for column, name in scan.fields]
        return "\n".join(
            [*(render(replace_parts(tree, numbered)) for tree in self.strategy.definition()), *stored, *read]
        )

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

    @cached_property
    def reads_clock(self) -> bool:
        """Whether the table can change with the evaluation time alone."""
        return any(map(is_timed, walk(self.strategy.output)))

    @property
    def is_iterative(self) -> bool:
        """Whether no one query gives the table. `initial` then has no rows, and `reconciliation` fills it."""
        return self.strategy.is_iterative

    def initial(self, sequence: int, now: int | None = None) -> exp.Expr:
        """The query of the whole table, under its stored names. `now` is in microseconds since the epoch."""
        rows = self.strategy.initial()
        names = [exp.Alias(this=encoded(c.ref, c.type), alias=quoted(name)) for c, name in self.strategy.fields]
        query = exp.Select(expressions=names, from_=exp.From(this=exp.Subquery(this=rows.query)))

        def resolve(node: exp.Expr) -> exp.Expr | None:
            if isinstance(node, exp.Anonymous) and node.name == SEQUENCE:
                return exp.convert(sequence)
            return instant(now) if is_now(node) else None

        return replace_parts(query, resolve)

    @cached_property
    def can_be_direct(self) -> bool:
        """Whether each change would be read once, on its way through operators that treat each row on its own."""
        nodes = [node for node in walk(self.strategy.output) if not node.is_stateful]
        is_linear = all(isinstance(node, (Scan, Constant, Filter, Project, Generate, Union)) for node in nodes)
        is_read_once = len(self.scans) == len(self.inputs) and not shared(self.strategy.output)
        return self.strategy.nets_its_input and is_linear and is_read_once and not self.reads_clock

    def differential(
        self,
        changed: Iterable[str],
        sizes: Mapping[str, int],
        *,
        laid_out_by: tuple[str, ...] = (),
        unnetted: Iterable[str] = (),
        direct: bool = False,
        only_inserts: bool = False,
        is_ansi: bool = False,
    ) -> Plan:
        """The plan that follows changes to these inputs, among which may be `CLOCK`.

        `sizes` has the bytes of each input and of `TARGET`. `Situation` explains the rest.
        """
        moved = frozenset(name for name in changed if name != CLOCK or self.reads_clock)
        direct = direct and self.can_be_direct
        raw = frozenset(() if self.is_iterative else unnetted)
        situation = Situation(moved, self._rounded(sizes), laid_out_by, raw, direct, direct and only_inserts, is_ansi)
        key = moved, tuple(situation.sizes.values()), laid_out_by, raw, direct, situation.only_inserts, is_ansi
        if key not in self._plans:
            planner = Planner(self.strategy.output, situation)
            self.strategy.maintain(planner)
            if len(self._plans) >= _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = tuple(planner.steps)
        return self._plans[key]

    def reconciliation(self, sizes: Mapping[str, int]) -> Plan:
        """The plan that recomputes the table and writes only the difference."""
        planner = Planner(self.strategy.output, Situation(frozenset(), self._rounded(sizes)))
        self.strategy.reconcile(planner)
        return tuple(planner.steps)

    def _rounded(self, sizes: Mapping[str, int]) -> dict[str, int]:
        # Rounding down to a power of two lets a plan serve until a table has doubled.
        return {name: 1 << max(1, sizes[name]).bit_length() - 1 for name in [*self.inputs, TARGET]}


@dataclass(frozen=True)
class Program:
    """`stages` are in the order in which they are refreshed. `tree` is the query before it was cut up."""

    tree: Node
    stages: tuple[Stage, ...]
    rewrites: tuple[str, ...] = ()
    """The passes that changed the tree's outline."""


def compile_query(query: str, names: Sequence[str], environment: Environment) -> Program:
    """The stages that maintain a query whose outputs have these names.

    Raises `Unsupported` if there are none, and `TooComplex` if the query is past a limit.
    """
    limits.check_limits(query)
    try:
        tree: Node = bind(_syntax(query, environment), environment)
        if len(tree.columns) != len(names):
            raise Unsupported("the planner finds other columns in the query than Spark does")
        limits.check_tree(tree)
        tree = clock_below_calls(tree, environment)
        applied, outline = dict[str, None](), _outline(tree)
        for rewrite in REWRITES:
            tree = rewrite(tree)
            if outline != (outline := _outline(tree)):
                applied[rewrite.__name__] = None
        tree = clock_above_windows(tree)
        return Program(tree, _Cutter(environment).cut(tree, names), tuple(applied))
    except RecursionError as error:
        raise TooComplex("the query is nested too deeply to plan") from error


def _outline(tree: Node) -> list[tuple[type[Node], int]]:
    nodes, seen = [tree], {tree}
    for node in nodes:
        nodes += [child for child in node.inputs if child not in seen]
        seen.update(node.inputs)
    return [(type(node), len(node.columns)) for node in nodes]


def _syntax(query: str, environment: Environment) -> exp.Expr:
    syntax = parse(query)
    if reads_clock(query):
        sources = [environment.source(table.name) for table in syntax.find_all(exp.Table)]
        syntax = parse(with_one_clock(query, {field.name for source in sources if source for field in source.fields}))
    return functions.mark_aggregates(syntax, environment.aggregates)


def snapshot_stage(result: Source, environment: Environment) -> Stage:
    """A stage that stores rows which are computed elsewhere: those of a query that is always recomputed."""
    names = Names()
    fields = tuple((names.column(field.name, field.type), field.name) for field in result.fields)
    return Stage(strategy_for(Scan(result.name, fields, result.title), [name for _, name in fields], environment))


class _Cutter:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._stages: dict[str, Stage] = {}
        self._stored: dict[Node, Scan] = {}
        self._sizes: dict[Node, int] = {}
        """For each node, the operators that its SQL repeats."""

    def cut(self, tree: Node, names: Sequence[str]) -> tuple[Stage, ...]:
        # A projection of a stateful operator is stored in that operator's own table, which saves a commit.
        is_merged = isinstance(tree, Project) and tree.input.is_stateful and not is_timed(tree)
        core = tree.inputs[0] if is_merged else tree
        twice, done, recurring = shared(core), dict[Node, Node](), set[Node]()
        for node in walk(core):
            _refuse_early_stop(node)
            if isinstance(node, Previous) or (not node.is_stateful and recurring.intersection(node.inputs)):
                recurring.add(node)
            cut = self._store_inputs(node.with_inputs([done[child] for child in node.inputs]))
            self._sizes[cut] = 1 + sum(self._sizes.get(child, 1) for child in cut.inputs)
            limits.check_plan_size(self._sizes[cut])
            is_large = node in twice and node not in recurring and self._sizes[cut] > _COPIED_OPERATORS
            is_stored = is_large or (isinstance(node, Project) and node.is_stored)
            done[node] = self._store(cut) if is_stored else cut
        last = self._stage(tree.with_inputs([done[core]]) if is_merged else done[core], names)
        return (*self._stages.values(), last)

    def _store_inputs(self, node: Node) -> Node:
        # A top-K that runs short reads its input again, so anything costlier than a table is stored first.
        is_costly = isinstance(node, TopK) and not plain_scan(node.input)
        return node.with_inputs([self._store(c) if c.is_stateful or is_costly else c for c in node.inputs])

    def _store(self, node: Node) -> Scan:
        if node not in self._stored:
            stage = self._stage(node, [column.name for column in node.columns])
            # A subquery that is written out twice is stored once.
            stage = self._stages.setdefault(stage.meaning, stage)
            number = list(self._stages).index(stage.meaning) + 1
            fields = tuple((own, name) for own, (_, name) in zip(node.columns, stage.strategy.fields, strict=False))
            self._stored[node] = Scan(stage.name, fields, f"state {number}", _max_rows(node))
        return self._stored[node]

    def _stage(self, root: Node, names: Sequence[str]) -> Stage:
        for node in walk(root):
            if node.is_stateful and is_timed(node):
                raise Unsupported(f"the clock is not maintained incrementally in {node.label}")
        return Stage(strategy_for(root, names, self._environment))


def _refuse_early_stop(node: Node) -> None:
    """Spark ends a recursion once a LIMIT over it is met, so the recursion need have no end of its own."""
    if isinstance(node, TopK) and not node.order:
        below = node.input
        while isinstance(below, Project):
            below = below.input
        if isinstance(below, Recursion) and not below.is_distinct:
            raise Unsupported("LIMIT without ORDER BY on a recursive query is not maintained incrementally")


def _max_rows(node: Node) -> int | None:
    if isinstance(node, Aggregate) and not node.keys:
        return 1
    return node.limit if isinstance(node, TopK) else None
