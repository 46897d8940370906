"""Each way in which a row can be spelled."""

import io
import json
import threading
from datetime import date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from benchmarks.servers import LOOPBACK
from streamer import SourceError
from tests.harness.delta import rows
from tests.harness.events import Table, decimal, digits, logical, struct

VARIABLE = struct({"scale": "int32", "value": "bytes"}) | {"name": "io.debezium.data.VariableScaleDecimal"}
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456000)
CARRIED = [
    (decimal(2, 10), "/rs=", Decimal("-3.25")),
    (decimal(2, 10), 12.5, Decimal("12.50")),
    (decimal(3, 38), digits(-(10**37) - 1), Decimal(f"-{10**34}.001")),
    (VARIABLE, {"scale": 3, "value": digits(1234)}, Decimal("1.234")),
    (logical("int32", "time.Date"), -1, date(1969, 12, 31)),
    (logical("int32", "time.Date"), -2147472692, date.max),
    (logical("string", "time.IsoDate"), "2024-02-29Z", date(2024, 2, 29)),
    (logical("int64", "time.Timestamp"), 1709168523456, MOMENT),
    ({"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"}, 1709168523456, MOMENT),
    (logical("int64", "time.MicroTimestamp"), 1709168523456000, MOMENT),
    (logical("int64", "time.NanoTimestamp"), 1709168523456000000, MOMENT),
    (logical("string", "time.IsoTimestamp"), "2024-02-29T01:02:03.456Z", MOMENT),
    (logical("int32", "time.Time"), 3600000, "01:00:00"),
    (logical("int64", "time.MicroTime"), -90000500000, "-25:00:00.5"),
    ("bytes", "AP8=", b"\x00\xff"),
    ("double", "Infinity", float("inf")),
    ({"type": "array", "items": decimal(1, 5)}, [digits(15), None], [Decimal("1.5"), None]),
    ({"type": "map", "keys": {"type": "string"}, "values": {"type": "string"}}, {"a": None}, {"a": None}),
    ({"type": "map", "keys": {"type": "int32"}, "values": {"type": "string"}}, [[1, "a"]], {1: "a"}),
    ({"type": "string", "default": "filler"}, None, None),
]
DECLARED = [
    ("DECIMAL(10,2)", "/rs=", Decimal("-3.25")),
    ("DECIMAL(10,2)", "-3.25", Decimal("-3.25")),
    ("DECIMAL(10,2)", -3.25, Decimal("-3.25")),
    ("DECIMAL(10,2)", {"scale": 1, "value": digits(15)}, Decimal("1.50")),
    ("DATE", 19782, date(2024, 2, 29)),
    ("DATE", "2024-02-29Z", date(2024, 2, 29)),
    ("TIMESTAMP_NTZ", 1709168523456, MOMENT),
    ("TIMESTAMP_NTZ", 1709168523456000, MOMENT),
    ("TIMESTAMP_NTZ", 1709168523456000000, MOMENT),
    ("TIMESTAMP_NTZ", "2024-02-29T01:02:03.456Z", MOMENT),
    ("BINARY", "-_8=", b"\xfb\xff"),
    ("DOUBLE", "1.5", 1.5),
    ("VARCHAR(9)", "it's", "it's"),
]


@pytest.mark.parametrize("has_schemas", [True, False])
def test_each_encoding_gives_its_value(t, has_schemas):
    cases = CARRIED if has_schemas else DECLARED
    table = Table({"id": "int32"} | {f"a.{n} b": case[0] for n, case in enumerate(cases)}, has_schemas=has_schemas)
    t.send(table.event("c", (1, *(case[1] for case in cases))), table.event("c", (2, *[None] * len(cases))))
    declared = ", ".join(["id INT", *(f"`a.{n} b` {case[0]}" for n, case in enumerate(cases))])
    t.add(schema=None if has_schemas else declared, time_unit="a.6 b=ms, a.7 b=us")
    assert t.after() == [(1, *(case[2] for case in cases)), (2, *[None] * len(cases))]


def test_a_decimal_that_came_as_a_float_too_long_to_be_exact_is_not_rounded(t):
    table = Table({"id": "int32", "n": decimal(30, 38)})
    key, value = table.event("c", (2, "N"))
    t.send(table.event("c", (1, 1e-20)))
    t.add()
    with pytest.raises(SourceError, match="its n cannot be read"):
        t.after((key, json.dumps(value, separators=(",", ":")).replace('"N"', "1.2345678901234567891E-7").encode()))
    assert t.rows == [(1, Decimal("1e-20"))]


