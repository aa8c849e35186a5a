"""What the primitives that only move data do to NumPy arrays: values, symbolic sizes or taint alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from opplanner.ir.dtypes import Array
from opplanner.ir.primitives import Prim, PrimKind, Var, of_kind
from opplanner.shapes import evaluate, evaluate_shape

MOVES = of_kind(PrimKind.VIEW, PrimKind.CONCAT, PrimKind.GATHER)


def move(var: Var, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """Apply one of `MOVES`. A gather's indices must be in range."""
    x, shape = operands[0], evaluate_shape(var.shape, sizes)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    before = (slice(None),) * var.axis
    match var.prim:
        case Prim.RESHAPE:
            return x.reshape(shape)
        case Prim.TRANSPOSE:
            return x.transpose(var.perm)
        case Prim.BROADCAST:
            return np.broadcast_to(x, shape)
        case Prim.SLICE:
            stepped = x[(*before, slice(evaluate(var.start, sizes), None, var.step))]
            return stepped[(*before, slice(shape[var.axis]))]
        case Prim.WINDOW:
            span = (shape[-1] - 1) * var.dilation + 1
            windows = np.lib.stride_tricks.sliding_window_view(x, span, var.axis)[..., :: var.dilation]
            return windows[(*before, slice(0, shape[var.axis] * var.step, var.step))]
        case Prim.CONCAT:
            return np.concatenate(operands, var.axis)
        case _:
            return np.asarray(x[tuple(np.asarray(index, np.int64) for index in operands[1:])], x.dtype)
