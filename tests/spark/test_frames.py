"""Telling a message's schema from its body."""

import json
import re

from streamer.cdc.messages import frames

COLUMNS = "partition INT, offset LONG, timestamp TIMESTAMP, key BINARY, value BINARY, "
COLUMNS += "headers ARRAY<STRUCT<key: STRING, value: BINARY>>"


def framed(spark, texts):
    rows = [(0, offset, None, text.encode(), text.encode(), None) for offset, text in enumerate(texts)]
    return frames.framed(spark.createDataFrame(rows, COLUMNS), has_envelopes=True)


def test_the_body_is_found_whatever_the_names_and_the_spelling(spark):
    body = {"id": 1, "payload": "é"}
    messages = [{"schema": {"name": name}, "payload": body} for name in ("t", "é", "表😀" * 9, ',"payload":')]
    texts = [json.dumps(message, separators=(",", ":"), ensure_ascii=False) for message in messages]
    texts += [json.dumps(messages[0], indent=2), json.dumps(dict(reversed(messages[0].items())))]
    *wrapped, bare = framed(spark, [*texts, json.dumps(body)]).collect()
    for text, row in zip(texts, wrapped, strict=True):
        for side in ("key", "value"):
            assert {"schema": json.loads(row[f"{side}_schema"]), "payload": json.loads(row[side])} == json.loads(text)
    assert (bare.value_frame, json.loads(bare.value)) == (frames.BARE, body)


def test_its_code_is_short_enough_for_the_jvm_to_compile(spark):
    rows = framed(spark, ["{}"]).drop("key_schema", "value_schema")
    code = spark._jvm.PythonSQLUtils.explainString(rows._jdf.queryExecution(), "codegen")
    assert max(map(int, re.findall(r"maxMethodCodeSize:(\d+)", code))) < 8000
