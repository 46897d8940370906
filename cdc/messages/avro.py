"""Avro schemas from a Confluent-style registry, as the Connect schemas that they were made from."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from streamer.cdc import secrets
from streamer.cdc.faults import Fault

_PRIMITIVES = {"int": "int32", "long": "int64", "enum": "string", "fixed": "bytes"}
_LOGICAL = {
    "decimal": "org.apache.kafka.connect.data.Decimal",
    "date": "io.debezium.time.Date",
    "time-millis": "io.debezium.time.Time",
    "time-micros": "io.debezium.time.MicroTime",
    "timestamp-millis": "io.debezium.time.Timestamp",
    "timestamp-micros": "io.debezium.time.MicroTimestamp",
    "local-timestamp-millis": "io.debezium.time.Timestamp",
    "local-timestamp-micros": "io.debezium.time.MicroTimestamp",
}
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class AvroSchema:
    """A registry's schema in two forms: Avro `text` to parse messages with, and the equivalent `connect` schema."""

    text: str
    """Without logical types, so that each value comes as it does in JSON."""
    connect: dict[str, Any]


def fetch(registry: str, number: int) -> AvroSchema | None:
    """Fetch a schema by its id. None if the registry has no Avro schema with that id."""
    url = urlsplit(secrets.resolved(registry))
    referred: dict[str, Any] = {}

    def get(path: str) -> Any:
        """The schema at a path. Those that it refers to go to `referred`."""
        request = Request(f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/{path}")
        if url.username:
            login = base64.b64encode(f"{unquote(url.username)}:{unquote(url.password or '')}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        with urlopen(request, timeout=_PATIENCE_SECONDS) as response:
            answer = json.load(response)
        if answer.get("schemaType", "AVRO") != "AVRO":
            return None
        for other in answer.get("references") or ():
            if other["name"] not in referred:
                referred[other["name"]] = None
                subject = quote(other["subject"], safe="")
                referred[other["name"]] = get(f"subjects/{subject}/versions/{int(other['version'])}")
        return json.loads(answer["schema"])

    try:
        schema = get(f"schemas/ids/{number}")
        return schema and parse(json.dumps(_inlined(schema, referred, "")))
    except (OSError, ValueError, KeyError) as error:
        # 40403 is the registry's code for an unknown schema. A plain 404 means a wrong address.
        if isinstance(error, HTTPError) and error.code == 404 and b"40403" in error.read():
            return None
        message = secrets.hidden(f"The registry at {registry} did not give schema {number}: {error}", [registry])
        raise Fault("REGISTRY_UNAVAILABLE", message, "Check schema_registry.") from None


def parse(text: str) -> AvroSchema:
    bare = json.loads(text, object_hook=lambda part: {key: v for key, v in part.items() if key != "logicalType"})
    return AvroSchema(json.dumps(bare), _as_connect(json.loads(text), {}))


def _as_connect(schema: Any, named: dict[str, Any]) -> dict[str, Any]:
    if isinstance(schema, list):
        kinds = [kind for kind in schema if kind != "null"]
        return _as_connect(kinds[0], named) if len(kinds) == 1 else {"type": "union"}
    if isinstance(schema, str):
        return dict(named.get(schema.rpartition(".")[2]) or {"type": _PRIMITIVES.get(schema, schema)})
    kind = schema["type"]
    found = _as_connect(kind, named) | {
        "name": schema.get("connect.name") or _LOGICAL.get(schema.get("logicalType")),
        "parameters": schema.get("connect.parameters")
        or {"scale": schema.get("scale", 0), "connect.decimal.precision": schema.get("precision", 0)},
    }
    if "connect.type" in schema:
        found["type"] = schema["connect.type"]
    if kind == "record":
        fields = [_as_connect(field["type"], named) | {"field": field["name"]} for field in schema["fields"]]
        for converted, field in zip(fields, schema["fields"], strict=True):
            converted |= {"default": field.get("default"), "optional": isinstance(field["type"], list)}
        found |= {"type": "struct", "fields": fields}
    elif kind == "array":
        found["items"] = _as_connect(schema["items"], named)
    elif kind == "map":
        found |= {"keys": {"type": "string"}, "values": _as_connect(schema["values"], named)}
    if kind in ("record", "enum", "fixed"):
        named[schema["name"].rpartition(".")[2]] = found
    return found


def _inlined(schema: Any, referred: dict[str, Any], namespace: str) -> Any:
    """The schema with each referenced schema written out at its first use, and removed from `referred`."""
    if isinstance(schema, list):
        return [_inlined(part, referred, namespace) for part in schema]
    if isinstance(schema, str):
        found = referred.pop(schema if "." in schema else f"{namespace}.{schema}".lstrip("."), None)
        return _inlined({"namespace": ""} | found, referred, "") if found else schema
    if schema.get("type") == "record":
        namespace = schema["name"].rpartition(".")[0] or schema.get("namespace", namespace)
    inner = ("type", "fields", "items", "values")
    return {key: _inlined(part, referred, namespace) if key in inner else part for key, part in schema.items()}
