"""Whole models beside ONNX Runtime and OpenVINO: `python models.py FOLDER [NAME ...]`.

FOLDER keeps the files. Making those that it lacks needs huggingface_hub, torch, transformers and onnxscript.
Each set-up time and memory figure comes from a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from model_files import MODELS
from timing import header, race, row


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def file_of(name, folder):
    path = folder / name.replace(" ", "-") / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        apart(MODELS[name].write, path)
    return path


def ours(name, path, threads):
    import opplanner as op

    return op.plan(op.load(path), threads=threads, **MODELS[name].domain).run


def onnx_runtime(name, path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def open_vino(name, path, threads):
    sys.modules["openvino_telemetry"] = None  # or it reports its use over the network
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(path, "CPU", options | {"ENABLE_HYPER_THREADING": True})
    return partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=True)


def speeds(name, path):
    """Prints a row for each size, and gives the ratios to the faster peer."""
    model, ratios = MODELS[name], []
    cells = {size: [] for size in model.sizes}
    for threads in (1, 2):
        runs = {side: side(name, path, threads) for side in (ours, onnx_runtime, open_vino)}
        for size in model.sizes:
            inputs = model.inputs(size)
            got, want = next(iter(runs[ours](inputs).values())), runs[onnx_runtime](inputs)[0]
            assert abs(got - want).max() <= model.tolerance * max(1, abs(want).max())
            own, *peers = race({side: partial(run, inputs) for side, run in runs.items()}).values()
            ratios.append(min(peers) / own)
            cells[size] += [f"{own * 1e3:.1f}", *(f"{peer / own:.2f}×" for peer in peers)]
    for size, figures in cells.items():
        row(name, "×".join(map(str, size)), *figures)
    return ratios


def cost(side, name, path):
    """Seconds to load and plan, and the process's peak memory in MiB after runs at the last size."""
    start = time.perf_counter()
    run = side(name, path, 2)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(MODELS[name].inputs(MODELS[name].sizes[-1]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{seconds:.1f}", round(peak / 2 ** (20 if sys.platform == "darwin" else 10))


def check(name, path):
    import opplanner as op

    start = time.perf_counter()
    return op.check(op.load(path), **MODELS[name].domain).verdict, f"{time.perf_counter() - start:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    arguments = parser.parse_args()
    cases = [(name, file_of(name, arguments.folder)) for name in arguments.names or MODELS]
    peers = "ONNX Runtime", "OpenVINO"
    header("Model", "Input", "ms, 1 thread", *peers, "ms, 2 threads", *peers)
    ratios = [ratio for case in cases for ratio in apart(speeds, *case)]
    mean = statistics.geometric_mean(ratios)
    print(f"\nBeside the faster peer: geometric mean {mean:.2f}×, worst {min(ratios):.2f}×.")
    header("Model", "Verdict", "Check, s", "Plan cold, s", "Plan warm, s", "MiB", "ONNX Runtime, MiB")
    for name, path in cases:
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            (cold, _), warm = apart(cost, ours, name, path), apart(cost, ours, name, path)
            row(name, *apart(check, name, path), cold, *warm, apart(cost, onnx_runtime, name, path)[1])


if __name__ == "__main__":
    main()
