"""Small kernels beside ONNX Runtime and torch, with checks on: `python peers.py [ROWSxCOLUMNS,...]`."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from timing import header, race, row

import opplanner as op

CONSTANTS = "<int64[1] down = {0}, int64[1] across = {1}, float epsilon = {1e-5}>"
KERNELS = {
    "sum": ("y = ReduceSum(x)", torch.sum),
    "max": ("y = ReduceMax(x)", torch.max),
    "row mean": ("y = ReduceMean(x, across)", lambda x: torch.mean(x, 1)),
    "column mean": ("y = ReduceMean(x, down)", lambda x: torch.mean(x, 0)),
    "variance": (
        "mean = ReduceMean(x)  off = Sub(x, mean)  squares = Mul(off, off)  y = ReduceMean(squares)",
        lambda x: torch.var(x, correction=0),
    ),
    "softmax": ("y = Softmax(x)", lambda x: torch.softmax(x, 1)),
    "layer norm": (
        """mean = ReduceMean(x, across)  off = Sub(x, mean)  squares = Mul(off, off)
        variance = ReduceMean(squares, across)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  y = Div(off, deviation)""",
        lambda x: torch.layer_norm(x, x.shape[1:]),
    ),
    "gelu": ('y = Gelu<approximate="tanh">(x)', lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
    "masked mean": (
        "xm = Mul(x, mask)  s = ReduceSum(xm, across)  n = ReduceSum(mask, across)  y = Div(s, n)",
        lambda x, mask: torch.sum(x * mask, 1) / torch.sum(mask, 1),
    ),
}


def ratio(nodes, in_torch, shape, threads):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.standard_normal(shape, np.float32)}
    if "mask" in nodes:
        inputs["mask"] = np.float32(rng.random(shape) < 0.7)
    declared = ", ".join(f"float[rows,{shape[1]}] {name}" for name in inputs)
    text = (
        f'<ir_version: 10, opset_import: ["": 20]> g ({declared}) => (float[?,?] y) {CONSTANTS} {{{nodes}}}'
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(text), path := Path(folder) / "kernel.onnx")
        plan, session = op.plan(op.load(path), threads=threads), onnxruntime.InferenceSession(path, options)
    tensors = [torch.from_numpy(x) for x in inputs.values()]
    sides = {
        "opplanner": lambda: plan.run(inputs),
        "onnxruntime": lambda: session.run(None, inputs),
        "torch": lambda: in_torch(*tensors),
    }
    best = race(sides, rounds=8)
    return min(best["onnxruntime"], best["torch"]) / best["opplanner"]


def main(sizes="2048x384,16384x1024,3001x517"):
    shapes = {size.replace("x", "×"): tuple(map(int, size.split("x"))) for size in sizes.split(",")}
    ratios = {label: [] for label in shapes}
    header("Kernel", *shapes)
    for name, kernel in KERNELS.items():
        for label, shape in shapes.items():
            ratios[label] += [ratio(*kernel, shape, threads) for threads in (1, 2)]
        row(name, *(f"{found[-2]:.2f}× / {found[-1]:.2f}×" for found in ratios.values()))
    row("geometric mean", *(f"{statistics.geometric_mean(found):.2f}×" for found in ratios.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
