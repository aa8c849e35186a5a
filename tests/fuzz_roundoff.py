"""Holds error bounds against fractions, and invariance against runs: python tests/fuzz_roundoff.py"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from testkit.converted_fuzz import conversion_violations
from testkit.roundoff_fuzz import bound_violations, invariance_violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print("| Claim | Graphs | Tested | Graphs with a violation | CPU time |")
    print("| --- | ---: | ---: | ---: | ---: |")
    failed = False
    folder = tempfile.TemporaryDirectory()
    fuzzers = {
        "error bounds": bound_violations,
        "invariance": invariance_violations,
        "integers": partial(conversion_violations, path=Path(folder.name, "converted.opplan")),
    }
    for claim, fuzz in fuzzers.items():
        start, tested, wrong = time.process_time(), 0, 0
        for seed in range(options.first_seed, options.first_seed + options.graphs):
            violations, count = fuzz(seed)
            tested, wrong = tested + count, wrong + bool(violations)
            if violations:
                print(violations[0], flush=True)
        seconds = time.process_time() - start
        print(f"| {claim} | {options.graphs:,} | {tested:,} | {wrong} | {seconds:,.0f} s |", flush=True)
        failed = failed or bool(wrong)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
