import random

from tests.generator import __main__ as long_run
from tests.generator import random_case
from tests.harness import scenario


def test_a_failing_case_is_printed_as_a_scenario_and_fails_the_run(monkeypatch, capsys):
    def engine(case, number):
        assert number != 8

    monkeypatch.setitem(long_run.ENGINES, "duckdb", engine)
    assert long_run.main(["--start", "7", "--cases", "3"]) == 1
    printed, case = scenario.parse(capsys.readouterr().out, "printed"), random_case(random.Random(8))
    assert (printed.setup, printed.queries) == (case.setup, {"generated": case.query})
    assert [batch.statements for batch in printed.batches] == case.batches
    assert long_run.main(["--start", "9", "--cases", "3"]) == 0


def test_a_run_that_is_out_of_time_says_how_to_go_on(capsys):
    assert long_run.main(["--start", "7", "--cases", "3", "--budget", "0"]) == 0
    assert "--start 7 --cases 3" in capsys.readouterr().err
