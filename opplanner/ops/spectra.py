"""Fourier transforms, as matrix products. A last axis of 1 holds reals, and one of 2 complex numbers."""

import math
from typing import Any

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import (
    Array,
    DType,
    NeedsValue,
    Prim,
    Tensor,
    as_ints,
    as_sizes,
    bounds_of,
    builder_of,
    gathered,
    pointwise,
    sliced,
    where,
    windowed,
)
from opplanner.ops.scatter import with_shape
from opplanner.ops.slicing import surrounded
from opplanner.shapes import Compare, Size, show_shape
from opplanner.support.errors import Error

_LONGEST_DIRECT = 512  # a longer transform is split into two shorter ones, where its length has factors


def _rotations(like: Tensor, turns: Tensor, length: Size, parts: Size) -> Tensor:
    """Two new last axes, [parts, 2]: the matrix that turns a number by `turns` / `length` of a circle.

    Each cosine is the sine of at most a right angle, so that 0 and ±1 are exact.
    """
    steps = like.iota((4 * length,))
    right_angles = -steps.minimum(-steps + 4 * length) + length
    cosines = pointwise(Prim.SIN, (right_angles.cast(DType.F64) / length * (math.pi / 2)).cast(DType.F32))
    quarters = like.iota((parts, 2), 0) - like.iota((parts, 2), 1)
    return gathered(cosines, (turns.unsqueeze([-2, -1]) * 4 + quarters * length) % (4 * length))


def _transformed(x: Tensor, length: Size, kept: Size, sign: int) -> Tensor:
    """[..., elements, parts] to [..., kept, 2]. Elements up to `length` that are missing count as 0."""
    *outer, count, parts = x.shape
    factor = 1
    if isinstance(length, int) and length > _LONGEST_DIRECT:
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if factor == 1:
        turns = x.iota((count, kept), 0) * x.iota((count, kept), 1) * sign
        matrix = _rotations(x, turns, length, parts).move_axis(2, 1).reshape([count * parts, kept * 2])
        return (x.reshape([*outer, count * parts]) @ matrix).reshape([*outer, kept, 2])
    rest, zero = length // factor, x.constant(0)
    grid = surrounded(x, len(outer), [(0, zero), (length - count, zero)]).reshape(
        [*outer, factor, rest, parts]
    )
    columns = _transformed(grid.move_axis(-3, -2), factor, factor, sign)
    twists = _rotations(x, x.iota((rest, factor), 0) * x.iota((rest, factor), 1) * sign, length, 2)
    twisted = columns[..., :1] * twists[..., 0, :] + columns[..., 1:] * twists[..., 1, :]
    rows = _transformed(twisted.move_axis(-3, -2), rest, rest, sign)
    return sliced(rows.move_axis(-3, -2).reshape([*outer, length, 2]), -2, 0, kept)


def _require_signal(x: Tensor, length: Size, is_real: bool) -> None:
    """The last axis must be known before the run, since it says what the numbers are."""
    if not isinstance(x.shape[-1], int):
        raise NeedsValue("whether the signal is complex")
    if x.shape[-1] not in ((1,) if is_real else (1, 2)):
        message = f"The last axis of {show_shape(x.shape)} must have size 1{' or 2' * (not is_real)}."
        raise Error("shape-mismatch", message, "Only a real signal has a one-sided transform.")
    message = "The length of a transform must be at least 1"
    builder_of(x).require(Compare(1, "<=", length), "shape-mismatch", message, "Use a longer signal.")


def _spectrum(x: Array, length: Array | None, axis: Any, inverse: bool, onesided: bool) -> Array:
    numbers = x @ np.array([1, 1j])[: x.shape[-1]]
    along, count = (-2 if axis is None else int(axis)) % x.ndim, None if length is None else int(length)
    if inverse and onesided:
        return np.fft.irfft(numbers, count, along)[..., None]
    y = (
        np.fft.rfft(numbers.real, count, along)
        if onesided
        else (np.fft.ifft if inverse else np.fft.fft)(numbers, count, along)
    )
    return np.stack([y.real, y.imag], -1)


@operator(
    oracle=_spectrum,
    samples=cases(
        good(reals(2, 12, 1), onesided=True),
        good(reals(7, 3, 2), 9, 0, inverse=True),
        good(reals(2, 6, 2), 9, inverse=True, onesided=True),
        good(reals(1, 515, 2), 520),
        bad("shape-mismatch", reals(2, 4, 3)),
        bad("axis-out-of-range", reals(2, 4, 1), None, -1),
    ),
    scaled=("x",),
)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    along = x.axis(-2 if axis is None else as_ints(axis.reshape(()), "the axis")[0])
    if along == x.rank - 1:
        raise Error("axis-out-of-range", "The last axis holds the parts of a number.", "Transform another.")
    to_real, count = inverse and onesided, x.shape[along]
    size = 2 * (count - 1) if to_real else count
    if length is not None:
        (size,) = as_sizes(length.reshape(()), "the length")
    _require_signal(x, size, onesided and not inverse)
    half = size // 2 + 1
    rows = sliced(x.move_axis(along, -2), -2, 0, bounds_of(x).minimum(count, half if to_real else size))
    if to_real:  # each term but those at 0 and at the middle also stands for its conjugate
        twice = x.iota((rows.shape[-2], 1)) * 2
        rows = rows * where((twice == 0) | (twice == size), x.constant(1), 2)
    y = _transformed(rows, size, half if onesided and not inverse else size, 1 if inverse else -1)
    y = y[..., :1] if to_real else y
    return (y / size if inverse else y).move_axis(-2, along)


def _short_spectra(signal: Array, step: Array, window: Array | None, length: Any, onesided: bool) -> Array:
    width = len(window) if window is not None else signal.shape[1] if length is None else int(length)
    frames = np.stack(
        [signal[:, at : at + width] for at in range(0, signal.shape[1] - width + 1, int(step))], 1
    )
    return _spectrum(frames if window is None else frames * window[:, None], None, None, False, onesided)


@operator(
    oracle=_short_spectra,
    samples=cases(
        good(reals(2, 37, 1), 4, reals(10)),
        good(reals(1, 20, 2), 3, None, 8, onesided=False),
        bad("shape-mismatch", reals(1, 7, 1), 4, None, 8),
    ),
    scaled=("signal",),
)
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    onesided: bool = True,
) -> Tensor:
    if signal.rank == 2:  # as torch exports a real signal
        signal = signal.unsqueeze(-1)
    message = f"Frames must fit a signal of shape {show_shape(signal.shape)}"
    fix = "Give [batch, samples, 1 or 2], a step from 1, and a window of a frame's length that fits in it."
    builder_of(signal).require_equal(signal.rank, 3, message, fix)
    (hop,), width = (
        as_ints(step.reshape(()), "the step"),
        signal.shape[1] if window is None else window.count(),
    )
    if length is not None:
        (width,) = as_sizes(length.reshape(()), "the length of a frame")
    if not isinstance(width, int):
        raise NeedsValue("the length of a frame")
    _require_signal(signal, width, onesided)
    for least, most in ((1, hop), (width, signal.shape[1])):
        builder_of(signal).require(Compare(least, "<=", most), "shape-mismatch", message, fix)
    frames = windowed(signal, 1, (signal.shape[1] - width) // hop + 1, width, hop).move_axis(-1, -2)
    if window is not None:
        frames = frames * with_shape(window, (width,), message, fix).unsqueeze(-1)
    return _transformed(frames, width, width // 2 + 1 if onesided else width, -1)
