"""Options are stored with references to their secrets, and only a connection is given the values."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from streamer.cdc.faults import Fault

_REFERENCE = re.compile(r"\$\{(env|file):([^}]+)\}")
_SECRET_OPTION = re.compile(
    r"password|passwd|passphrase|pwd$|secret|token$|user\.info$|authorization$|credentials?(?:\.?json)?$|account\.key"
    r"|(?:api|access|account|private|keystore|encryption|signing|shared|sas)[._-]?key(?:[._-]?base64)?$|azure\.sas\.",
    re.I,
)
# Options that say where a secret is, or how it is made.
_ABOUT_A_SECRET = re.compile(r"[._](?:provider|class|type|url|endpoint|path|location|file|ms|name)$", re.I)
# In a JAAS line or a URL: what follows a name such as password=, or the password in user:password@ or user/password@.
_SECRET_PART = re.compile(
    r"""(?:password|passwd|pwd|secret|token|\bsig|(?:api|access|account|private)_?key)\s*=\s*["']?([^"'&;\s]+)"""
    r"|://[^/@:\s]*:([^/@\s]+)@|jdbc:oracle:\w+:[^/@:]+/([^@]+)@|(-----BEGIN [A-Z ]*PRIVATE KEY)",
    re.I,
)
_STAND_IN = "\0"


def refuse_plain(options: Mapping[str, str | None]) -> None:
    """Raise if an option spells out a secret."""
    if name := next((name for name, value in options.items() if _is_plain(name, value)), None):
        raise Fault(
            "PLAIN_SECRET",
            f"The option {name} spells out a secret, which would be stored in the catalog.",
            "Write ${env:NAME} or ${file:/path} in its place.",
        )


def without_plain(options: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in options.items() if not _is_plain(name, value)}


def _is_plain(name: str, value: str | None) -> bool:
    rest = _REFERENCE.sub(_STAND_IN, value or "")
    is_secret = _SECRET_OPTION.search(name) and not _ABOUT_A_SECRET.search(name)
    parts = [rest] if rest and is_secret else ["".join(p) for p in _SECRET_PART.findall(rest)]
    return any(_STAND_IN not in part for part in parts)


def resolved(text: str) -> str:
    return _REFERENCE.sub(_value, text)


def hidden(message: str, texts: Iterable[str | None]) -> str:
    """A message with each secret that these texts refer to replaced by its reference."""
    for text in texts:
        for reference in _REFERENCE.finditer(text or ""):
            with suppress(Fault):
                message = message.replace(_value(reference) or reference[0], reference[0])
    return message


def masked(message: str, options: Mapping[str, str]) -> str:
    """A message without the secrets that some options spell out or refer to."""
    for name, value in options.items():
        if _is_plain(name, value):
            for secret in ["".join(found) for found in _SECRET_PART.findall(value)] or [value]:
                message = message.replace(secret, "***")
    return hidden(message, options.values())


def _value(reference: re.Match[str]) -> str:
    kind, name = reference.groups()
    try:
        return os.environ[name] if kind == "env" else Path(name).expanduser().read_text("utf-8-sig").rstrip("\r\n")
    except (KeyError, OSError, UnicodeError) as error:
        why = "is not set" if kind == "env" else f"cannot be read ({type(error).__name__})"
        hint = "Every process that reads this source or writes this topic needs it."
        raise Fault("SECRET_UNAVAILABLE", f"The secret {reference[0]} {why}.", hint) from None
