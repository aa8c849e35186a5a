"""Holds the prover against real runs of random graphs: python tests/fuzz_ranges.py --graphs 100000"""

import argparse
import tempfile
import time
from pathlib import Path

from testkit.peer_soundness import fuzz_on_peer
from testkit.soundness import fuzz


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3, help="inputs for each graph")
    parser.add_argument("--native", action="store_true", help="also compile each graph, and test its guards")
    parser.add_argument("--runtime", default="own", help="portable: replay with random freedoms taken")
    parser.add_argument("--against", help="onnxruntime or openvino: run portable proofs there")
    options = parser.parse_args()
    start, runs, proved, wrong = time.process_time(), 0, 0, 0
    for seed in range(options.first_seed, options.first_seed + options.graphs):
        try:
            if options.against:
                with tempfile.TemporaryDirectory() as folder:
                    outcome = fuzz_on_peer(seed, Path(folder), options.against, options.runs)
            else:
                outcome = fuzz(seed, options.runs, options.native, options.runtime)
        except Exception as error:
            error.add_note(f"at seed {seed}")
            raise
        runs, proved, wrong = runs + outcome.runs, proved + outcome.proved, wrong + bool(outcome.violations)
        for text in outcome.violations[:1]:
            print(f"seed {seed}: {' '.join(text.split())}", flush=True)
    print("| Graphs | Runs in the domain | Findings proved | Graphs with a violation | CPU time |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    print(f"| {options.graphs:,} | {runs:,} | {proved:,} | {wrong} | {time.process_time() - start:,.0f} s |")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
