"""What the primitives that only move data do to NumPy arrays: values, symbolic sizes or taint alike."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opplanner.ir.dtypes import Array
from opplanner.ir.primitives import Prim, PrimKind, Var, of_kind
from opplanner.shapes import evaluate, evaluate_shape

MOVES = of_kind(PrimKind.VIEW, PrimKind.CONCAT, PrimKind.GATHER)


def move(var: Var, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """Apply one of `MOVES`. A gather's indices must be in range."""
    if 0 in (shape := evaluate_shape(var.shape, sizes)):
        return np.empty(shape, operands[0].dtype)
    return RULES[var.prim](var, operands, shape, evaluate(var.start, sizes))


def _slice(var: Var, operands: Sequence[Array], shape: tuple[int, ...], start: int) -> Array:
    before = (slice(None),) * var.axis
    return operands[0][(*before, slice(start, None, var.step))][(*before, slice(shape[var.axis]))]


def _window(var: Var, operands: Sequence[Array], shape: tuple[int, ...], start: int) -> Array:
    span = (shape[-1] - 1) * var.dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(operands[0], span, var.axis)[..., :: var.dilation]
    return windows[(slice(None),) * var.axis + (slice(0, shape[var.axis] * var.step, var.step),)]


RULES: dict[Prim, Callable[[Var, Sequence[Array], tuple[int, ...], int], Array]] = {
    Prim.RESHAPE: lambda var, xs, shape, _: xs[0].reshape(shape),
    Prim.TRANSPOSE: lambda var, xs, *_: xs[0].transpose(var.perm),
    Prim.BROADCAST: lambda var, xs, shape, _: np.broadcast_to(xs[0], shape),
    Prim.SLICE: _slice,
    Prim.WINDOW: _window,
    Prim.CONCAT: lambda var, xs, *_: np.concatenate(xs, var.axis),
    Prim.GATHER: lambda var, xs, *_: np.asarray(
        xs[0][tuple(np.asarray(index, np.int64) for index in xs[1:])], xs[0].dtype
    ),
}
