"""Times variance, pooling and the i64 operators, checks on, beside plain NumPy."""

import numpy as np
from timing import header, race, row

import opplanner as op
from opplanner import ops

MICRO = 1_000_000


def stored(real):
    return np.rint(real * MICRO).astype(np.int64)


def numpy_gelu(x):
    z = x / MICRO
    return stored(0.5 * z * (1 + np.tanh(0.7978845608028654 * (z + 0.044715 * z * z * z))))


def numpy_softmax(x):
    weights = np.exp((x - x.max(-1, keepdims=True)) / MICRO)
    return stored(weights / weights.sum(-1, keepdims=True))


def numpy_layer_norm(x):
    d = x - x.sum(-1, keepdims=True) // x.shape[-1]
    deviation = np.sqrt((d * d).sum(-1, keepdims=True) // x.shape[-1]).astype(np.int64)
    return d * MICRO // np.maximum(deviation, 1)


def numpy_rescale(x):
    floor, rest = np.divmod(x, 1000)
    return floor + (rest + (floor & 1) > 500)


def numpy_pool(hidden, mask):
    kept = mask.astype(np.float32)[:, :, None]
    return (hidden * kept).sum(1) / kept.sum(1)


def cases(rows, width):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width), np.float32)
    mask = (rng.random((rows // 128, 128)) < 0.7).astype(np.int64)
    fixed = [stored(x)]
    return {
        "variance": (ops.reduce_variance, np.var, [x]),
        "row variance": (lambda v: ops.reduce_variance(v, [1]), lambda v: v.var(1, keepdims=True), [x]),
        "masked mean pool": (ops.masked_mean_pool, numpy_pool, [x.reshape(*mask.shape, width), mask]),
        "i64 sigmoid": (ops.sigmoid, lambda v: stored(1 / (1 + np.exp(-v / MICRO))), fixed),
        "i64 tanh": (ops.tanh, lambda v: stored(np.tanh(v / MICRO)), fixed),
        "i64 gelu": (ops.gelu, numpy_gelu, fixed),
        "i64 softmax": (ops.softmax, numpy_softmax, fixed),
        "i64 layer norm": (ops.layer_norm, numpy_layer_norm, fixed),
        "i64 rescale": (lambda v: ops.rescale(v, 1000), numpy_rescale, fixed),
    }


def times(build, in_numpy, arrays):
    graph = op.Graph("case")
    inputs = {f"x{i}": x for i, x in enumerate(arrays)}
    scale = MICRO if arrays[0].dtype == np.int64 else 1
    values = [graph.input(name, x.dtype.name, x.shape, scale=scale) for name, x in inputs.items()]
    graph.output("y", build(*values))
    plan = op.plan(graph, threads=1)
    assert np.allclose(plan.run(inputs)["y"], in_numpy(*arrays), rtol=0, atol=2 if scale > 1 else 1e-4)
    return race({"ours": lambda: plan.run(inputs), "numpy": lambda: in_numpy(*arrays)}, rounds=3)


def main():
    header("Operator, one thread", "Shape", "opplanner, ms", "NumPy, ms", "Ratio")
    for rows, width in ((2048, 384), (8192, 1024)):
        for name, case in cases(rows, width).items():
            ours, numpy = times(*case).values()
            row(name, f"{rows}×{width}", f"{ours * 1e3:.3f}", f"{numpy * 1e3:.3f}", f"{numpy / ours:.1f}")


if __name__ == "__main__":
    main()
