"""TPC-H tables in Delta, and the query texts. Both come from packages at run time."""

from __future__ import annotations

import math
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import duckdb
from pyspark.sql import SparkSession

# Each table with the number of files it has per unit of scale. Files hold runs of neighbouring keys.
TABLES = {
    "region": 0.0,
    "nation": 0.0,
    "supplier": 0.0,
    "customer": 0.2,
    "part": 0.2,
    "partsupp": 0.4,
    "orders": 1.0,
    "lineitem": 3.0,
}


def queries() -> dict[int, str]:
    """The 22 queries, from DuckDB's TPC-H extension."""
    extension = next(Path(str(resources.files("duckdb_extension_tpch"))).rglob("tpch.duckdb_extension"))
    with duckdb.connect() as connection:
        connection.load_extension(str(extension))
        rows = connection.sql("SELECT query_nr, query FROM tpch_queries()").fetchall()
    return {number: text.strip().rstrip(";") for number, text in rows}


def generate(spark: SparkSession, scale: float, folder: Path) -> Path:
    """The folder of the eight Delta tables at this scale. They are made once and never changed."""
    tables = folder / f"sf{scale:g}"
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for table, files in TABLES.items():
        if (tables / table / "_delta_log" / f"{0:020}.json").exists():
            continue
        print(f"Generating {table} at scale factor {scale:g}", file=sys.stderr, flush=True)
        raw = tables / "raw"
        shutil.rmtree(raw, ignore_errors=True)
        parts = max(1, math.ceil(files * scale))
        options = [f"--scale-factor={scale:g}", f"--tables={table}", f"--parts={parts}", "--field-ids=false"]
        subprocess.run([generator, "parquet", "--quiet", *options, f"--output-dir={raw}"], check=True)
        loader = spark.newSession()
        # One task, and so one file, for each generated file.
        loader.conf.set("spark.sql.files.maxPartitionBytes", "1g")
        loader.conf.set("spark.sql.files.openCostInBytes", "1g")
        rows = loader.read.parquet(str(raw / table))
        rows.write.format("delta").option("delta.enableChangeDataFeed", "true").save(str(tables / table))
        shutil.rmtree(raw)
    return tables
