"""A long run of random tables. A case depends only on its number, so `--start` takes up where a run left off."""

import argparse
import sys
import tempfile
import traceback
from collections import Counter

from streamer import Streamer
from tests.fidelity import cases


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fidelity", description=__doc__)
    parser.add_argument("--cases", type=int, default=300, help="how many cases to run")
    parser.add_argument("--start", type=int, default=0, help="the number of the first case")
    options, failed, covered = parser.parse_args(), [], Counter()
    with tempfile.TemporaryDirectory(prefix="streamer-fidelity-") as folder:
        workspace = Streamer(home=f"{folder}/home", project=False)._runtime.workspace
        for number in range(options.start, options.start + options.cases):
            try:
                covered.update(own := cases.run(number, workspace, folder))
                print(f"Case {number}: {', '.join(sorted(own))}", flush=True)
            except AssertionError:
                traceback.print_exc()
                failed.append(number)
    print(f"{options.cases} cases, {len(failed)} failed", *failed)
    print(", ".join(f"{name} {count}" for name, count in sorted(covered.items())))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
