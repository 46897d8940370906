"""Spark SQL in, the same Spark SQL out.

sqlglot's own Spark dialect turns function calls into a neutral form so that it can translate them, and
the way back is not always exact. This dialect leaves every call as it was written.
"""

from __future__ import annotations

from typing import Any, ClassVar

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.generators.spark import SparkGenerator
from sqlglot.parsers.spark import SparkParser

from streamer.operators.errors import Unsupported

COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ)
LIMITING = ("order", "limit", "offset")
"""The clauses that choose among a query's rows by their order."""

_PREDICATES = (*COMPARISONS, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.RegexpLike, exp.Escape)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.DPipe, exp.Neg)
_BITWISE = (exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseXor, exp.BitwiseNot)
_OPERATORS = (exp.And, exp.Or, exp.Not, *_PREDICATES, *_ARITHMETIC, *_BITWISE)
_KEYWORD_CALLS = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTR", "SUBSTRING", "TRIM")


class _Parser(SparkParser):
    STRICT_CAST = True
    # Otherwise a comma would come back as CROSS JOIN, which Spark plans as another kind of join.
    JOINS_HAVE_EQUAL_PRECEDENCE = False
    FUNCTIONS: ClassVar = {}
    EXTRACT_FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {name: SparkParser.FUNCTION_PARSERS[name] for name in _KEYWORD_CALLS}
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": SparkParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}

    def _parse_group(self, *args: Any, **kwargs: Any) -> exp.Group | None:
        """The first key may be a call of window(), which sqlglot takes for the WINDOW clause."""
        if self._match_pair(TokenType.GROUP_BY, TokenType.WINDOW, advance=False):
            self._next.token_type = TokenType.VAR
        return super()._parse_group(*args, **kwargs)

    def _parse_join(self, *args: Any, **kwargs: Any) -> exp.Join | None:
        """Drop the ON TRUE that sqlglot adds to a LATERAL join with no condition: Spark plans the two differently."""
        join = super()._parse_join(*args, **kwargs)
        is_added = join and join.args.get("on") == exp.true() and self._prev.token_type is not TokenType.TRUE
        if join and is_added and isinstance(join.this, exp.Lateral):
            join.set("on", None)
        return join


class _Generator(SparkGenerator):
    # Spark allows WITH in a subquery, and moving it to the top could change what its names mean.
    EXPRESSIONS_WITHOUT_NESTED_CTES: ClassVar = set()
    TRANSFORMS: ClassVar = {
        kind: transform for kind, transform in SparkGenerator.TRANSFORMS.items() if kind is not exp.Select
    }


class Verbatim(Spark):
    """The Spark dialect, with function calls left exactly as written."""

    Parser = _Parser
    Generator = _Generator


class _KeepingNotNull(Verbatim):
    NORMALIZE_NOT_NULL = False


def written_back(sql: str) -> str:
    """The text as the planner reads it, for Spark to compare with the original.

    IS NOT NULL stays as it is, though the planner holds it as NOT of IS NULL. Only Spark's optimiser finds those
    two alike, and it does not give the same plan every time for queries that mean the same.
    """
    return render(parse(sql, _KeepingNotNull))


def parse(sql: str, dialect: type[Verbatim] = Verbatim) -> exp.Expr:
    """The syntax tree of one statement."""
    try:
        statements = sqlglot.parse(sql, dialect=dialect)
    except ParseError as error:
        raise Unsupported(f"the planner cannot read the syntax near {text_at(error)!r}") from error
    except SqlglotError as error:
        raise Unsupported("the planner cannot read the query's syntax") from error
    found = [s for s in statements if s is not None and not isinstance(s, exp.Semicolon)]
    if len(found) != 1:
        raise Unsupported("the text is not exactly one statement")
    return found[0]


def text_at(error: SqlglotError) -> str:
    """The start of the text that a parser could not read, or nothing if it does not say."""
    where = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
    return f"{where.get('highlight', '')}{where.get('end_context', '')}"[:40]


def render(tree: exp.Expr, *, pretty: bool = False) -> str:
    """Spark SQL for a tree."""
    try:
        return parenthesised(tree).sql(
            Verbatim, copy=False, pretty=pretty, comments=False, unsupported_level=ErrorLevel.RAISE
        )
    except SqlglotError as error:
        raise Unsupported(f"the planner cannot write the query back: {error}") from error


def parenthesised(tree: exp.Expr) -> exp.Expr:
    """A copy to print. A tree's shape alone decides precedence, so parentheses are added last."""
    tree = tree.copy()
    for node in list(tree.walk()):
        if isinstance(node, _OPERATORS) and _needs_parentheses(node):
            wrapper = exp.Paren()
            node.replace(wrapper)
            wrapper.set("this", node)
    return tree


def _needs_parentheses(node: exp.Expr) -> bool:
    parent = node.parent
    if isinstance(parent, exp.Escape):
        return False
    if isinstance(parent, (exp.Dot, exp.Bracket, exp.Collate, exp.Interval)):
        return node.arg_key == "this"
    if isinstance(parent, (exp.And, exp.Or)) and isinstance(node, (*_PREDICATES, exp.Not)):
        return False
    # A long chain such as a + b + c stays flat, or it would nest as deep as it is long.
    chained = type(node) is type(parent) and node.arg_key == "this" and isinstance(node, exp.Binary)
    if chained and not isinstance(node, _PREDICATES):
        return False
    return isinstance(parent, _OPERATORS)