def test_a_declared_type_reads_what_a_schema_calls_text(t):
    t.send(Table({"id": "int32", "price": "string", "data": "string"}).event("c", (1, "1.50", "00ff")))
    t.add(schema="price DECIMAL(5,2), data BINARY", binary_mode="hex")
    assert t.after() == [(1, Decimal("1.50"), b"\x00\xff")]


@pytest.mark.parametrize("has_schemas", [True, False])
def test_flattened_records_in_each_delete_mode(t, has_schemas):
    table = Table(has_schemas=has_schemas)
    t.send(*(table.flat((n, "a"), __deleted="false") for n in range(1, 5)))
    t.add(schema=None if has_schemas else "id INT, v STRING")
    rewritten = [table.flat((n, ""), __deleted="true") for n in (1, 2)]
    tombstones = [(table.flat((n, ""))[0], None) for n in (2, 3)]
    assert t.after(*rewritten, *tombstones, table.flat((4, "b"), __deleted="false")) == [(4, "b")]


def test_a_flattened_update_with_no_key_is_not_taken_for_a_new_row(t):
    t.send(Table(key=()).flat((1, "a")))
    t.add()
    with pytest.raises(SourceError, match="flattened record with no key"):
        t.after()


def test_plain_json_is_appended_or_upserted(st, kafka, mirrored):
    t, own = mirrored(), {"bootstrap_servers": kafka.servers, "schema": "id STRING, op STRING, price DECIMAL(30,2)"}
    big = b'{"id": "x", "op": "buy", "price": 12345678901234567890.12}'
    t.send((b"x", big), (b"x", big), (b"y", {"id": "y"}), (b"y", None))
    t.send((b"z", {"id": "z", "price": "1234,50"}))
    st.add_json_source("t", topic=t.topic, key="id", **own)
    st.add_json_source("log", topic=t.topic, on_error="quarantine", **own)
    with pytest.raises(SourceError, match="its price has a comma"):
        t.after()
    assert t.rows == [("x", "buy", Decimal("12345678901234567890.12"))]
    assert sorted(row.id for row in st.read("log").collect()) == ["x", "x", "y"]


def test_a_topic_with_no_schemas_asks_for_one(t):
    t.send(Table(has_schemas=False).event("c", (1, "a")))
    with pytest.raises(SourceError, match='schema="id INT') as refusal:
        t.add()
    assert (refusal.value.code, t.st.sources()) == ("SCHEMA_NEEDED", [])


