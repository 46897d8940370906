"""Messages as Debezium spells them, for the orders and the forms that a real connector gives only by chance."""

import base64
from dataclasses import dataclass, field
from itertools import count

PLACEHOLDER = "__debezium_unavailable_value"
USUAL = {"id": "int32", "v": "string"}


def decimal(scale, precision):
    sizes = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": sizes}


def logical(type, name):
    return {"type": type, "name": f"io.debezium.{name}"}


def digits(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)).decode()


def struct(fields):
    parts = [({"type": type} if isinstance(type, str) else type) | {"field": name} for name, type in fields.items()]
    return {"type": "struct", "fields": parts}


@dataclass
class Table:
    """Each event has a higher position than the last, unless it is given one as `at`."""

    fields: dict = field(default_factory=lambda: dict(USUAL))
    key: tuple = ("id",)
    has_schemas: bool = True
    positions: count = field(default_factory=lambda: count(100, 10))

    def event(self, op, after=None, before=None, *, at=None, transaction=None, **source):
        after, before = (row and dict(zip(self.fields, row, strict=True)) for row in (after, before))
        commit, lsn = at or ((n := next(self.positions)), n + 1)
        source = {"lsn": lsn, "sequence": f'["{commit}","{lsn}"]', "ts_ms": 1_700_000_000_000} | source
        payload = {"before": before, "after": after, "source": source, "op": op, "transaction": transaction}
        schema = struct({"before": struct(self.fields), "after": struct(self.fields), "op": "string"})
        return self.key_of(after or before), self.wrapped(schema, payload)

    def flat(self, row, **added):
        record = dict(zip(self.fields, row, strict=True))
        return self.key_of(record), self.wrapped(struct(self.fields | dict.fromkeys(added, "string")), record | added)

    def snapshot(self, *rows, ends=True):
        marks = ["first", *["true"] * len(rows)][: len(rows) - ends] + ["last"] * ends
        lsn = next(self.positions)
        own = {"at": (0, lsn), "sequence": f'[null,"{lsn}"]'}
        return [self.event("r", row, snapshot=mark, **own) for row, mark in zip(rows, marks, strict=True)]

    def delete(self, *key, **more):
        """With the filler of the default replica identity, and then the tombstone."""
        named = dict(zip(self.key, key, strict=True))
        row = [named.get(name, "" if type == "string" else None) for name, type in self.fields.items()]
        event = self.event("d", before=row, **more)
        return [event, (event[0], None)]

    def key_of(self, row):
        if not (self.key and row):
            return None
        return self.wrapped(struct({n: self.fields[n] for n in self.key}), {name: row[name] for name in self.key})

    def wrapped(self, schema, payload):
        return {"schema": schema, "payload": payload} if self.has_schemas else payload
