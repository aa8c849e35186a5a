"""Exported C beside the native backend, on one thread and in CPU time: `python export.py [MINILM.onnx]`.

Needs gcc. Without an argument, MiniLM is downloaded.
"""

import ctypes
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from models import MODELS, files_of
from timing import header, row

import opplanner as op
from opplanner import ops

FLAGS = ["-O3", "-march=native"]


def dense():
    rng, g = np.random.default_rng(0), op.Graph("dense")
    x = g.input("x", "f32", ["batch", 784], range=(0, 1))
    for layer, shape in enumerate([(784, 512), (512, 256), (256, 10)]):
        w = g.constant(f"w{layer}", rng.standard_normal(shape, np.float32) / 20)
        x = (ops.relu(x) if layer else x) @ w + g.constant(
            f"b{layer}", rng.standard_normal(shape[1], np.float32)
        )
    g.output("y", ops.softmax(x))
    return g, {}, {(n,): {"x": rng.random((n, 784), np.float32)} for n in (1, 16, 256)}


def minilm():
    model = MODELS["MiniLM"]
    path = sys.argv[1] if sys.argv[1:] else files_of(model, None)[""]
    return op.load(path), model.domain(), {size: model.inputs(size) for size in [(1, 16), (1, 128), (8, 128)]}


def best_times(*calls, rounds=8):
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for side, call in enumerate(calls):
            until = time.process_time() + 0.03
            while (start := time.process_time()) < until:
                call()
                best[side] = min(best[side], time.process_time() - start)
    return best


def measure(label, graph, domain, cases, folder):
    _, source, *weights = op.export(graph, folder, **domain)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["gcc", *FLAGS, "-shared", "-fPIC", source, "-lm", "-o", folder / "c.so"], check=True)
    compiling = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    library, plan = ctypes.CDLL(str(folder / "c.so")), op.plan(graph, threads=1, **domain)
    run, workspace = (getattr(library, f"{source.stem}_{name}") for name in ("run", "workspace"))
    workspace.restype = ctypes.c_size_t
    for sizes, inputs in cases.items():
        (want,), counts = plan.run(inputs).values(), list(map(ctypes.c_int64, sizes))
        got, memory = np.empty_like(want), np.empty(workspace(*counts), np.uint8)
        arrays = [*inputs.values(), got, memory, *(np.memmap(path, mode="r") for path in weights)]
        arguments = [*counts, *(ctypes.c_void_p(x.ctypes.data) for x in arrays)]
        assert run(*arguments) == 0
        assert got.tobytes() == want.tobytes()
        c, native = best_times(partial(run, *arguments), partial(plan.run, inputs))
        row(
            label,
            "×".join(map(str, sizes)),
            f"{c * 1e3:.3f}",
            f"{native * 1e3:.3f}",
            f"{c / native:.2f}×",
            f"{compiling:.0f}",
        )


if __name__ == "__main__":
    header("Model", "Input", "C, ms", "Native, ms", "C over native", "gcc, s")
    for label, make in {"dense 784-512-256-10": dense, "MiniLM": minilm}.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(label, *make(), Path(folder))
