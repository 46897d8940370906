"""`make migrations`. With --folder, the home and the servers' logs are kept."""

import os
import tempfile
from functools import partial
from pathlib import Path

import typer

from tests.migrations.run import run


def main(migrations: int = 200, seed: int = 0, tables: int = 3, folder: Path | None = None):
    os.environ["STREAMER_PACKAGES"] = "org.mariadb.jdbc:mariadb-java-client:3.5.3"
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (folder or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        tally = run(folder, seed, migrations, tables, partial(print, flush=True))
    print(", ".join(f"{name}: {count}" for name, count in tally.most_common()))


typer.run(main)
