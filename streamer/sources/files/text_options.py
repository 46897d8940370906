"""The options of a polled CSV or JSON source, under the names that Spark's reader gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamer.cdc.faults import Fault
from streamer.sources.files.records import Dialect
from streamer.sources.files.values import ValueOptions

_LISTING = ("pathglobfilter", "recursivefilelookup", "modifiedbefore", "modifiedafter")
_READ = ("encoding", "sep", "quote", "escape", "comment", "header", "nullValue", "inferSchema", "dateFormat")
_ALSO_READ = ("timestampFormat", "timestampNTZFormat", "day_first", "decimal_comma")
_ALIASES = {"charset": "encoding", "delimiter": "sep", "null_value": "nullvalue"}
# These are accepted and ignored, since files are always read as they ask.
_MOOT = (
    "multiline",
    "enforceschema",
    "linesep",
    "ignoreleadingwhitespace",
    "ignoretrailingwhitespace",
    "samplingratio",
)


def for_listing(stated: Mapping[str, str]) -> dict[str, str]:
    """The options that choose a folder's files, or that its file system needs."""
    return {name: value for name, value in stated.items() if name.lower() in _LISTING or name.startswith("fs.")}


@dataclass(frozen=True)
class TextOptions:
    dialect: Dialect
    value_options: ValueOptions
    infers: bool
    patterns: dict[str, str]
    """By type, Spark's pattern for the columns that are declared so."""


def text_options(format: str, stated: Mapping[str, str], names: Sequence[str]) -> TextOptions:
    given = {_ALIASES.get(name.lower(), name.lower()): value for name, value in stated.items()}
    known = {*map(str.lower, _READ + _ALSO_READ), *_LISTING, *_MOOT}
    for name, value in given.items():
        if name not in known and not name.startswith("fs.") and (name, value.upper()) != ("mode", "FAILFAST"):
            hint = (
                f"Use {', '.join(_READ + _ALSO_READ)}. For Spark's own reader, make a table of the files and poll that."
            )
            raise Fault("INVALID_OPTION", f"{name} is not an option of a polled {format.upper()} file.", hint)

    def flag(name: str) -> bool | None:
        if name in given and given[name].lower() not in ("true", "false"):
            raise Fault("INVALID_OPTION", f"{name} cannot be {given[name]!r}.", "Give true or false.")
        return given[name].lower() == "true" if name in given else None

    def mark(name: str) -> str | None:
        if len(found := given.get(name, "").replace("\\t", "\t").strip("\0")) > 1:
            raise Fault("INVALID_OPTION", f"{name} cannot be {found!r}.", "Give one character.")
        return found or None

    quote = mark("quote") or "" if "quote" in given else '"'
    escape = None if mark("escape") == quote else mark("escape")
    dialect = Dialect(
        given.get("encoding"), format, mark("sep"), quote, escape, mark("comment"), flag("header") is not False, names
    )
    patterns = {
        type: given[name]
        for type in ("date", "timestamp", "timestamp_ntz")
        if (name := f"{type.replace('_', '')}format") in given
    }
    value_options = ValueOptions(flag("day_first"), flag("decimal_comma"), given.get("nullvalue"))
    return TextOptions(dialect, value_options, flag("inferschema") is not False, patterns)
