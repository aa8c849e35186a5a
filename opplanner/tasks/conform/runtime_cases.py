"""What is tried on another runtime: floats of every size, hard sums, and forms that optimisers fuse."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opplanner import ops
from opplanner.graph.builder import GraphBuilder, contents
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.operator import registry
from opplanner.ir import Array, DType, Prim
from opplanner.ir.primitives import ELEMENTARY

WIDTH = 64
_ROWS = 64
_STRIDE = 4001  # between the bit patterns of a sweep, which then has a million of them


class Form(NamedTuple):
    """A formula of x, which has the shape [1, rows, `WIDTH`], and of a function that makes constants."""

    formula: Callable[[Any, Callable[..., Any]], Any]
    largest: float = 100.0  # of |x|
    dtype: DType = DType.F32

    def graph(self, rng: np.random.Generator) -> NodeGraph:
        builder = GraphBuilder("form")

        def weights(*shape: int) -> Any:
            numbers = rng.standard_normal(shape).astype(self.dtype.numpy)
            return builder.constant(f"w{len(builder.constants)}", numbers)

        builder.output("y", self.formula(builder.input("x", self.dtype, [1, _ROWS, WIDTH]), weights))
        return contents(builder)

    def inputs(self, rng: np.random.Generator) -> Iterator[Array]:
        shape, top = (1, _ROWS, WIDTH), self.largest
        levels = np.broadcast_to(np.linspace(-top, top, _ROWS)[:, None], shape)
        first = np.arange(WIDTH) == 0
        for x in (
            rng.uniform(-top, top, shape),
            rng.choice([-top, top], shape),
            rng.uniform(0, 1, shape) * top,
            rng.uniform(-1, 1, shape) * top * 2.0 ** rng.integers(-40, 1, shape),
            levels,
            levels * (1 - rng.uniform(0, 1e-4, shape)),
            np.where(first, levels, levels * 2.0**-24.1),  # each later term is lost in f32
            np.where(first, levels, 0),
            *(rng.uniform(-1, 1, shape) * min(size, top) for size in (1, 1e-19, 1e-38)),
        ):
            yield x.astype(self.dtype.numpy)


def _mean(x: Any) -> Any:
    return ops.reduce_mean(x, axes=[-1])


def _layer_norm(x: Any, w: Callable[..., Any]) -> Any:
    distance = x - _mean(x)
    return distance / ops.sqrt(_mean(ops.power(distance, 2.0)) + 1e-5) * w(WIDTH) + w(WIDTH)


def _softmax(x: Any, w: Callable[..., Any]) -> Any:
    weight = ops.exp(x - ops.reduce_max(x, axes=[-1]))
    return weight / ops.reduce_sum(weight, axes=[-1])


def _attention(x: Any, w: Callable[..., Any]) -> Any:
    query, key, value = (x @ w(WIDTH, WIDTH) + w(WIDTH) for _ in range(3))
    return ops.softmax(query @ ops.transpose(key, perm=[0, 2, 1]) / 8.0) @ value


def _convolution(x: Any, w: Callable[..., Any]) -> Any:
    features = ops.conv(x, w(8, _ROWS, 3), w(8))
    return ops.relu(ops.batch_norm(features, w(8), w(8), w(8), ops.abs(w(8))))


FORMS = {
    "sum": Form(lambda x, w: ops.reduce_sum(x, axes=[-1])),
    "sum of all": Form(lambda x, w: ops.reduce_sum(x)),
    "sum near overflow": Form(lambda x, w: ops.reduce_sum(x, axes=[-1]), 5e36),
    "mean past overflow": Form(lambda x, w: _mean(x), 3e38),
    "mean down columns": Form(lambda x, w: ops.reduce_mean(x, axes=[1])),
    "running sum": Form(lambda x, w: ops.cumsum(x, axis=2)),
    "product": Form(lambda x, w: ops.reduce_prod(x, axes=[-1]), 2),
    "matrix product": Form(lambda x, w: x @ w(WIDTH, 48)),
    "scaled product with bias": Form(lambda x, w: (x * 0.3) @ w(WIDTH, 48) * 0.7 + w(48)),
    "division by a constant": Form(lambda x, w: x / 3.0),
    "multiply and add": Form(lambda x, w: x * w(WIDTH) - x),
    "run of constant terms": Form(lambda x, w: 1.0 - x + 1e-8, 1),
    "run of constant factors": Form(lambda x, w: (x + w(WIDTH)) * w(WIDTH) * 1e-3 + 5.0),
    "swish": Form(lambda x, w: x * ops.sigmoid(x)),
    "gelu": Form(lambda x, w: x * (ops.erf(x / 1.4142135) + 1.0) * 0.5, 10),
    "gelu by tanh": Form(lambda x, w: 0.5 * x * (1.0 + ops.tanh(0.7978846 * (x + 0.044715 * x * x * x))), 10),
    "softplus": Form(lambda x, w: ops.log(ops.exp(x) + 1.0), 80),
    "softmax": Form(_softmax, 1e4),
    "log of softmax": Form(lambda x, w: ops.log(ops.softmax(x)), 30),
    "layer norm": Form(_layer_norm),
    "layer norm of a sum": Form(lambda x, w: ops.layer_norm(x + ops.abs(x), w(WIDTH), w(WIDTH))),
    "rms norm": Form(lambda x, w: x / ops.sqrt(_mean(ops.power(x, 2.0)) + 1e-6) * w(WIDTH)),
    "floored norm": Form(lambda x, w: x / ops.maximum(ops.reduce_l2(x, axes=[-1]), 1e-12)),
    "attention": Form(_attention, 3),
    "convolution and batch norm": Form(_convolution),
    "f16 steps": Form(lambda x, w: ops.sqrt(x * x + 1.0) * w(WIDTH) - x, 100, DType.F16),
    "f16 layer norm": Form(_layer_norm, 100, DType.F16),
    "f16 product": Form(lambda x, w: ops.softmax(x @ w(WIDTH, 48)), 10, DType.F16),
}

# Each primitive as ONNX spells it, with the exponents at which a power is swept.
FUNCTIONS: dict[Prim, Callable[..., Any]] = {
    **{Prim(name): x for name, x in registry().items() if name in ELEMENTARY},
    Prim.EXPM1: lambda x: ops.exp(x) - 1.0,
    Prim.LOG1P: lambda x: ops.log(x + 1.0),
    Prim.POW: ops.power,
}
EXPONENTS = (-2.5, -0.5, 0.3, 7.0, 40.0)


def swept_floats(rng: np.random.Generator) -> Array:
    """Normal numbers of both signs and every size, and many more where activations bend and saturate."""
    bits = np.arange(0x00800000 + rng.integers(_STRIDE), 0x7F800000, _STRIDE, dtype=np.uint32)
    dense = [rng.uniform(-reach, reach, 100_000) for reach in (2, 20, 110)]
    return np.concatenate([bits.view(np.float32), -bits.view(np.float32), *dense, [0, 1]]).astype(np.float32)
