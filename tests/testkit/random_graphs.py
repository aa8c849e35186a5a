"""Random graphs of shipped operators, which bring in requirements, facts and half precision."""

import contextlib
import random

import numpy as np
from testkit.corners import corner_number

import opplanner as op
from opplanner import ops
from opplanner.graph.builder import contents
from opplanner.ir import DType
from opplanner.planner import program_of

POINTWISE = ["abs", "ceil", "cos", "erf", "exp", "gelu", "log", "negate", "reciprocal", "relu", "round"]
POINTWISE += ["sigmoid", "sign", "softplus", "sqrt", "tanh"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "remainder", "matmul"]
ALONG_AXIS = ["softmax", "log_softmax", "layer_norm", "rms_norm", "l2_normalize", "arg_max", "arg_min"]
REDUCTIONS = [name for name in dir(ops) if name.startswith("reduce_")]
WHOLE = ["sum_all", "mean_all", "max_all", "global_average_pool"]
ASSUMPTIONS = ["sum(mask, axis=1) >= 1", "x > 0", "abs(x) >= 0.1", "norm(x, axis=-1) >= 1"]


def random_graph(seed):
    """The program of a random graph, and the ranges of its named sizes."""
    graph, keys, dims = random_graph_as_written(seed)
    return program_of(graph, **keys), dims


def random_graph_as_written(seed):
    """The graph, its spec's keys, and the ranges of its named sizes."""
    rng = random.Random(seed)
    dims = {"n": (rng.choice([0, 1, 1, 1]), rng.choice([3, 40, 2**30]))}
    dtype = rng.choice([DType.F32] * 6 + [DType.I64, DType.I64, DType.F16, DType.BF16, DType.I32])
    graph = op.Graph("random")
    with np.errstate(all="ignore"):
        top = abs(corner_number(rng, dtype))
        x = graph.input(
            "x",
            dtype,
            [2, rng.choice(["n", 3]), 3],
            range=rng.choice(
                [(-min(top, dtype.highest), min(top, dtype.highest)), (-9, 9), (0, 300), (1, 2)]
            ),
            scale=rng.choice([1, 100, 1_000_000]) if dtype is DType.I64 else 1,
            finite=not dtype.is_float or rng.random() < 0.9,
        )
        mask = graph.input(
            "mask", rng.choice(["i64", "f32"]), x.shape[:2], range=(0, rng.choice([1, 1, 1, 2]))
        )
        values = [x]
        for _ in range(rng.randint(1, 4)):
            with contextlib.suppress(op.Error):
                values.append(_step(rng, graph, values, mask))
        graph.output("y", ops.identity(values[-1]))
        assume = [text for text in ASSUMPTIONS if rng.random() < 0.12]
        require = rng.choice([[], [], [], ["0 <= y <= 1"], ["abs(y) <= 2"]])
        precision = rng.choice([None] * 4 + ["f16", "bf16"])
        kept = [name for name in contents(graph).nodes if precision and rng.random() < 0.3]
        keys = {"assume": assume, "require": require, "precision": precision, "keep_f32": kept}
        return graph, keys | {"dims": dims if "n" in x.shape else {}}, dims


def _step(rng, graph, values, mask):
    a, b = values[-1], rng.choice(values)
    axis = rng.choice([-1, -1, 1, 0])

    def constant(*shape):
        numbers = np.random.default_rng(rng.getrandbits(32)).normal(0, rng.choice([0.1, 3, 100]), shape)
        return graph.constant(f"c{rng.getrandbits(32)}", numbers.astype(DType.parse(a.dtype).numpy))

    def called(names, *operands, **attributes):
        return getattr(ops, rng.choice(names))(*operands, **attributes)

    steps = [
        lambda: called(POINTWISE, a),
        lambda: called(["sigmoid", "tanh", "gelu", "softmax", "layer_norm"], a),
        lambda: called(BINARY, a, rng.choice([b, constant(3), constant(3, 3)])),
        lambda: called(ALONG_AXIS, a, axis=axis),
        lambda: called(REDUCTIONS, a, axes=rng.choice([[axis], [1, 2]]), keepdims=rng.random() < 0.7),
        lambda: called(WHOLE, a),
        lambda: called(BINARY[:4], called(BINARY[:4], *rng.sample([a, constant(3)], 2)), constant()),
        lambda: ops.masked_mean_pool(a, mask),
        lambda: ops.layer_norm(a, constant(3), constant(3)) @ constant(3, 3),
        lambda: ops.softmax(a @ ops.transpose(b, perm=[0, 2, 1])) @ b,
        lambda: ops.where(rng.choice([ops.greater(b, 0), ops.is_nan(a)]), *rng.sample([a, b], 2)),
        lambda: ops.cast(a, to=rng.choice(["f32", "i64", "u8", "f16"])),
        lambda: ops.rescale(a, rng.choice([1, 7, 1_000_000])),
        lambda: ops.gather_elements(b, ops.arg_max(a, axis=axis), axis=axis),
        lambda: ops.dequantize(*ops.quantize_by_range(a)),
        lambda: ops.conv(ops.transpose(a, perm=[0, 2, 1]), constant(3, 3, 2), constant(3), pads=[1, 0]),
    ]
    return rng.choice(steps[:5] * 2 + steps)()
