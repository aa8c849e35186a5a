"""How opening a graph grows with its size, and how much memory `run --split` takes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import header, row

import opplanner as op
from opplanner.claims.spec import Spec
from opplanner.formats.plan_file import save_plan
from opplanner.graph.builder import contents

POOL = Path(__file__).parents[1] / "examples" / "pool.yaml"
RUN = """
import atexit, pathlib
from opplanner.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def opening(folder):
    header("Nodes", "YAML", "JSON", "Saved plan")
    for count in (2_000, 20_000, 200_000):
        graph = op.Graph()
        y = x = graph.input("x", "f32", ["n"])
        for _ in range(count):
            y = op.ops.maximum(y, x)
        graph.output("y", y)
        graph.save(folder / "g.yaml")
        graph.save(folder / "g.json")
        save_plan(contents(graph), Spec(), folder / "g.opplan")
        del graph, x, y
        seconds = []
        for name in ("g.yaml", "g.json", "g.opplan"):
            start = time.process_time()
            op.load(folder / name)
            seconds.append(time.process_time() - start)
        row(f"{count:,}", *(f"{taken:.2f} s" for taken in seconds))


def splitting(folder):
    header("Input", "Peak memory, whole", "With `--split`")
    for rows in (1_000, 10_000):
        hidden = np.lib.format.open_memmap(folder / "hidden.npy", "w+", np.float32, (rows, 128, 384))
        hidden[:] = np.random.default_rng(0).standard_normal((128, 384), np.float32)
        hidden.flush()
        np.save(folder / "mask.npy", np.ones((rows, 128), np.int64))
        command = [sys.executable, "-c", RUN, "run", POOL, "-o", "out.npz"]
        command += ["--input", "hidden=hidden.npy", "--input", "mask=mask.npy"]
        peaks = []
        for flags in ([], ["--split", "batch"]):
            done = subprocess.run(command + flags, cwd=folder, capture_output=True, text=True, check=True)
            peaks.append(f"{int(done.stdout) * 1024 / 1e6:,.0f} MB")
        row(f"{hidden.nbytes / 1e6:,.0f} MB", *peaks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        opening(Path(scratch))
        splitting(Path(scratch))
