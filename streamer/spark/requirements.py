"""What must be on the machine before a JVM is started."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from streamer.errors import SetupError

OLDEST_JAVA = 17
_INSTALL_JAVA = f"Install Java {OLDEST_JAVA} or 21, and put it on PATH or point JAVA_HOME at it."


def find_java() -> str:
    """The `java` that Spark will launch, once it is known to be new enough."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if java is None:
        where = f"under JAVA_HOME ({home})" if home else "on PATH"
        raise SetupError("JAVA_NOT_FOUND", f"Spark needs Java, and there is none {where}.", _INSTALL_JAVA)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    version = re.search(r'version "(?:1\.)?(\d+)', banner.stderr + banner.stdout)
    if version is None:
        raise SetupError("JAVA_NOT_FOUND", f"{java} does not run: {banner.stderr.strip()}", _INSTALL_JAVA)
    if int(version[1]) < OLDEST_JAVA:
        raise SetupError(
            "JAVA_TOO_OLD",
            f"Spark needs Java {OLDEST_JAVA} or newer; {java} is Java {version[1]}.",
            _INSTALL_JAVA,
        )
    return java


def check_pyspark(version: str) -> None:
    """Refuse a pyspark that the installed delta-spark was not built for."""
    if next(iter(metadata.distributions(name="delta-spark")), None) is None:
        return
    for requirement in map(Requirement, metadata.requires("delta-spark") or []):
        if requirement.name == "pyspark" and not requirement.specifier.contains(version, prereleases=True):
            raise SetupError(
                "UNSUPPORTED_PYSPARK",
                f"delta-spark {metadata.version('delta-spark')} does not support pyspark {version}.",
                f"Install one that it supports: pip install '{requirement}'",
            )
