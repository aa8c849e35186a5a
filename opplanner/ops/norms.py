"""Pooling and normalisation by a p-norm. Sums of powers are f64, where those of an f32 keep their range."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import Array, Tensor, accumulator, where, windowed
from opplanner.ops.convolution import patches_of
from opplanner.ops.convolution.windows import AutoPad, Lengths, Pads, channels_last, sweeps_over, windows
from opplanner.ops.powers import whole_power
from opplanner.ops.slicing import surrounded

_Order = Annotated[int, Field(ge=1, le=64)]
_IMAGE = reals(2, 4, 5, 6)


def _norm(x: Tensor, p: int, axes: Iterable[int]) -> Tensor:
    total = whole_power(abs(accumulator(x)), p).sum(axes)
    if p == 1:
        return total
    positive = where(total == 0, 1, total)  # which also gives a zero norm the gradient 0
    return where(total == 0, 0, positive.sqrt() if p == 2 else (positive.log() / p).exp())


def _space_of(x: Tensor) -> range:
    return range(2, channels_last(x).rank)


def _unit(x: Array, axis: int, p: int) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.asarray(x / np.where(norm == 0, 1, norm))


@operator(
    oracle=_unit, samples=cases(good(reals(3, 37)), good(_IMAGE, axis=1, p=1), bad("type-mismatch", [1]))
)
def lp_normalize(x: Tensor, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    """No element exceeds the norm. The clip only shows the prover that the cast cannot overflow."""
    norm = _norm(x, p, [axis])
    return (accumulator(x) / where(norm == 0, 1, norm)).maximum(-2).minimum(2).cast(x.dtype)


def _window_norms(
    x: Array, kernel: Any, strides: Any, pads: Any, dilations: Any, auto_pad: str, ceil_mode: bool, p: int
) -> Array:
    values = patches_of(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    return np.asarray(np.nansum(abs(values) ** p, tuple(range(3, values.ndim, 2))) ** (1 / p))


@operator(
    oracle=_window_norms,
    samples=cases(
        good(_IMAGE, kernel=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
        good(reals(1, 2, 9), kernel=[2], strides=[2], ceil_mode=True, p=3),
        bad("shape-mismatch", _IMAGE, kernel=[2]),
    ),
)
def lp_pool(
    x: Tensor,
    kernel: Lengths,
    strides: Lengths | None = None,
    pads: Pads | None = None,
    dilations: Lengths | None = None,
    auto_pad: AutoPad = "none",
    ceil_mode: bool = False,
    p: _Order = 2,
) -> Tensor:
    x = channels_last(x)
    patches = windows(x, sweeps_over(x, kernel, strides, dilations, pads, auto_pad, ceil_mode), 0)
    widths = range(x.rank - 1, patches.rank - 1)
    return _norm(patches, p, widths).cast(x.dtype).squeeze(widths).move_axis(-1, 1)


@operator(
    oracle=lambda x, p: (abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p),
    samples=cases(good(_IMAGE), good(reals(1, 2, 37), p=1), bad("shape-mismatch", reals(3))),
)
def global_lp_pool(x: Tensor, p: _Order = 2) -> Tensor:
    return _norm(x, p, _space_of(x)).cast(x.dtype)


@operator(
    oracle=lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    samples=cases(good(_IMAGE), bad("empty-reduction", reals(1, 2, 0))),
)
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_space_of(x))


def _locally_normalized(x: Array, width: int, alpha: float, beta: float, bias: float) -> Array:
    near = [x[:, max(c - (width - 1) // 2, 0) : c + width // 2 + 1] for c in range(x.shape[1])]
    return np.asarray(x / (bias + alpha / width * np.stack([(part**2).sum(1) for part in near], 1)) ** beta)


@operator(
    oracle=_locally_normalized,
    samples=cases(
        good(_IMAGE, width=3),
        good(reals(2, 7), width=4, alpha=0.5, beta=1.5, bias=2.0),
        bad("invalid-domain", [[0.0]], width=1, bias=0.0),
    ),
)
def local_response_norm(
    x: Tensor,
    width: PositiveInt,
    alpha: FiniteFloat = 1e-4,
    beta: FiniteFloat = 0.75,
    bias: FiniteFloat = 1.0,
) -> Tensor:
    wide, zero = accumulator(x), x.constant(0)
    padded = surrounded(x, x.axis(1), [((width - 1) // 2, zero), (width // 2, zero)])
    near = accumulator(windowed(padded, 1, x.shape[1], width))
    gain, exponent, floor = (accumulator(x.constant(number)) for number in (alpha, -beta, bias))
    base = (near * near).sum(-1).squeeze(-1) * gain / width + floor
    return (wide * (base.log() * exponent).exp()).cast(x.dtype)
