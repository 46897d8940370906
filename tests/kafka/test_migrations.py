"""A table's columns and its key change under its mirror."""

from decimal import Decimal

import pytest

from streamer import DefinitionError, SourceError
from tests.harness.delta import rows
from tests.harness.events import PLACEHOLDER, USUAL, Table, decimal, digits


def test_a_new_column_is_withheld_until_a_fill_or_every_row_gives_it(st, t):
    table = Table({"id": "int32", "n": "int32"})
    old = table.event("c", (1, 1))
    t.send(old)
    t.add()
    st.create_stream_table("total", "SELECT sum(n) AS total FROM t")
    t.after()
    table.fields |= {"state": {"type": "string", "optional": False}, "size": {"type": "int32", "default": 5}}
    assert (t.after(table.event("c", (2, 2, "done", 1)), old), t.status.status) == ([(1, 1), (2, 2)], "PARTIAL")
    assert (st.get_refresh_history("total")[0].action, rows(st, "total")) == ("DIFFERENTIAL", [(3,)])
    assert [check.detail[:13] for check in st.health_check(quick=True) if "fills=" in (check.remedy or "")] == [
        "t lacks state",
        "t lacks size:",
    ]
    with pytest.raises(DefinitionError, match="open"):
        st.alter_source("t", fills="state=open")
    st.alter_source("t", fills="state='open'")
    assert (t.after(old), t.status.status) == ([(1, 1, "open"), (2, 2, "done")], "PARTIAL")
    read = table.event("r", (1, 1, "open", None), snapshot="incremental")
    assert (t.after(read), t.status.status) == ([(1, 1, "open", None), (2, 2, "done", 1)], "ACTIVE")
    assert [alert.event for alert in st.alerts()][::-1] == [*["column_withheld"] * 2, *["column_released"] * 2]


def test_a_type_that_rounds_is_withheld_and_only_the_tables_that_need_it_wait(st, t):
    table = Table({"id": "int32", "n": "int32", "price": decimal(2, 9)})
    t.send(table.event("c", (1, 1, digits(155))))
    t.add()
    for name, listed in {"whole": "*", "priced": "price", "counted": "n"}.items():
        st.create_stream_table(name, f"SELECT {listed} FROM t")
    t.after()
    table.fields |= {"n": "int64", "price": decimal(1, 9)}
    assert t.after(table.event("c", (2, 2**40, digits(20)))) == [(1, 1), (2, 2**40)]
    assert (rows(st, "counted"), rows(st, "priced")) == ([(1,), (2**40,)], [(Decimal("1.55"),)])
    assert all("price of t" in st.refresh_stream_table(name).reason for name in ("whole", "priced"))
    st.alter_source("t", fills={"price": "round(price, 1)"})
    assert t.after() == rows(st, "whole") == [(1, 1, Decimal("1.6")), (2, 2**40, Decimal(2))]


def test_a_column_that_goes_is_gone_and_a_renamed_one_can_be_filled(st, t):
    table = Table()
    t.send(table.event("c", (1, "a")), table.event("c", (2, "b")))
    t.add(new_columns_are_null=True)
    t.after()
    table.fields |= {"x": "int32"}
    came = table.event("u", (2, "b", 7))
    assert (t.after(came), t.status.status) == ([(1, "a", None), (2, "b", 7)], "ACTIVE")
    del table.fields["x"]
    assert t.after(table.event("u", (1, "c"))) == t.after(came) == [(1, "c"), (2, "b")]
    st.alter_source("t", fills={"w": "v"})
    last = table.event("u", (1, "d"))
    table.fields = {"id": "int32", "w": "string"}
    assert t.after(last, table.event("c", (3, "e"))) == [(1, "d"), (2, "b"), (3, "e")]
    assert (st.read("t").columns, t.status.status) == (["id", "w"], "ACTIVE")


