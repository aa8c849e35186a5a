"""Matrix products and running sums."""

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import Array, DType, Tensor, as_ints, flipped, known_value, sliced
from opplanner.ops.elementwise import product_scale
from opplanner.ops.slicing import surrounded
from opplanner.shapes import show_shape
from opplanner.support.errors import Error


@operator(
    oracle=np.matmul,
    samples=cases(
        good(reals(7, 37), reals(37, 19)),
        good(reals(2, 1, 3, 5), reals(4, 5, 2)),
        good(reals(5), reals(2, 5, 3)),
        good(reals(3, 5), reals(5)),
        good(integers(3, 5), integers(5, 2), scales=[100, 8]),
        good(integers(2, 3, 5, lo=0, dtype=np.uint32), integers(5, 2, lo=0, dtype=np.uint32)),
        good(reals(5, dtype=np.float64), reals(2, 5, 3, dtype=np.float64)),
        bad("shape-mismatch", reals(2, 3), reals(2, 3)),
        bad("integer-overflow", [2**62, 2**62], [1, 1]),
    ),
    scaled="own",
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b).with_scale(product_scale(a, b))


def _general_product(
    a: Array, b: Array, c: Array | None, alpha: float, beta: float, transpose_a: bool, transpose_b: bool
) -> Array:
    product = np.dot(np.swapaxes(a, -1, -2) if transpose_a else a, b.T if transpose_b else b)
    return np.asarray(alpha * product + (0 if c is None else beta * c))


@operator(
    oracle=_general_product,
    samples=cases(
        good(reals(3, 37), reals(37, 5)),
        good(reals(9, 3), reals(5, 9), reals(5), alpha=0.5, beta=-2.0, transpose_a=True, transpose_b=True),
        good(integers(2, 3, 4), integers(4, 2), integers(3, 1)),
        bad("shape-mismatch", reals(1, 3), reals(3, 2), reals(4, 2)),
        bad("shape-mismatch", reals(1, 3), reals(3)),
    ),
)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    if b.rank != 2:
        raise Error("shape-mismatch", f"b has shape {show_shape(b.shape)}.", "Give a matrix, or use matmul.")
    left = a.move_axis(-1, -2) if transpose_a and a.rank > 1 else a
    y = _times(left @ (b.transpose([1, 0]) if transpose_b else b), alpha)
    return y if c is None or beta == 0 else y + _times(c, beta).broadcast(y.shape)


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if not x.dtype.is_float or (known := known_value(x.constant(factor))) is None or known.item() == factor:
        return x * factor
    return x * x.constant(factor, DType.F64).cast(x.dtype)  # the error bound must see this rounding


def _running_sums(x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
    size = x.shape[axis.item()]
    taken = np.tri(size, k=-exclusive, dtype=int)
    return np.apply_along_axis(lambda row: (taken.T if reverse else taken) @ row, axis.item(), x)


@operator(
    oracle=_running_sums,
    samples=cases(
        good(reals(3, 37), -1),
        good(reals(5, 3), 0, exclusive=True, reverse=True),
        good(integers(9), 0, scales=[10], exclusive=True),
        bad("axis-out-of-range", reals(3), 1),
        bad("integer-overflow", [2**62, 2**62], 0),
    ),
    scaled=("x",),
)
def cumsum(x: Tensor, axis: Tensor, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along = x.axis(as_ints(axis.reshape(()), "the axis")[0])
    size = x.shape[along]
    if reverse:
        x = flipped(x, along)
    if exclusive:
        x = sliced(surrounded(x, along, [(1, x.constant(0)), (0, x.constant(0))]), along, 0, size)
    sums = x.cumsum(along)
    return flipped(sums, along) if reverse else sums
