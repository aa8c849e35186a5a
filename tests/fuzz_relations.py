"""A long run of the fuzzer of linear relations: python tests/fuzz_relations.py --graphs 5000"""

import argparse
import sys

from testkit.relations import fuzz, fuzz_network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    faulty = gained = 0
    for seed in range(options.first_seed, options.first_seed + options.graphs):
        outcome = (fuzz if seed % 3 else fuzz_network)(seed)
        faulty, gained = faulty + bool(outcome.faults), gained + outcome.gained
        for fault in outcome.faults:
            print(fault, flush=True)
    print(f"{options.graphs} graphs, {faulty} with a fault, {gained} with a claim that only relations prove")
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())
