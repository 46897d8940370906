"""A new project, which runs as it is."""

from __future__ import annotations

import shutil
from pathlib import Path

from streamer.catalog.configuration.project import FILE_NAMES
from streamer.errors import SetupError

_TEMPLATE = Path(__file__).with_name("template")
# Under their own names, these two would count for the tools that build and check this package.
_RENAMED = {"gitignore": ".gitignore", "udfs.txt": "udfs.py"}


def write(folder: Path) -> list[Path]:
    """No file is overwritten."""
    found = (file for file in sorted(_TEMPLATE.rglob("*")) if file.is_file())
    files = {old: folder / old.relative_to(_TEMPLATE).with_name(_RENAMED.get(old.name, old.name)) for old in found}
    files = {old: new for old, new in files.items() if not (new.name == ".gitignore" and new.exists())}
    if taken := next((file for file in [*(folder / n for n in FILE_NAMES), *files.values()] if file.exists()), None):
        raise SetupError("PROJECT_EXISTS", f"There is already a {taken}.", "Give a new folder: `streamer init shop`.")
    try:
        for old, new in files.items():
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(old, new)
    except OSError as error:
        message = f"{error.filename} cannot be written: {error.strerror}."
        raise SetupError("INVALID_PROJECT", message, "Give a folder that you can write to.") from error
    return list(files.values())
