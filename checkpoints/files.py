"""Small files on whatever file system Spark can reach, through Hadoop's API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession


class Files:
    def __init__(self, spark: SparkSession) -> None:
        self._jvm: Any = spark._jvm
        self._path_class = getattr(self._jvm, "org.apache.hadoop.fs.Path")
        self._settings = spark._jsparkSession.sessionState().newHadoopConf()

    def qualified(self, location: str) -> str:
        """The location with its scheme, as Spark and Delta report it."""
        system, path = self._open(location)
        return str(system.makeQualified(path).toString())

    def exists(self, location: str) -> bool:
        system, path = self._open(location)
        return bool(system.exists(path))

    def children(self, location: str) -> list[str]:
        system, path = self._open(location)
        return sorted(entry.getPath().getName() for entry in system.listStatus(path)) if system.exists(path) else []

    def lines(self, location: str) -> Iterator[str]:
        """The lines of a file. Only those that are asked for are read."""
        system, path = self._open(location)
        decoded = getattr(self._jvm, "java.io.InputStreamReader")(system.open(path), "UTF-8")
        reader = getattr(self._jvm, "java.io.BufferedReader")(decoded)
        try:
            yield from iter(reader.readLine, None)
        finally:
            reader.close()

    def write(self, location: str, text: str) -> None:
        system, path = self._open(location)
        stream = system.create(path, True)
        try:
            stream.write(text.encode())
        finally:
            stream.close()

    def delete(self, location: str) -> None:
        system, path = self._open(location)
        system.delete(path, True)

    def _open(self, location: str) -> tuple[Any, Any]:
        path = self._path_class(location)
        return path.getFileSystem(self._settings), path
