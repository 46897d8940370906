"""Lowered text on DuckDB, with Spark's meaning given to the functions that the lowerings write.

A VARIANT is DuckDB's JSON. Each macro below stands for the Spark function that has its name without `spark_`.
"""

import re

import duckdb
from sqlglot import exp

from streamer.operators.dialect import parse
from streamer.operators.expressions import call
from tests.harness.duck_sql import MACROS, to_duckdb

_MACROS = r"""
CREATE MACRO spark_parse_json(x) AS json(x);
CREATE MACRO spark_to_json(x) AS CAST(x AS VARCHAR);
CREATE MACRO variant_as_variant(v, path) AS json_extract(v, replace(replace(path, '["', '."'), '"]', '"'));
CREATE MACRO variant_as_string(v, path) AS variant_as_variant(v, path) ->> '$';
CREATE MACRO variant_as_array_variant(v, path) AS CASE json_type(v) WHEN 'ARRAY' THEN json_extract(v, '$[*]') END;
CREATE MACRO variant_as_array_string(v, path) AS CASE json_type(v) WHEN 'ARRAY' THEN json_extract_string(v, '$[*]') END;
CREATE MACRO variant_as_map_string_string(v, path) AS map(json_keys(v), json_extract_string(v, '$.*'));
CREATE MACRO spark_get(xs, i) AS CASE WHEN i >= 0 THEN xs[i + 1] END;
CREATE MACRO spark_try_element_at(xs, i) AS xs[i];
CREATE MACRO spark_slice(xs, i, n) AS xs[i:i + n - 1];
CREATE MACRO spark_size(xs) AS len(xs);
CREATE MACRO spark_sequence(a, b, step) AS generate_series(a, b, step);
CREATE MACRO spark_sort_array(xs) AS list_sort(xs),
    (xs, up) AS CASE WHEN up THEN list_sort(xs) ELSE list_reverse_sort(xs) END;
CREATE MACRO spark_array_except(a, b) AS CASE WHEN b IS NOT NULL THEN [e FOR e IN a IF list_position(b, e) IS NULL] END;
CREATE MACRO spark_array_intersect(a, b) AS CASE WHEN b IS NOT NULL THEN [e FOR e IN a IF list_position(b, e) > 0] END;
CREATE MACRO spark_array_position(xs, x) AS CASE WHEN xs IS NOT NULL THEN coalesce(list_position(xs, x), 0) END;
CREATE MACRO spark_array_join(xs, s) AS CASE WHEN xs IS NOT NULL THEN coalesce(list_aggr(xs, 'string_agg', s), '') END;
CREATE MACRO spark_array_distinct(xs) AS list_distinct(xs);
CREATE MACRO any_is(xs, b) AS CASE WHEN list_contains(xs, b) THEN b WHEN len(xs) = list_count(xs) THEN NOT b END;
CREATE MACRO spark_concat(a, b) AS CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN a || b END;
CREATE MACRO spark_concat_ws(s, a) AS concat_ws(s, a), (s, a, b) AS concat_ws(s, a, b),
    (s, a, b, c) AS concat_ws(s, a, b, c);
CREATE MACRO spark_rlike(x, p) AS regexp_matches(x, replace(p, '(?siu)', '(?si)'));
CREATE MACRO spark_regexp_extract(x, p, n) AS regexp_extract(x, p, n);
CREATE MACRO spark_regexp_replace(x, p, r) AS regexp_replace(x, p, regexp_replace(r, '\$(\d)', '\\\1', 'g'), 'g');
CREATE MACRO spark_split(x, p) AS regexp_split_to_array(x, p);
CREATE MACRO spark_format_string(f, x) AS printf(f, x);
CREATE MACRO spark_div(a, b) AS CAST(trunc(a / b) AS BIGINT);
CREATE MACRO spark_rint(x) AS round_even(x, 0);
CREATE MACRO spark_date_add(d, n) AS d + CAST(n AS INT);
CREATE MACRO spark_date_sub(d, n) AS d - n;
CREATE MACRO spark_datediff(a, b) AS a - b;
CREATE MACRO spark_dayofweek(d) AS dayofweek(d) + 1;
CREATE MACRO spark_weekday(d) AS isodow(d) - 1;
CREATE MACRO spark_trunc(d, unit) AS CAST(date_trunc(unit, d) AS DATE);
CREATE MACRO spark_date_trunc(unit, t) AS date_trunc(unit, t);
CREATE MACRO spark_date_part(seconds, t) AS microsecond(t) / 1e6;
CREATE MACRO spark_unix_micros(t) AS epoch_us(t);
CREATE MACRO spark_timestamp_micros(n) AS make_timestamptz(n);
CREATE MACRO spark_make_timestamp_ntz(y, m, d, h, i, s) AS make_timestamp(y, m, d, h, i, s);
CREATE MACRO spark_make_dt_interval(d, h, m, s) AS to_microseconds(CAST(s * 1000000 AS BIGINT));
CREATE MACRO spark_convert_timezone(a, b, t) AS timezone(b, timezone(a, t));
"""
_OWN = set(re.findall(r"MACRO spark_(\w+)", _MACROS))


