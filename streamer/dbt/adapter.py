"""What the macros can ask of Streamer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from dbt.adapters.base.meta import available
from dbt.adapters.base.plugin import AdapterPlugin
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.spark.impl import SparkAdapter
from dbt_common.exceptions import DbtRuntimeError

from streamer.api.declaring import DeclaringStreamer
from streamer.catalog.records import Definition
from streamer.dbt.connections import StreamerConnectionManager, StreamerCredentials, reported
from streamer.models.definitions.names import TableName
from streamer.models.definitions.options import NAMES
from streamer.queries.resolution import without_helpers


class StreamerAdapter(SparkAdapter):
    ConnectionManager = StreamerConnectionManager

    @available
    def is_stream_table(self, relation: BaseRelation) -> bool:
        with reported():
            return self.stream_table_name(relation) in {table.name for table in self._streamer.status()}

    @available
    def stream_table_name(self, relation: BaseRelation) -> str:
        with reported():
            return str(TableName.parse(f"{relation.schema}.{relation.identifier}"))

    @available
    def sql_of_python_model(self, code: str) -> str:
        """`code` is the model as dbt has compiled it, with its function `model` and dbt's own `dbtObj`."""
        streamer, names = self._streamer, dict[str, Any]()
        with reported():
            exec(compile(code, "model", "exec"), names)
            handle = names["dbtObj"](lambda relation: without_helpers(streamer.spark.table(relation)))
            return streamer.sql_of(names["model"](handle, streamer.spark))

    def submit_python_job(self, parsed_model: dict[str, Any], compiled_code: str) -> NoReturn:
        """dbt-spark would send the model to Databricks."""
        raise DbtRuntimeError(
            "A Python model can only be a stream table. Call dbt.config(materialized='stream_table') in it: "
            "dbt does not take a Python model's materialization from dbt_project.yml."
        )

    @available
    def add_file_source(self, name: str, path: str, options: Mapping[str, Any]) -> None:
        """Unless there is one of that name. Either way, its new files are read."""
        with reported():
            self._streamer.create_source(name, if_not_exists=True, files=path, **options)
            self._streamer.look_for_columns(name)

    @available
    def columns_of_query(self, query: str, config: Mapping[str, Any]) -> list[str]:
        with reported():
            return [name.lower() for name in self._streamer.columns_of(self._definition(query, config))]

    @available
    def check_stream_table(self, query: str, config: Mapping[str, Any]) -> None:
        """Raise now for a mistake that would otherwise show after the old relation is dropped."""
        self.columns_of_query(query, config)

    @available
    def define_stream_table(
        self,
        relation: BaseRelation,
        query: str,
        config: Mapping[str, Any],
        full: bool,
        selected: Collection[str],
        discard_kept: bool,
    ) -> str:
        """Make the table agree with its model, and say what that took. It may break the `selected` models below it."""
        streamer, name = self._streamer, self.stream_table_name(relation)
        status = str(_option(config, "status", "")).upper().replace("PAUSED", "SUSPENDED")
        with reported():
            before = streamer.declare(
                name,
                self._definition(query, config),
                initialize=bool(_option(config, "initialize", True)),
                enable_change_feed=bool(_option(config, "enable_change_feed", False)),
                changing={model.lower().removeprefix("default.") for model in selected},
                discard_kept=discard_kept,
            )
            after = streamer.status(name)[0]
            if status and (status == "SUSPENDED") != (after.status == "SUSPENDED"):
                after = streamer.alter_stream_table(name, status=status)
            if before is None:
                return "CREATED"
            if before.frontier and after.frontier and before.frontier.definition != after.frontier.definition:
                return "REBUILT"
            if full:
                streamer.refresh_stream_table(name, force_full=True)
                return "RECOMPUTED"
        parts = {"query", "schedule", "refresh_mode", "options", "status"}
        return "UNCHANGED" if before.model_dump(include=parts) == after.model_dump(include=parts) else "ALTERED"

    @available
    def refresh_stream_table(self, name: str) -> str:
        with reported():
            result = self._streamer.refresh_stream_table(name)
        return f"{result.name}: {result.action} +{result.rows_inserted} -{result.rows_deleted} {result.reason or ''}"

    @available
    def stream_table_statuses(self) -> list[dict[str, Any]]:
        with reported():
            return [table.model_dump(mode="json") for table in self._streamer.status()]

    def _definition(self, query: str, config: Mapping[str, Any]) -> Definition:
        options = {name: value for name in NAMES if (value := _option(config, name)) is not None}
        mode, dialect = _option(config, "refresh_mode", "AUTO"), _option(config, "dialect", "spark")
        return self._streamer.define(query, _option(config, "schedule"), mode, dialect, options)

    @property
    def _streamer(self) -> DeclaringStreamer:
        credentials: StreamerCredentials = self.config.credentials
        return credentials.open()


def _option(config: Mapping[str, Any], name: str, default: Any = None) -> Any:
    given = (config.get(name), (config.get("meta") or {}).get(name))
    return next((value for value in given if value is not None), default)


PLUGIN = AdapterPlugin(
    StreamerAdapter,  # type: ignore[arg-type]
    StreamerCredentials,
    str(Path(__file__).with_name("include")),
    ["spark"],
    "dbt_streamer",
)
