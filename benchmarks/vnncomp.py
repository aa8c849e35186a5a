"""Reruns VNN-COMP benchmarks: `python vnncomp.py FOLDER... [--timeout 60] [--stride 1] [--answers FILE]`.

A folder holds the competition's `*instances.csv`, whose rows begin with a model and a property. Without one,
each model is paired with each property. Either file may be gzipped. The answers are a CSV with the columns
`model`, `property` and `answer` (holds or violated); they also choose the instances of a folder with no list.
"""

import argparse
import csv
import itertools
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from timing import header, row

CONTRADICTS = {"sat": "holds", "unsat": "violated"}


def plain_name(path):
    return Path(path).name.removesuffix(".gz")


def instances(folder, answers):
    for listing in sorted(folder.glob("*instances.csv"))[:1]:
        rows = (cells[:2] for cells in csv.reader(listing.read_text("utf-8-sig").splitlines()) if cells)
        paths = ([folder / name.strip() for name in cells] for cells in rows)
        return [[x if x.exists() else x.with_name(f"{x.name}.gz") for x in pair] for pair in paths]
    pairs = itertools.product(sorted(folder.glob("*.onnx*")), sorted(folder.glob("*.vnnlib*")))
    return [pair for pair in pairs if not answers or tuple(map(plain_name, pair)) in answers]


def solve(model, file, timeout):
    """The competition's word for the result, and the seconds of the whole process."""
    flags = ["--vnnlib", file, "--timeout", str(timeout), "--format", "vnncomp"]
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "opplanner", "check", model, *flags], capture_output=True, text=True
    )
    sys.stderr.write(done.stderr)
    return (done.stdout.split() or ["error"])[0], time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--stride", type=int, default=1, help="take every so many instances")
    parser.add_argument("--answers", type=Path)
    options = parser.parse_args()
    known = csv.DictReader(options.answers.read_text("utf-8-sig").splitlines()) if options.answers else ()
    answers = {(plain_name(x["model"]), plain_name(x["property"])): x["answer"] for x in known}

    table = []
    for folder in options.folders:
        counts, times = Counter(), []
        for model, file in instances(folder, answers)[:: options.stride]:
            result, seconds = solve(model, file, options.timeout)
            print(f"{result:8}{seconds:6.1f} s  {model.name} {file.name}", file=sys.stderr)
            counts[result] += 1
            counts["wrong"] += answers.get((plain_name(model), plain_name(file)), "") == CONTRADICTS.get(
                result
            )
            times.append(seconds)
        if not times:
            parser.error(f"{folder} holds no instance")
        spread = (f"{x:.1f}" for x in (statistics.median(times), statistics.mean(times), max(times)))
        wrong = counts["wrong"] if answers else "-"
        table.append([folder.resolve().name, len(times), counts["unsat"], counts["sat"], wrong, *spread])
    header("Benchmark", "Instances", "Proved", "Refuted", "Wrong", "Median, s", "Mean, s", "Longest, s")
    for cells in table:
        row(*cells)


if __name__ == "__main__":
    main()
