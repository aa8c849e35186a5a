"""Resident memory before and after 10,000 runs of one plan, on Linux: `python leaks.py`."""

import gc
import mmap
from contextlib import suppress
from pathlib import Path

import numpy as np
from timing import header, row

import opplanner as op
from opplanner import ops

RUNS, WARM_UP, WIDTH = 10_000, 2_000, 64
ROWS = np.random.default_rng(0).standard_normal((1000, WIDTH), np.float32)
CASES = {
    "one shape": lambda run: ROWS,
    "1,000 shapes in turn": lambda run: ROWS[: 1 + run % len(ROWS)],
    "a guard fires": lambda run: ROWS[:2] * np.inf,
}


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def resident_after(plan, input_for, runs):
    for run in range(runs):
        with suppress(op.GuardError):
            plan.run({"x": input_for(run)})
    return resident_mib()


def main():
    graph = op.Graph("block")
    x = graph.input("x", "f32", ["rows", WIDTH])
    graph.output("y", ops.softmax(ops.layer_norm(x @ graph.constant("w", ROWS[:WIDTH]))))
    plan = op.plan(graph, threads=2)
    header("Runs", f"MiB after {WARM_UP:,}", f"After {RUNS:,} more")
    for name, input_for in CASES.items():
        row(name, *(f"{resident_after(plan, input_for, runs):.1f}" for runs in (WARM_UP, RUNS)))


if __name__ == "__main__":
    main()