def test_avro_is_read_by_the_registrys_schemas(t):
    def record(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": n, "type": type} for n, type in fields.items()]}

    def envelope(**fields):
        source = record("Source", lsn=["null", "long"])
        return record(
            "Envelope", before=["null", record("Row", **fields)], after=["null", "Row"], source=source, op="string"
        )

    price = {"type": "bytes", "logicalType": "decimal", "scale": 2, "precision": 10}
    schemas = {1: record("Key", id="int"), 2: envelope(id="int", price=price)}
    schemas[3] = envelope(id="int", price=price, day=["null", {"type": "int", "connect.name": "io.debezium.time.Date"}])
    added = schemas[3]["fields"][0]["type"][1]["fields"]
    added.append({"name": "fee", "type": price, "default": "\u00ff"})

    def framed(number, value):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schemas[number], value)
        return b"\0" + number.to_bytes(4, "big") + body.getvalue()

    def event(number, op, lsn, id, **row):
        value = {"before": None, "after": {"id": id, **row} if row else None, "source": {"lsn": lsn}, "op": op}
        return framed(1, {"id": id}), framed(number, value)

    def registered(path):
        """The source block has a subject of its own."""
        if path == "/subjects/the%2Fsource/versions/1":
            return {"schema": json.dumps(record("Source", lsn=["null", "long"]))}
        whole = schemas[int(path.removeprefix("/schemas/ids/"))]
        fields = [field | {"type": "Source"} if field["name"] == "source" else field for field in whole["fields"]]
        references = [{"name": "Source", "subject": "the/source", "version": 1}]
        return {"schema": json.dumps(whole | {"fields": fields}), "references": references}

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(registered(self.path)).encode())

    with HTTPServer((LOOPBACK, 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        t.send(event(2, "c", 1, 1, price=Decimal("-3.25")), event(2, "c", 2, 2, price=Decimal(1)))
        t.add(schema_registry=f"http://{LOOPBACK}:{registry.server_port}", fills={"day": None, "fee": -0.01})
        found = t.after(event(3, "c", 3, 3, price=Decimal(2), day=1, fee=Decimal(1)), event(3, "d", 4, 2))
        with pytest.raises(SourceError, match="offset 4"):
            t.after((None, framed(1, {"id": 1})[:4] + b"\3\xff\xff"))
        registry.shutdown()
    assert found == [(1, Decimal("-3.25"), None, Decimal("-0.01")), (3, Decimal(2), date(1970, 1, 2), Decimal(1))]


@pytest.mark.parametrize(
    ("type", "value", "cause"),
    [
        ("TIMESTAMP_NTZ", "1209600000", "needs time_unit"),
        ("DECIMAL(38,26)", "1.2345678901234567891E-7", "its v cannot be read"),
        ("STRUCT<city: STRING>", '{"City":"Oslo"}', "another letter case"),
    ],
)
def test_bare_json_that_could_be_misread_stops_its_source(t, type, value, cause):
    t.send(({"id": 1}, f'{{"op":"c","before":null,"after":{{"id":1,"v":{value}}}}}'.encode()))
    t.add(schema=f"id INT, v {type}")
    with pytest.raises(SourceError, match=cause):
        t.after()


def test_bare_json_is_matched_in_any_letter_case_and_its_changes_are_noticed(st, t):
    table = Table({"userId": "int32", "shopName": "string", "extra": "int32"}, ("userId",), has_schemas=False)
    t.send(*(table.event("c", (n, "corner", 0)) for n in (1, 2)))
    t.add(schema="userid INT, shopname STRING")
    st.add_json_source(
        "plain", bootstrap_servers=t.kafka.servers, topic=(plain := t.kafka.topic()), schema="id INT, v INT"
    )
    t.kafka.send(plain, (None, {"ID": 1, "v": 2}), (None, {"id": 2}))
    assert (t.after(*table.delete(2)), t.status.status) == ([(1, "corner")], "ACTIVE")
    assert rows(st, "plain") == [(1, 2), (2, None)]
    table.fields |= {"size": "int32"}
    assert (t.after(table.event("u", (1, "mall", 0, 5))), t.status.status) == ([(1, "mall")], "PARTIAL")
    st.alter_source("t", exclude_columns="size")
    assert t.status.status == "ACTIVE"
    table.fields = {"userId": "int32", "name": "string"}
    st.create_stream_table("shops", "SELECT shopname FROM t")
    st.create_stream_table("users", "SELECT userid FROM t")
    assert (t.after(table.event("c", (3, "new"))), t.status.status) == ([(1,), (3,)], "PARTIAL")
    assert (rows(st, "shops"), rows(st, "users")) == ([("mall",)], [(1,), (3,)])
    st.drop_stream_table("shops")
    st.alter_source("t", schema="userid INT, name STRING", exclude_columns=None)
    after = [(1, "mall"), (3, "new")]
    assert (t.after(*table.snapshot(*after)), t.status.status) == (after, "ACTIVE")


@pytest.mark.parametrize("has_schemas", [True, False])
def test_mongodbs_documents_are_read_whole_or_by_a_schema(st, t, has_schemas):
    table, text = Table({"id": "string"}, has_schemas=has_schemas), logical("string", "data.Json")
    schema = struct({"before": text, "after": text, "source": struct({"collection": "string"}), "op": "string"})

    def event(op, id, **document):
        after = json.dumps({"_id": {"$oid": id}} | document) if document else None
        payload = {"before": None, "after": after, "source": {"connector": "mongodb"}, "op": op}
        return table.key_of({"id": json.dumps({"$oid": id})}), table.wrapped(schema, payload)

    t.send(event("c", "a1", n=1), event("c", "b2", n={"$numberLong": "7"}, at={"$date": 0}), event("d", "a1"))
    t.add()
    own = {"bootstrap_servers": t.kafka.servers, "topic": t.topic}
    st.add_debezium_source("typed", schema="_id STRING, n BIGINT, at DATE, absent INT", **own)
    st.run(once=True)
    assert [tuple(row) for row in st.sql("SELECT id, string(document:at) FROM t").collect()] == [
        ('{"$oid": "b2"}', '{"$date":0}')
    ]
    assert [row[1:] for row in rows(st, "typed")] == [("b2", 7, date(1970, 1, 1), None)]