def test_with_no_key_a_new_column_holds_the_source_until_it_has_a_fill(st, t):
    table = Table(key=())
    old = table.event("c", (1, "a"))
    table.fields |= {"n": "int32"}
    t.send(old, table.event("u", (1, "b", 5), (1, "a", 5)))
    t.add()
    with pytest.raises(SourceError, match="n is needed to find rows"):
        t.after()
    assert t.rows == [(1, "a")]
    st.alter_source("t", fills="n=5")
    assert t.after() == [(1, "b", 5)]


@pytest.mark.parametrize("key", [("id", "v"), ()], ids=["widened", "dropped"])
def test_another_key_holds_the_source_until_a_snapshot_mends_it(t, key):
    table = Table()
    t.send(*table.snapshot((1, "north")))
    t.add()
    t.after()
    table.key = key
    t.stops("KEY_CHANGED", table.event("c", (1, "south")))
    assert t.after(*table.snapshot((1, "north"), (1, "south")), table.event("c", (1, "west")))[1:] == [
        (1, "south"),
        (1, "west"),
    ]
    assert (t.status.status, t.status.key) == ("ACTIVE", list(key))


def test_keys_that_shift_in_one_statement_keep_their_rows_and_any_other_clash_stops(t):
    table, seats = Table(), {1: "a", 2: "b", 3: "c"}
    t.send(*table.snapshot(*seats.items()))
    t.add()
    t.after()

    def shift(by):
        for id, guest in seats.items():
            at, new = (400 + by, 500 + 10 * by + id), [("__debezium.newkey", b"{}")]
            key, value = table.event("d", before=(id + by - 1, guest), at=at)
            yield from [(key, value, new), (key, None, new), table.event("c", (id + by, guest), at=at)]

    assert t.after(*shift(1)) == t.after(*shift(1)) == [(2, "a"), (3, "b"), (4, "c")]
    assert t.after(*shift(2), *shift(3), *shift(4)) == [(5, "a"), (6, "b"), (7, "c")]
    t.stops("KEY_NOT_UNIQUE", table.event("c", (7, "after a truncate that was not sent"), at=(600, 700)))


def test_a_key_that_would_lose_digits_is_not_decoded(t):
    t.send(Table({"id": "string", "v": "string"}).event("c", ("1.25", "a")))
    t.add(schema="id DECIMAL(5,1)")
    t.stops("keeps every digit")


def test_shards_in_one_topic_keep_their_rows_apart(st, t):
    table, keys = Table(), Table({"id": "int32", "shard": "string"}, ("id", "shard"))

    def of(shard, *events):
        for key, value in events:
            value["payload"]["source"]["name"] = shard
            yield keys.key_of(key["payload"] | {"shard": shard}), value

    t.send(*of("b", *table.snapshot((1, "rope"), (2, "gone"))), *of("b", table.event("c", (3, "late"), at=(900, 901))))
    with pytest.raises(SourceError, match="also have shard"):
        t.add(key="id")
    t.add()
    t.after()
    later = table.event("u", (1, "lamp"), ts_ms=1_800_000_000_000)
    assert t.after(*of("a", *table.snapshot((1, "old")), later), *of("b", table.delete(2, at=(950, 951))[0])) == [
        ("a", 1, "lamp"),
        ("b", 1, "rope"),
        ("b", 3, "late"),
    ]


def test_a_large_array_that_comes_as_null_is_not_taken_for_one(st, t):
    table = Table({"id": "int32", "big": {"type": "array", "items": {"type": "double"}}})
    t.send(*table.snapshot((1, [0.5] * 500), (2, [0.5]), (3, [0.5] * 500)))
    t.add()
    assert t.after(table.event("u", (2, None)), table.event("u", (3, None), (3, [0.5] * 500)))[1:] == [
        (2, None),
        (3, None),
    ]
    st.create_stream_table("sizes", "SELECT size(big) AS n FROM t WHERE id = 1")
    st.create_stream_table("total", "SELECT count(*) AS n FROM t")
    assert t.after(table.event("u", (1, None)), table.event("c", (4, [2.5]))) == [(1,), (2,), (3,), (4,)]
    assert (t.status.status, rows(st, "sizes"), rows(st, "total")) == ("PARTIAL", [(500,)], [(4,)])
    t.after(table.event("u", (1, None)))
    assert t.status.status == "PARTIAL"
    assert t.after(table.event("u", (1, [1.5] * 400)))[1:] == [(2, None), (3, None), (4, [2.5])]
    assert (t.status.status, rows(st, "sizes")) == ("ACTIVE", [(400,)])
    key, value = table.event("d", before=(1, None))
    t.stops("VALUE_UNKNOWN", (key, value, [("__debezium.newkey", b"{}")]), table.event("c", (5, None)))


