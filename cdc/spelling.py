"""Names and text, as Spark SQL spells them."""

from __future__ import annotations


def quote(*parts: str) -> str:
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)


def literal(text: str) -> str:
    """A string literal. `${` is split, or Spark would put a variable's value in its place."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\u007b") + "'"
