"""The delta rules, one kind of operator a file.

Every operator answers three questions: what are all its rows (`whole`), which of them match some keys
(`lookup`), and how did they change (`delta`). The first two are about the new state. A stateful operator
answers only the first, since other operators read its stored result through a scan.
"""

# Importing a file registers its rules.
from streamer.operators.rules import clock, grouping_sets, inner_join, linear, mark_join, outer_join, stateful, tables
from streamer.operators.rules.dispatch import delta, lookup, whole

__all__ = [
    "clock",
    "delta",
    "grouping_sets",
    "inner_join",
    "linear",
    "lookup",
    "mark_join",
    "outer_join",
    "stateful",
    "tables",
    "whole",
]
