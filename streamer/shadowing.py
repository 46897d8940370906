"""Streamer's other packages have plain names, which a user's own module can take first."""

from importlib.util import find_spec
from pathlib import Path

from streamer.errors import SetupError


class ShadowedModule(SetupError, ImportError):
    """Another module is found under the name of one of Streamer's."""


def _check(package: str) -> None:
    spec = find_spec(package)
    own = Path(__file__).resolve().parents[1] / package / "__init__.py"
    if spec is not None and not (spec.origin and Path(spec.origin).resolve() == own):
        raise ShadowedModule(
            "MODULE_SHADOWED",
            f"Streamer needs its own package `{package}`, and Python finds {spec.origin or 'another'} first.",
            "Rename that module, or run from another folder.",
        )


for _package in ("operators", "checkpoints", "cdc"):
    _check(_package)
