"""sqlglot's parser for PostgreSQL, with calls and JSON operators left as they were written."""

from __future__ import annotations

from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.parsers.postgres import PostgresParser

from streamer.operators.errors import Untranslatable

_JSON_OPERATORS = {
    TokenType.ARROW: "->",
    TokenType.DARROW: "->>",
    TokenType.HASH_ARROW: "#>",
    TokenType.DHASH_ARROW: "#>>",
    TokenType.PLACEHOLDER: "?",
}
_KEYWORD_CALLS = ("CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")


def _operator(symbol: str) -> Any:
    return lambda _, left, right: exp.Operator(this=left, operator=symbol, expression=right)


class _Parser(PostgresParser):
    FUNCTIONS: ClassVar = {}
    # In f(doc -> 'a') the arrow is an operator.
    LAMBDAS: ClassVar = {TokenType.FARROW: PostgresParser.LAMBDAS[TokenType.FARROW]}
    FUNCTION_PARSERS: ClassVar = {name: PostgresParser.FUNCTION_PARSERS[name] for name in _KEYWORD_CALLS}
    JSON_OPERATORS: ClassVar = {token: _operator(symbol) for token, symbol in _JSON_OPERATORS.items()}


class VerbatimPostgres(Postgres):
    Parser = _Parser


def name_of(identifier: exp.Expr) -> str:
    """A name as PostgreSQL stores it: unless it is quoted, its ASCII letters are folded to lower case."""
    return identifier.name if identifier.args.get("quoted") else identifier.name.encode().lower().decode()


def refusal(syntax: exp.Expr) -> Untranslatable:
    text = syntax.sql("postgres", normalize_functions=False).strip()
    return Untranslatable(f"{text if len(text) <= 80 else text[:77] + '...'} has no faithful translation")


def allow_only(syntax: exp.Expr, *understood: str) -> None:
    """Refuse a node with any other part, since passing over it would change the meaning."""
    for key, value in syntax.args.items():
        if value and key not in understood:
            part = value[0] if isinstance(value, list) else value
            raise refusal(part if isinstance(part, exp.Expr) else syntax)
