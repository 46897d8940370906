"""One SELECT."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from streamer.operators.dialect import LIMITING
from streamer.operators.errors import Untranslatable
from streamer.operators.lowering.postgres.aggregates import AGGREGATES
from streamer.operators.lowering.postgres.calls import called_name
from streamer.operators.lowering.postgres.casts import coerce, plain_cast
from streamer.operators.lowering.postgres.names import output_name
from streamer.operators.lowering.postgres.parser import allow_only, name_of, refusal
from streamer.operators.lowering.postgres.predicates import sortable
from streamer.operators.lowering.postgres.scope import Named, Rows, Scope, find, select_list
from streamer.operators.lowering.postgres.series import is_series, read_series
from streamer.operators.lowering.postgres.tables import Joined, read_from
from streamer.operators.lowering.postgres.values import Value
from streamer.operators.lowering.postgres.windows import ordered
from streamer.operators.types import BOOLEAN

_UNDERSTOOD = ("expressions", "with_", "from_", "joins", "where", "group", "having", "windows", "distinct", *LIMITING)
_GROUPINGS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)


def read_select(syntax: exp.Select, empty: Scope) -> Rows:
    allow_only(syntax, *_UNDERSTOOD)
    source = None
    if clause := syntax.args.get("from_"):
        source = read_from(clause.this, syntax.args.get("joins") or [], empty, empty)
    source = _with_series(syntax, source, empty)
    windows = {name_of(window.this): window for window in syntax.args.get("windows") or []}
    scope = replace(source.scope if source else empty, windows=windows)
    outputs = [output for item in syntax.expressions for output in _outputs(item, scope)]
    if not outputs:
        raise Untranslatable("a SELECT without columns has no faithful translation")
    tree = exp.Select(expressions=select_list(outputs))
    if source:
        tree.set("from_", exp.From(this=source.first))
        tree.set("joins", list(source.joins))
    for key in ("where", "having"):
        if clause := syntax.args.get(key):
            tree.set(key, type(clause)(this=coerce(scope.value(clause.this), BOOLEAN).tree))
    if group := syntax.args.get("group"):
        allow_only(group, "expressions")
        keys = [_group_key(key, outputs, scope) for key in group.expressions]
        if keys == [exp.Tuple(expressions=[])]:
            keys = [exp.GroupingSets(expressions=keys)]
        flat = [part for key in keys for part in (key.expressions if isinstance(key, exp.Tuple) else [key])]
        tree.set("group", exp.Group(expressions=flat))
    if distinct := syntax.args.get("distinct"):
        written = distinct.args.get("on")
        on = [_position(_meaning(key, outputs, scope), outputs) for key in (written.expressions if written else [])]
        tree.set("distinct", exp.Distinct(on=exp.Tuple(expressions=on) if on else None))
    return limited(Rows(tree, outputs), syntax, scope)


def limited(rows: Rows, syntax: exp.Expr, scope: Scope) -> Rows:
    """The rows under the ORDER BY, LIMIT and OFFSET that `syntax` has."""
    for key in ("limit", "offset"):
        if (clause := syntax.args.get(key)) is None:
            continue
        part = "count" if isinstance(clause, exp.Fetch) else "expression"
        allow_only(clause, part, "direction", "limit_options")
        translated, count = clause.copy(), clause.args.get(part)
        if isinstance(count, (exp.Var, exp.Null)):
            continue
        translated.set(part, count and scope.value(count).tree)
        rows.tree.set(key, translated)
    if not (order := syntax.args.get("order")):
        return rows
    values = [_meaning(term.this, rows.outputs, scope) for term in order.expressions]
    distinct = rows.tree.args.get("distinct")
    # A table has no order, so ORDER BY matters only where it chooses rows.
    if rows.tree.args.get("limit") or rows.tree.args.get("offset") or (distinct and distinct.args.get("on")):
        keys = [_position(Value(sortable(value), value.type), rows.outputs) for value in values]
        rows.tree.set("order", exp.Order(expressions=list(map(ordered, order.expressions, keys))))
    return replace(rows, is_sorted=True)


def _outputs(item: exp.Expr, scope: Scope) -> Sequence[Named]:
    if isinstance(item, exp.Star):
        allow_only(item)
        return scope.columns
    if isinstance(item, exp.Column) and item.is_star:
        allow_only(item.this)
        if (columns := scope.table(name_of(item.args["table"]))) is None:
            raise Untranslatable(f"the table {item.table} is not in FROM")
        return columns
    if isinstance(item, exp.Column):
        return [scope.resolve(item)]
    value = scope.value(item.unalias())
    if isinstance(item, exp.Subquery):
        inner = item.unnest()
        if isinstance(inner, exp.Query) and inner.selects and inner.selects[0].is_star:
            return [Named(scope.query(item).outputs[0].name, value)]
    return [Named(output_name(item), value)]


def _meaning(key: exp.Expr, outputs: Sequence[Named], scope: Scope) -> Value:
    """A number or a bare name means an output, and anything else is computed from the input."""
    key = key.unnest() if isinstance(key, exp.Paren) else key
    if isinstance(key, exp.Literal) and key.is_int:
        if not 0 < int(key.name) <= len(outputs):
            raise Untranslatable(f"the position {key.name} is not in the select list")
        return outputs[int(key.name) - 1].value
    is_bare = isinstance(key, exp.Column) and not key.table
    found = find(outputs, name_of(key.this)) if is_bare else None
    return found.value if found else scope.value(key)


def _position(value: Value, outputs: Sequence[Named]) -> exp.Expr:
    trees = [output.value.tree for output in outputs]
    return exp.Literal.number(trees.index(value.tree) + 1) if value.tree in trees else _no_position(value)


def _no_position(value: Value) -> exp.Expr:
    return plain_cast(value, value.type).tree if value.tree.is_int else value.tree.copy()


def _group_key(key: exp.Expr, outputs: Sequence[Named], scope: Scope, is_set: bool = False) -> exp.Expr:
    if isinstance(key, _GROUPINGS):
        if not key.expressions and not isinstance(key, exp.Tuple):
            raise refusal(key)
        are_sets = isinstance(key, exp.GroupingSets)
        return type(key)(expressions=[_group_key(part, outputs, scope, are_sets) for part in key.expressions])
    key = key.unnest() if isinstance(key, exp.Paren) else key
    is_input = isinstance(key, exp.Column) and not key.table and find(scope.columns, name_of(key.this))
    tree = _no_position(scope.value(key) if is_input else _meaning(key, outputs, scope))
    return exp.Tuple(expressions=[tree]) if is_set else tree


def _with_series(syntax: exp.Select, source: Joined | None, empty: Scope) -> Joined | None:
    """A set-returning call in the select list is a lateral join, unless something sees the rows before it."""
    nodes = [node for item in syntax.expressions for node in item.walk(prune=lambda node: isinstance(node, exp.Query))]
    calls = list(dict.fromkeys(filter(is_series, nodes)))
    if not calls:
        return source
    if len(calls) > 1:
        raise Untranslatable("several set-returning functions in one select list have no faithful translation")
    holders = [(n, item) for n, item in enumerate(syntax.expressions, 1) if calls[0] in item.walk()]
    keys = syntax.args["group"].expressions if syntax.args.get("group") else []
    is_key = any(
        key == item.unalias() or key.name == str(n) or (key.name == item.alias and not _is_column(key, source))
        for key in keys
        for n, item in holders
    )
    aggregates = any(isinstance(node, exp.Anonymous) and called_name(node) in AGGREGATES for node in nodes)
    distinct = syntax.args.get("distinct")
    sees_rows = any(isinstance(node, exp.Window) for node in nodes) or (distinct and distinct.args.get("on"))
    if sees_rows or ((keys or aggregates or syntax.args.get("having")) and not is_key):
        raise Untranslatable("a set-returning function beside aggregates, windows or DISTINCT ON: move it to FROM")
    tree, columns = read_series(calls[0], "_series", source.scope if source else empty, is_numbered=False)
    if len(columns) != 1:
        raise refusal(calls[0])
    series = Joined(tree, [], empty)
    joined = source.cross(series) if source else series
    return replace(joined, scope=replace(joined.scope, known={calls[0]: columns[0].value}))


def _is_column(key: exp.Expr, source: Joined | None) -> bool:
    return source is not None and find(source.scope.columns, key.name) is not None