class DuckSpark:
    def __init__(self, tables):
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute(f"SET TimeZone = 'UTC'; CREATE SEQUENCE ids; {MACROS} {_MACROS}")
        for table in tables:
            self.connection.execute(f"CREATE TABLE {table.name} AS {_translated(table.spark_query())}")

    def close(self):
        self.connection.close()

    def fetch(self, spark_text, zone):
        return self.fetch_own(_translated(spark_text), zone)

    def fetch_own(self, duckdb_text, zone):
        self.connection.execute(f"SET TimeZone = '{zone}'")
        relation = self.connection.sql(duckdb_text)
        # DuckDB needs pytz to hand over a timestamp with a zone.
        shown = [
            f"strftime(timezone('UTC', #{n}), '%Y-%m-%dT%H:%M:%S.%f+00:00')" if "ZONE" in str(type) else f"#{n}"
            for n, type in enumerate(relation.types, 1)
        ]
        return relation.columns, relation.project(", ".join(shown)).fetchall()


def _translated(text):
    root = exp.Paren(this=parse(text))
    for node in reversed(list(root.walk())):
        parent, key, index = node.parent, node.arg_key, node.index
        if (changed := _node(node)) is not None:
            parent.set(key, changed, index)
    return to_duckdb(root.this)


def _node(node):
    if isinstance(node, exp.DataType) and node.is_type("variant"):
        return exp.DataType.build("json")
    if isinstance(node, exp.Cast) and isinstance(node.this, exp.Sub) and node.to.sql() == "DECIMAL(27, 6)":
        return exp.Cast(this=call("epoch", node.this), to=node.to)
    if isinstance(node, exp.IntDiv):
        return call("spark_div", node.left, node.right)
    if isinstance(node, (exp.Table, exp.Lateral)) and isinstance(node.this, exp.Anonymous):
        return _exploded(node)
    if isinstance(node, (exp.Anonymous, exp.Filter, exp.Window)) and _collects(node):
        return call("coalesce", node, exp.Array(expressions=[]))
    if not isinstance(node, exp.Anonymous):
        return None
    name, arguments = node.name.lower(), list(node.expressions)
    if name in ("variant_get", "try_variant_get"):
        type = "_".join(re.findall(r"\w+", arguments[2].name)) if len(arguments) == 3 else "variant"
        return call(f"variant_as_{type}", *arguments[:2])
    if name in ("exists", "forall"):
        return call("any_is", call("transform", *arguments), name == "exists")
    if name in ("collect_list", "collect_set"):
        return call("list", *arguments)
    if name == "string_agg" and isinstance(arguments[0], exp.Distinct):
        value, separator = arguments[0].expressions
        return call(name, exp.Distinct(expressions=[value]), separator)
    if name == "concat" and len(arguments) > 2:
        return call("spark_concat", arguments[0], _node(call("concat", *arguments[1:])))
    return call(f"spark_{name}", *arguments) if name in _OWN else None


def _collects(node):
    """Whether this is the whole of a call that gives an empty array in Spark, and NULL in DuckDB."""
    inner = node
    while isinstance(inner, (exp.Filter, exp.Window)):
        inner = inner.this
    return inner is not node and inner.name == "list" and not isinstance(node.parent, exp.Window)


def _exploded(source):
    (container,), alias = source.this.expressions, source.args["alias"]
    arrays = [container]
    if source.this.name.lower() == "posexplode":
        arrays = [call("range", 0, call("len", container.copy())), container]
    elif len(alias.columns) == 2:
        arrays = [call("map_keys", container.copy()), call("map_values", container)]
    rows = exp.Select(expressions=[exp.Explode(this=array) for array in arrays])
    return exp.Subquery(this=rows, alias=alias, joins=source.args.get("joins"))
