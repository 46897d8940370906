"""Random queries and changes. Each `*_forms` module adds its forms to the grammar when it is imported."""

import importlib
from pathlib import Path

from tests.generator.cases import Case, check, random_case

for path in sorted(Path(__file__).parent.glob("*_forms.py")):
    importlib.import_module(f"{__name__}.{path.stem}")

__all__ = ["Case", "check", "random_case"]
