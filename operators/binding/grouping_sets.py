"""The sets of keys that a GROUP BY clause stands for.

GROUP BY a, ROLLUP (b, c)  ->  (a, b, c), (a, b), (a)
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, product

from sqlglot import exp

from streamer.operators.errors import TooComplex, Unsupported
from streamer.operators.expressions import columns_of

MAX_SETS = 4096
MAX_KEYS = 50
"""A set's number is a BIGINT, with a bit for each key and the bits that tell repeated sets apart."""

Keys = tuple[exp.Expr, ...]
_ANALYTIC = (exp.Rollup, exp.Cube, exp.GroupingSets)
_COMMUTATIVE = (exp.Add, exp.Mul, exp.Predicate, exp.Connector, exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseXor)


def grouping_sets(clause: exp.Group, bind: Callable[[exp.Expr], exp.Expr]) -> tuple[Keys, list[Keys]] | None:
    """The keys in the order of grouping_id()'s bits, and the sets. None for a plain list of keys."""
    elements: list[exp.Expr] = list(clause.expressions)
    listed: Keys = ()
    check_set_count(clause)
    if suffixes := _suffixes(clause):
        # After WITH ROLLUP, WITH CUBE or GROUPING SETS with no comma, the list only names the keys.
        listed = tuple(map(bind, elements))
        elements = suffixes
        if any(isinstance(key.unnest(), exp.Tuple) for key in clause.expressions):
            raise Unsupported("a struct in the key list before GROUPING SETS or WITH is not maintained incrementally")
    if not any(isinstance(element, _ANALYTIC) for element in elements):
        return None
    factors = [_sets(element, bind) if isinstance(element, _ANALYTIC) else [(bind(element),)] for element in elements]
    keys = tuple(dict.fromkeys(chain(listed, *chain(*factors))))
    if len(keys) > MAX_KEYS:
        raise Unsupported(f"grouping sets over more than {MAX_KEYS} keys are not maintained incrementally")
    return keys, [tuple(chain(*parts)) for parts in product(*factors)]


def check_set_count(syntax: exp.Expr) -> None:
    """Refuse a parsed query with too many sets. It lists none of them, so it can come before Spark's analysis."""
    for clause in syntax.find_all(exp.Group):
        if math.prod(map(_count, _suffixes(clause) or clause.expressions)) > MAX_SETS:
            raise TooComplex(f"the query has a GROUP BY with more than {MAX_SETS:,} grouping sets, which is the limit")


def _suffixes(clause: exp.Group) -> list[exp.Expr]:
    found = (suffix for key in ("rollup", "cube", "grouping_sets") for suffix in clause.args.get(key) or [])
    return [s if s.expressions else type(s)(expressions=[key.copy() for key in clause.expressions]) for s in found]


def _count(element: exp.Expr) -> int:
    if isinstance(element, exp.GroupingSets):
        return sum(map(_count, element.expressions))
    if isinstance(element, exp.Cube):
        return 1 << len(element.expressions)
    return len(element.expressions) + 1 if isinstance(element, exp.Rollup) else 1


def _sets(element: exp.Expr, bind: Callable[[exp.Expr], exp.Expr]) -> list[Keys]:
    if isinstance(element, exp.GroupingSets):
        return [keys for part in element.expressions for keys in _sets(part, bind)]
    if not isinstance(element, _ANALYTIC):
        return [tuple(map(bind, element.expressions if isinstance(element, exp.Tuple) else [element]))]
    units = [_sets(part, bind)[0] for part in element.expressions]
    if isinstance(element, exp.Rollup):
        return [tuple(chain(*units[:length])) for length in range(len(units), -1, -1)]
    return [tuple(chain(*chosen)) for chosen in product(*((unit, ()) for unit in units))]


def set_numbers(keys: Sequence[exp.Expr], sets: Iterable[Keys]) -> list[int]:
    """For each set its grouping_id(), and in the bits above that, how many equal sets came before it."""
    seen: Counter[int] = Counter()
    numbers = []
    for present in map(set, sets):
        identity = sum(1 << position for position, key in enumerate(reversed(keys)) if key not in present)
        numbers.append(identity + (seen[identity] << len(keys)))
        seen[identity] += 1
    return numbers


def check_left_out(key: exp.Expr, values: Iterable[exp.Expr]) -> None:
    """Refuse a key that some set leaves out if it is a constant, or if the query also spells it another way.

    Spark turns every equivalent expression into NULL along with the key, such as `b + a` for `a + b`. The planner
    matches only identical ones.
    """
    if not columns_of(key):
        raise Unsupported("a constant in a grouping set is not maintained incrementally")
    if not (key.find(*_COMMUTATIVE) or any(c.name in ("greatest", "least") for c in key.find_all(exp.Anonymous))):
        return
    parts = _parts(key)
    if any(_kind(node) == _kind(key) and node != key and _parts(node) == parts for v in values for node in v.walk()):
        raise Unsupported("a key of a grouping set is written in two ways, which the planner cannot match")


def _kind(node: exp.Expr) -> str:
    return {"gt": "lt", "gte": "lte"}.get(node.key, node.key)


def _parts(value: exp.Expr) -> Counter[tuple[str, str]]:
    named = (exp.Identifier, exp.Literal, exp.Anonymous)
    return Counter((_kind(node), node.name if isinstance(node, named) else "") for node in value.walk())
