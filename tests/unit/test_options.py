import pytest

from streamer import DefinitionError, Streamer, TableOptions
from streamer.models.definitions.grammar import parse_command


def test_options_in_sql_mean_what_the_arguments_do():
    command = parse_command(
        r"""CREATE STREAM TABLE s OPTIONS (comment = 'it''s \'\u00e9', cluster_by (G, `a b`), append_only = TRUE,
        differential_max_change_ratio = 0.25, location r'/data\s',
        table_properties = (delta.enableDeletionVectors = false, `team` = 'a,b', gone = NULL)) AS SELECT 1"""
    )
    del command.arguments["query"]
    assert TableOptions().changed(command.arguments).spelled_as(["g", "a b"]) == TableOptions(
        comment="it's 'é",
        cluster_by="g, a b",
        append_only=True,
        differential_max_change_ratio=0.25,
        location="/data\\s",
        table_properties={"delta.enableDeletionVectors": False, "team": "a,b"},
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"partitioned_by": "g"}, "partitioned_by is not an option"),
        ({"differential_max_change_ratio": 15}, "cannot be 15"),
        ({"differential_max_change_ratio": float("nan")}, "cannot be nan"),
        ({"partition_by": "g", "cluster_by": "x"}, "not both"),
        ({"partition_by": ["g", "X"]}, "every column"),
        ({"cluster_by": "y"}, "cluster_by names y, which the query lacks"),
        ({"cluster_by": "a,b,c,d,e"}, "more than 4"),
        ({"location": " "}, "is empty"),
        ({"table_properties": {"delta.enableChangeDataFeed": False}}, "cannot have delta.enableChangeDataFeed"),
        ({"table_properties": {"DELTA.appendOnly": "TRUE"}}, "cannot have DELTA.appendOnly"),
        ({"table_properties": "a=b"}, "table_properties cannot be"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, words):
    with pytest.raises(DefinitionError, match=words):
        TableOptions().changed(options).spelled_as(["g", "x"])


def test_a_bad_ratio_for_the_service_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMER_DIFFERENTIAL_MAX_CHANGE_RATIO", "15%")
    with pytest.raises(DefinitionError, match="cannot be '15%'"):
        Streamer(home=tmp_path)
    assert Streamer(home=tmp_path, differential_max_change_ratio=0).status() == []
