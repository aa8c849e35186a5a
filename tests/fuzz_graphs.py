"""Holds opplanner against oracles on graphs as users write them: python tests/fuzz_graphs.py --graphs 50000

Each fault is printed as a small graph file. It opens with `--operators tests/fuzz/own_operators.py`.
"""

import argparse
import time
from collections import Counter

from fuzz.generate import case_for
from fuzz.judge import first_fault
from fuzz.shrink import reproduction, shrunk


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=20, help="reproductions for each kind of fault")
    options = parser.parse_args()
    start, tally, faults = time.process_time(), Counter(), Counter()
    for seed in range(options.first_seed, options.first_seed + options.graphs):
        try:
            case = case_for(seed)
        except Exception as error:
            error.add_note(f"at seed {seed}")
            raise
        if fault := first_fault(case, tally):
            faults[fault.kind] += 1
            shown = faults[fault.kind] <= options.show
            text = reproduction(*shrunk(case, fault)) if shown else f"# {fault.kind}\n"
            print(f"# seed {seed}\n{text}", flush=True)
    for name, count in [*sorted(tally.items()), *((f"FAULT {kind}", n) for kind, n in faults.items())]:
        print(f"{count:>9,}  {name}")
    seconds = time.process_time() - start
    print(f"{options.graphs:,} graphs, {faults.total()} with a fault, {seconds:.0f} s of CPU")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