@pytest.mark.parametrize("has_schemas", [True, False])
def test_an_old_row_that_is_not_the_mirrors_holds_the_source_until_a_snapshot(t, has_schemas):
    table = Table({"id": "int32", "v": "string", "n": "int32"}, has_schemas=has_schemas)
    t.send(*table.snapshot((1, "a", 1), (2, '{"k": 1}', 2), (3, "c  ", 3)))
    t.add(**({} if has_schemas else {"schema": "id INT, v STRING, n INT"}))
    t.after()
    whole = [table.event("u", (1, "b", 1), (1, "a", 1)), table.event("u", (1, "c", 1), (1, "b", 1))]
    respelled = [table.event("u", (2, "x", 2), (2, '{"k":1}', 2)), table.event("u", (3, "y", 3), (3, "c", 3))]
    partial = [table.event("u", (2, "z", 2), (2, "", 0)), table.event("u", (3, "z", 3), (3, PLACEHOLDER, None))]
    assert t.after(*whole, *respelled, *partial) == t.after(*whole) == [(1, "c", 1), (2, "z", 2), (3, "z", 3)]
    # ALTER COLUMN n TYPE int USING n * 100
    assert "another n" in t.stops("ROW_DIFFERS", table.event("u", (1, "d", 100), (1, "c", 100))).message
    after = [(1, "d", 100), (2, "z", 200), (3, "z", 300)]
    assert (t.after(*table.snapshot(*after)), t.status.status) == (after, "ACTIVE")


def test_a_key_that_is_added_holds_the_source_until_a_snapshot_mends_it(t):
    table = Table(key=())
    t.send(*table.snapshot((1, "a")))
    t.add()
    t.after()
    table.key = ("id",)
    t.stops("KEY_CHANGED", table.event("u", (1, "b")))
    assert (t.after(*table.snapshot((1, "b")), table.event("u", (1, "c"))), t.status.key) == ([(1, "c")], ["id"])


def test_a_fill_is_used_once_and_again_when_it_is_stated_again(st, t):
    table, wide = Table(key=()), USUAL | {"n": "int32"}
    t.send(*table.snapshot((1, "a")))
    t.add(fills="n=7")
    t.after()
    table.fields = wide
    assert t.after(table.event("c", (2, "b", 2))) == [(1, "a", 7), (2, "b", 2)]
    table.fields = USUAL
    t.after(table.event("c", (3, "c")))
    table.fields = wide
    t.stops("INCOMPATIBLE_SCHEMA", table.event("c", (4, "d", 4)))
    st.alter_source("t", fills="n=7")
    assert t.after() == [(1, "a", 7), (2, "b", 7), (3, "c", 7), (4, "d", 4)]


def test_a_column_that_is_left_out_does_not_come_in_under_another_name(st, t):
    table = Table({"id": "int32", "ssn": "string"})
    t.send(table.event("c", (1, "111-22")))
    with pytest.raises(DefinitionError, match="Did you mean ssn"):
        t.add(exclude_columns="snn")
    t.add(exclude_columns="ssn, card?")
    t.after()
    table.fields = {"id": "int32", "tax_id": "string"}
    t.stops("INCOMPATIBLE_SCHEMA", table.event("c", (2, "333-44")))
    st.alter_source("t", exclude_columns="tax_id")
    assert t.after() == [(1,), (2,)]
