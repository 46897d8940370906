"""A long run of generated cases. Each that fails is printed as a scenario file; all else goes to standard error.

A case depends only on its number, so `--start` takes up where a run left off.
"""

import argparse
import gc
import math
import random
import sys
import time
import traceback

from tests.generator import random_case
from tests.generator.engines import ENGINES
from tests.harness.rows import NoAnswer


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.generator", description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="duckdb")
    parser.add_argument("--cases", type=int, default=1000, help="how many cases to run")
    parser.add_argument("--start", type=int, default=0, help="the number of the first case")
    parser.add_argument("--budget", type=float, default=math.inf, help="start no case after this many seconds")
    parser.add_argument("--depth", type=int, default=2, help="how deep queries nest")
    options = parser.parse_args(arguments)

    # Plans are many small objects, and looking for cycles among them would take a tenth of the run.
    gc.set_threshold(50_000)
    deadline, number = time.monotonic() + options.budget, options.start
    passed, failed, unanswered = [], [], []
    try:
        while len(passed) + len(failed) < options.cases and time.monotonic() < deadline:
            {True: passed, False: failed, None: unanswered}[passes(number, options)].append(number)
            number += 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
    done = len(passed) + len(failed)
    print(f"{done} cases, {len(failed)} failed", *failed, file=sys.stderr)
    if unanswered:
        print(f"{len(unanswered)} more that {options.engine} itself cannot run:", *unanswered, file=sys.stderr)
    if done < options.cases:
        rest = f"--engine {options.engine} --depth {options.depth} --start {number} --cases {options.cases - done}"
        print(f"To go on: {parser.prog} {rest}", file=sys.stderr)
    return 1 if failed else 0


def passes(number, options):
    """None if there is no recompute to compare with."""
    kinds = {"for_spark": options.engine != "duckdb", "can_fail": options.engine == "failures"}
    case = random_case(random.Random(number), options.depth, **kinds)
    try:
        ENGINES[options.engine](case, number)
    except NoAnswer as error:
        print(f"Case {number}: {str(error).splitlines()[0][:200]}", file=sys.stderr)
        return None
    except Exception as error:
        traceback.print_exc()
        print(f"# Case {number} on {options.engine}: {type(error).__name__}{case!r}\n", flush=True)
        return False
    return True


if __name__ == "__main__":
    sys.exit(main())
