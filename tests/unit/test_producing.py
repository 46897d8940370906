import json

import pytest

from streamer import SourceError
from streamer.sources.files.records import Dialect, read_records
from streamer.sources.files.values import ValueOptions
from streamer.sources.producing import messages

CLEAN = "id,zip,price,day,name\n1,01234,1234.50,2024-02-29,Zoë\n2,99999,,2024-03-01,\n"


def sent(text, schema=None, encoding=None, **value_options):
    records = read_records(text if isinstance(text, bytes) else text.encode(), "the file", Dialect(encoding))
    own = ValueOptions(**value_options)
    values = [json.loads(value) for _, value in messages(records, "the file", ["ID"], schema, None, own)]
    return values[0]["schema"], [value["payload"]["after"] for value in values]


def test_a_clean_file_gives_typed_rows():
    first = {"id": 1, "zip": "01234", "price": "AeI6", "day": "2024-02-29Z", "name": "Zoë"}
    assert sent(CLEAN)[1] == [first, {"id": 2, "zip": "99999", "price": None, "day": "2024-03-01Z", "name": None}]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        f"Orders, by day\n\n{CLEAN},,,,\n\n",
        "sep=;\nid;zip;price;day;name;\n1;01234;1.234,50;29.02.2024;Zoë;\n2;99999;;01.03.2024;;\n",
        'id, zip, price, day, name\n1, 01234, "1,234.50", 2/29/2024, Zoë\n2, 99999, NULL, 3/1/2024,\n',
        "id\tzip\tprice\tday\tname\n1\t01234\t1234.50\t29-Feb-2024\tZoë\n2\t99999\t\tMarch 1, 2024\t\n",
        '{"id": 1, "zip": "01234", "price": 1234.50, "day": "2024-02-29", "name": "Zoë"}\n\n'
        '{"id": 2, "zip": "99999", "day": "2024-03-01"}',
    ],
)
def test_another_spelling_reads_the_same(text):
    assert sent(text) == sent(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,day\n1,01/02/2024\n", "line 2: day '01/02/2024' could have the day or the month first"),
        ("id;n\n1;1.234\n", "could have a decimal mark or a thousands mark"),
        ("id,day\n1,2024-02-30\n", "is not a date"),
        ("id,v\n1,a\n2,b\n3,c,d\n", "line 4 has 3 fields"),
        ("id,n\n1,2\n2,3\nTotal,5\n", "line 4: id 'Total' stands among numbers"),
        ('// orders\n{"id": 1}', "line 1 is not JSON"),
        ("id,ID\n1,2\n", "2 columns named id"),
        ('{"id": 1}\n{"id": \n', "line 2 is not JSON"),
        ("key,v\n1,a\n", "there is no column ID"),
        ("\n", "there are no records"),
        ("id\n12,50\n13,75\n", "line 2 has a number among its names"),
        ("id,name\na,b,c\n", "line 2 has 3 fields"),
        ("id,name,\na,b,c\nd,e,f\n", "line 2 has 3 fields"),
        ("id,at\n1,2024-01-01 10:00 EST\n", "a zone that is no offset"),
        ("id,at\n1,0001-01-01T00:00:00+02:00\n", "is not a date"),
        (CLEAN.encode("cp1252"), "line 2 is not utf-8"),
        (CLEAN.encode("utf-16-le").replace(b"\xeb", b"e"), "line 1 has a NUL"),
        (",id,v\n0,1,a\n1,2,b\n", "line 2 has 3 fields, and the header on line 1 names 2"),
    ],
)
def test_a_file_that_is_wrong_or_unclear_is_refused_with_its_cause(text, cause):
    with pytest.raises(SourceError, match=cause):
        sent(text)


def test_an_offset_keeps_its_sign_and_a_version_is_no_date():
    assert sent("id,at,v\n1,2024-01-01 10:00 GMT+2,1.2.10\n")[1] == [
        {"id": 1, "at": "2024-01-01T08:00:00Z", "v": "1.2.10"}
    ]


def test_an_escape_counts_only_within_quotes_and_a_comment_only_between_records():
    found = read_records(b'a,b\n# no\nC:\\new,"x\\"\n#y"\n', "the file", Dialect(escape="\\", comment="#"))
    assert found.rows == [(4, {"a": "C:\\new", "b": 'x"\n#y'})]


def test_options_settle_what_a_file_leaves_open():
    assert sent(CLEAN.encode("cp1252"), encoding="windows-1252") == sent(CLEAN)
    assert sent("id,n\n1,N/A\n", "n INT", null_value="N/A")[1] == [{"id": 1, "n": None}]
    assert sent("id,day\n1,01/02/2024\n", day_first=True)[1] == [{"id": 1, "day": "2024-02-01Z"}]
    assert sent("id;n\n1;1.234\n", decimal_comma=True)[1] == [{"id": 1, "n": 1234}]
    assert sent("id,n\n007,1\n", "id INT, n STRING")[1] == [{"id": 7, "n": "1"}]
