"""Telling that a Python function now does something else."""

from types import ModuleType

import pytest

from streamer.spark.functions import fingerprint

FORMS = [
    "def f(x): return a(x)\ndef a(x): return b(x)\ndef b(x): return c(x)\ndef c(x): return f(x) if x else {n}",
    "class Rates:\n  RATE = {n}\ndef f(x): return x * Rates.RATE",
    "class Rates:\n  @staticmethod\n  def of(x): return x * {n}\ndef f(x): return Rates.of(x)",
    "class Base:\n  @property\n  def n(self): return {n}\nclass Own(Base): pass\ndef f(x): return Own().n",
    "exec('def scale(x): return x * {n}', vars(helpers))\ndef f(x): return helpers.scale(x)",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_change_counts_however_it_is_reached_and_a_move_does_not(form):
    def of(n, above=""):
        (helpers := ModuleType("helpers")).__file__ = "/project/helpers.py"
        exec(above + form.format(n=n), scope := {"__name__": "udfs", "helpers": helpers})
        return fingerprint(scope["f"])

    assert of(2) == of(2, "\n\n") != of(3)
