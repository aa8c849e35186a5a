"""The scatter primitives on NumPy arrays."""

import numpy as np

from opplanner.ir import Array, DType, Prim


def scatter(prim: Prim, x: Array, positions: Array, axis: int, size: int) -> Array:
    """One of `SCATTERS`. Sums and products also take Python integers, which do not wrap."""
    if prim is not Prim.SCATTER_MAX:
        combine = np.add if prim is Prim.SCATTER_SUM else np.multiply
        return combined_at(combine, combine.identity, x, positions, axis, size)
    if not (dtype := DType.of(x)).is_float:
        return combined_at(np.maximum, dtype.lowest, x, positions, axis, size)
    top = combined_at(np.maximum, -np.inf, x, positions, axis, size)
    # NumPy leaves the greater of two zeros to the CPU.
    has_plus = combined_at(np.logical_or, False, ~np.signbit(x), positions, axis, size)
    return np.where(top == 0, np.where(has_plus, 0.0, -0.0).astype(x.dtype), top)


def combined_at(combine: np.ufunc, start: float, x: Array, positions: Array, axis: int, size: int) -> Array:
    """A chain from `start` at each position, in the order of the elements along `axis`."""
    result = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), start, x.dtype)
    inside = (positions >= 0) & (positions < size)
    places = list(np.nonzero(inside))
    places[axis] = positions[inside]
    combine.at(
        result.reshape(-1), np.ravel_multi_index(places, result.shape) if result.size else [], x[inside]
    )
    return result
