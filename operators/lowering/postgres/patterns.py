"""Constant patterns of LIKE, SIMILAR TO and ~, in the syntax of Spark's LIKE and of Java's regular expressions."""

from __future__ import annotations

import re

from streamer.operators.errors import Untranslatable

_CLASSES = {
    r"\d": "0-9",
    r"\s": r"\s",
    r"\w": r"\p{L}0-9_",
    "[:digit:]": "0-9",
    "[:space:]": r"\s",
    "[:alpha:]": r"\p{L}",
    "[:alnum:]": r"\p{L}0-9",
    "[:upper:]": r"\p{Lu}",
    "[:lower:]": r"\p{Ll}",
    "[:xdigit:]": "0-9A-Fa-f",
}
_BRACKET = r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]"
_TOKEN = re.compile(rf"{_BRACKET}|\\.|\(\?:?|(?:[*+?]|\{{\d+(?:,\d*)?\}})[?+]?|.", re.DOTALL)


def like(pattern: str, escape: str) -> str:
    """The pattern with backslash as its escape. Spark allows that only before %, _ and itself."""
    tokens = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    return "".join(
        f"\\{token[-1]}" if token[-1] == "\\" or (len(token) == 2 and token[1] in "%_") else token[-1]
        for token in tokens
    )


def similar(pattern: str) -> str:
    """SIMILAR TO as one of PostgreSQL's regular expressions."""
    meanings = {"%": ".*", "_": ".", ".": r"\.", "^": r"\^", "$": r"\$"}
    tokens = re.findall(rf"{_BRACKET}|\\.|.", pattern, re.DOTALL)
    return f"^(?:{''.join(meanings.get(token, token) for token in tokens)})$"


def regex(pattern: str, *, extent_matters: bool = False) -> str:
    """Java's form of a regular expression, to be used with the flag `s`.

    PostgreSQL takes the longest match and Java the first that it finds. Where it matters which, the choices
    that can tell the two apart are refused: alternatives, lazy repeats, and repeats of a group.
    """
    parts, previous = [], ""
    for token in _TOKEN.findall(pattern):
        is_repeat = token[0] in "*+?{"
        is_choice = token == "|" or (is_repeat and (previous == ")" or token[1:].endswith("?")))
        is_foreign = token in ("(?", "[", "{", "\\") or (is_repeat and (not previous or token[1:].endswith("+")))
        part = None if is_foreign or (extent_matters and is_choice) else _token(token)
        if part is None:
            raise Untranslatable(f"{token} in the regular expression {pattern!r} has no faithful translation")
        parts.append(part)
        previous = token
    return "".join(parts)


def quoted(text: str) -> str:
    """The regular expression that matches just this text."""
    return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", text)


def _token(token: str) -> str | None:
    if token[0] == "[":
        is_negated = token[1] == "^"
        members = [_member(part) for part in re.findall(r"(?s)\[:\w+:\]|\[[.=]|\\.|.", token[1 + is_negated : -1])]
        return None if None in members else f"[{'^' * is_negated}{''.join(filter(None, members))}]"
    if token[0] == "\\":
        if token.lower() in _CLASSES:
            return f"[{'^' * token.isupper()}{_CLASSES[token.lower()]}]"
        return _member(token)
    # Java's $ also matches before a last line break.
    return r"\z" if token == "$" else token


def _member(part: str) -> str | None:
    if part in _CLASSES:
        return _CLASSES[part]
    if len(part) == 1:
        return part if part == "-" else quoted(part)
    if part in (r"\n", r"\r", r"\t"):
        return part
    return quoted(part[1]) if part[0] == "\\" and not part[1].isalnum() else None
