"""Single quantized and depthwise layers beside ONNX Runtime, on one thread: `python layers.py [WORD]...`.

Times are the thread's CPU time, the best of calls taken in turn, so other work on the machine matters little.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from timing import header, row

import opplanner as op

ROUNDS, CALLS = 12, 4
rng = np.random.default_rng(0)


def reals(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def dense(m, k, n):
    return "y = MatMul(x, w)", {"x": reals(m, k)}, {"w": reals(k, n)}


def in_8_bits(m, k, n):
    nodes = """q, step, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
        real = Cast<to=1>(sums)  factor = Mul(step, steps)  y = Mul(real, factor)"""
    return nodes, {"x": reals(m, k)}, {"w": rng.integers(-64, 64, (k, n), np.int8), "steps": reals(n)}


def in_4_bits(m, k, n):
    nodes = f"y = com.microsoft.MatMulNBits<K={k}, N={n}, bits=4, block_size=32>(x, w, steps)"
    weights = {"w": rng.integers(0, 256, (n, k // 32, 16), np.uint8), "steps": reals(n * k // 32)}
    return nodes, {"x": reals(m, k)}, weights


def depthwise(channels, side, stride):
    """Between two thin 1×1 convolutions, so that each runtime has the image in the layout that it likes."""
    nodes = f"""wide = Conv(x, up)
        mixed = Conv<group={channels}, pads=[1,1,1,1], strides=[{stride},{stride}]>(wide, w, b)
        kept = Relu(mixed)  y = Conv(kept, down)"""
    weights = {"up": reals(channels, 16, 1, 1), "down": reals(16, channels, 1, 1)}
    return (
        nodes,
        {"x": reals(1, 16, side, side)},
        weights | {"w": reals(channels, 1, 3, 3), "b": reals(channels)},
    )


def given_matrix(m, k, n):
    return "y = MatMul(x, w)", {"x": reals(m, k), "w": reals(k, n)}, {}


def in_i64(m, k, n):
    return (
        "y = MatMul(x, w)",
        {"x": rng.integers(-(2**20), 2**20, (m, k))},
        {"w": rng.integers(-999, 999, (k, n))},
    )


LAYERS = {
    dense: [(384, 384, 1536)],
    in_8_bits: [(384, 384, 1536), (384, 1536, 384), (1, 1536, 1536)],
    in_4_bits: [(1, 576, 1536), (1, 2048, 4096), (4, 1536, 576), (16, 1536, 576), (384, 384, 1536)],
    depthwise: [(96, 112, 2), (144, 56, 1), (384, 14, 1), (960, 7, 1)],
    given_matrix: [(1, 3001, 250), (1, 250, 3001), (1, 64, 128), (1, 2001, 1531)],
    in_i64: [(128, 384, 384)],
}


def model_of(nodes, inputs, weights):
    names = {"float32": "float", "int64": "int64"}
    signature = ", ".join(f"{names[x.dtype.name]}{list(x.shape)} {name}" for name, x in inputs.items())
    result = f"{names[inputs['x'].dtype.name]}[{','.join('?' * inputs['x'].ndim)}] y"
    imports = '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{imports} g({signature}) => ({result}) {{{nodes}}}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def best_times(calls):
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for place, call in enumerate(calls):
            for _ in range(CALLS):
                start = time.thread_time()
                call()
                best[place] = min(best[place], time.thread_time() - start)
    return best


def measure(layer, sizes, path):
    nodes, inputs, weights = layer(*sizes)
    onnx.save(model_of(nodes, inputs, weights), path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    ranges = {name: (x.min().item(), x.max().item()) for name, x in inputs.items()}
    plan = op.plan(op.load(path), threads=1, ranges=ranges)
    got, want = plan.run(inputs)["y"], session.run(None, inputs)[0]
    assert abs(got - want).max() <= 1e-2 * abs(want).max()
    ours, peer = best_times([partial(plan.run, inputs), partial(session.run, None, inputs)])
    row(layer.__name__, ", ".join(map(str, sizes)), f"{ours * 1e3:.3f}", f"{peer / ours:.2f}×")


if __name__ == "__main__":
    header("Layer", "Sizes", "ms", "Beside ONNX Runtime")
    with tempfile.TemporaryDirectory() as folder:
        for layer, all_sizes in LAYERS.items():
            if any(word in layer.__name__ for word in sys.argv[1:] or [""]):
                for sizes in all_sizes:
                    measure(layer, sizes, Path(folder, "layer.onnx"))
