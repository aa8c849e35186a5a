"""The rule for MATMUL. It intersects estimates from boxes, from the real weights and from balls."""

import math
import operator
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from opplanner.analysis.leeway import Leeway
from opplanner.analysis.ranges.facts.balls import Ball, magnitude_of, row_sum_bound
from opplanner.analysis.ranges.facts.channels import MAX_CHANNELS, box_of, by_channel
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN
from opplanner.analysis.ranges.facts.rounding import INF, Ends, rounded, tiny
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, meet, only, point, span
from opplanner.analysis.ranges.rules.constants import Weights, digest
from opplanner.analysis.ranges.rules.transfer import Result, Transfer, overflows
from opplanner.ir import Array, DType, Hazard, Prim, Var
from opplanner.ir.freedoms import Freedom
from opplanner.numerics.intervals import corners, widened
from opplanner.numerics.rounding import SLACK

_TILE = 192  # stays in cache, and is too small for NumPy to start threads for
_MAX_PRODUCTS = 1 << 18


class _Estimate(NamedTuple):
    lo: Ends
    hi: Ends
    size: Ends  # bounds the sum of the terms' magnitudes, and so every partial sum


def chain_error(length: int, leeway: Leeway) -> float:
    """A chain of fma from 0 is off by at most this share of Σ|terms|, underflow aside."""
    if leeway.varies:
        return leeway.sum_error(DType.F32, length)
    # No step errs by more than its own term, as the sum so far is a candidate for the rounded result.
    share = length * 2.0**-24 * (1 + 2.0**-20)
    return share / (1 - share) if share < 0.5 else 1.0


def apply(transfer: Transfer, a: ValueSet, b: ValueSet) -> Result:
    dtype, flags = transfer.dtype, a.flags | b.flags
    least, most = transfer.lengths(transfer.var.operands[0].shape[-1])
    if not least:
        transfer.include(point(0.0 if dtype.is_float else 0))
    result, overflow = NOTHING, 0
    if most and a.has_finite and b.has_finite:
        if dtype.is_float:
            result, overflow = _of_floats(transfer, a, b, max(least, 1), most)
        else:
            result = _of_integers(transfer, a, b, max(least, 1), most)
    if overflow:
        transfer.hazard(Hazard.FLOAT_OVERFLOW, only(overflow))
    if flags & INFINITE:
        natural = a.low >= 0 <= b.low
        transfer.include(only(flags & INFINITE if natural else INFINITE))
        if not natural or (a.flags & INFINITE and b.zero) or (b.flags & INFINITE and a.zero):
            transfer.hazard(Hazard.INVALID_OPERATION, only(NAN))
    if flags & NAN:
        transfer.include(only(NAN))
    return transfer.finish(result, flags)


def _of_integers(transfer: Transfer, a: ValueSet, b: ValueSet, least: int, most: int) -> ValueSet:
    sums = [x * y * n for x in (a.lo, a.hi) for y in (b.lo, b.hi) for n in (least, most)]
    lo, hi = min(sums), max(sums)
    for estimate in _from_weights(transfer.var, a, b, (most + 8) * 2.0**-50, transfer.leeway):
        lo, hi = max(lo, math.ceil(np.min(estimate.lo))), min(hi, math.floor(np.max(estimate.hi)))
    return span(lo, hi, whole=True)


def _of_floats(transfer: Transfer, a: ValueSet, b: ValueSet, least: int, most: int) -> tuple[ValueSet, int]:
    var, dtype, error = transfer.var, transfer.dtype, chain_error(most, transfer.leeway)
    if error > 1:
        size = a.largest * b.largest * most * (1 + error)
        estimates = [_Estimate(-size, size, size)]
    else:
        estimates = [*_from_weights(var, a, b, error, transfer.leeway)]
        estimates = estimates or [_from_boxes(a, b, least, most, error)]
    estimates = [_Estimate(*(_ranked(part, len(var.shape)) for part in one)) for one in estimates]
    estimates += _from_balls(var, a, b, most, error) if error <= 1 else ()
    lo, hi, size = -INF, INF, INF
    for estimate in map(_few, estimates):
        if math.prod(np.broadcast_shapes(np.shape(lo), np.shape(estimate.lo))) > MAX_CHANNELS:
            estimate = _Estimate(np.min(estimate.lo), np.max(estimate.hi), estimate.size)
        lo, hi = np.maximum(lo, estimate.lo), np.minimum(hi, estimate.hi)
        size = min(size, float(np.max(estimate.size)))
    underflow = tiny(dtype)
    if Freedom.FLUSH in transfer.leeway.freedoms:  # a product, a partial sum, or a weight
        underflow = transfer.leeway.underflow(dtype) * (2 + a.largest + b.largest)
    lo, hi = widened(lo, hi, (SLACK - 1), 0.0 if a.whole and b.whole else most * underflow)
    products = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    # Terms of one sign: the chain never turns back, so it gets at least as far as one of them.
    limit = span(min(products) if min(products) >= 0 else -INF, max(products) if max(products) <= 0 else INF)
    top = rounded(size * SLACK, dtype)
    overflow = overflows(max(-top, limit.lo), min(top, limit.hi))
    lo, hi = (
        np.clip(rounded(np.clip(end, limit.lo, limit.hi), dtype), dtype.lowest, dtype.highest)
        for end in (lo, hi)
    )
    return meet(by_channel(lo, hi), span(-INF, INF, whole=a.whole and b.whole)), overflow


def _few(estimate: _Estimate) -> _Estimate:
    lo, hi = np.broadcast_arrays(estimate.lo, estimate.hi)
    for axis in range(lo.ndim):
        if lo.size > MAX_CHANNELS:
            lo, hi = lo.min(axis, keepdims=True), hi.max(axis, keepdims=True)
    return _Estimate(lo, hi, estimate.size)


def _ranked(ends: Ends, rank: int) -> Array:
    return np.reshape(ends, (1,) * (rank - np.ndim(ends)) + np.shape(ends))


def _from_boxes(a: ValueSet, b: ValueSet, least: int, most: int, error: float) -> _Estimate:
    if np.size(box_of(a)[0]) * np.size(box_of(b)[0]) > _MAX_PRODUCTS:
        shapes = (*_ranked(box_of(a)[0], 2).shape, 1), np.expand_dims(_ranked(box_of(b)[0], 2), -3).shape
        if math.prod(np.broadcast_shapes(*shapes)) > _MAX_PRODUCTS:
            a = a.plain()
    left, right = (
        [_ranked(x, 2)[..., None] for x in box_of(a)],
        [_ranked(x, 2)[..., None, :, :] for x in box_of(b)],
    )
    lo, hi = widened(*corners(operator.mul, left, right), error)
    size = magnitude_of(lo, hi)
    if lo.shape[-2] > 1:
        return _Estimate(lo.sum(-2), hi.sum(-2), size.sum(-2))
    lo, hi = lo[..., 0, :], hi[..., 0, :]
    return _Estimate(np.minimum(lo * least, lo * most), np.maximum(hi * least, hi * most), size * most)


def _sides(a: ValueSet, b: ValueSet) -> Iterator[tuple[ValueSet, ValueSet, bool]]:
    """Each operand with the other, and whether it is the right one."""
    yield a, b, False
    yield b, a, True


def _as_left(ends: Ends, rank: int, is_right: bool) -> Array:
    """Turns the right operand into a left one, as (AB)ᵀ = BᵀAᵀ, and the result back."""
    return _ranked(ends, rank).swapaxes(-1, -2) if is_right else _ranked(ends, rank)


def _ball_along(x: ValueSet, axis: int) -> Ball | None:
    return ball if (ball := Ball.of(x)) and axis in ball.axes else None


def _from_weights(var: Var, a: ValueSet, b: ValueSet, error: float, leeway: Leeway) -> Iterator[_Estimate]:
    rank = len(var.shape)
    for x, other, is_right in _sides(a, b):
        source = var.operands[not is_right]
        source = source.operands[0] if source.prim is Prim.BROADCAST else source
        length, weights = var.operands[0].shape[-1], Weights.of(source)
        if (
            other.flags
            or weights is None
            or source in leeway.unsure
            or source.shape[-1 if is_right else -2] != length
        ):
            continue
        ball = _ball_along(x, len(var.operands[is_right].shape) - 1 - is_right)
        rows = _rows(x, ball, rank, is_right, error)
        if rows.size * math.prod(source.shape[:-2]) > _MAX_PRODUCTS * 4:  # type: ignore[operator]
            rows = _rows(x.plain(), None, rank, is_right, error)

        def estimates(array: Array, rows: Array = rows, is_right: bool = is_right) -> list[_Estimate]:
            found = _against(rows, _as_left(array, 2, is_right), error)
            return [_few(_Estimate(*(_as_left(part, rank, is_right) for part in one))) for one in found]

        yield from weights.derive((digest(rows), is_right, error), estimates)
        return


def _rows(x: ValueSet, ball: Ball | None, rank: int, is_right: bool, error: float) -> Array:
    """lo, hi and magnitude of the box, then of the ball's offset, then its squared scale: one row each."""
    parts = []
    for ends in [box_of(x), *([(ball.lo, ball.hi)] if ball else [])]:
        lo, hi = widened(_as_left(ends[0], rank, is_right), _as_left(ends[1], rank, is_right), error)
        lo, hi = lo.min(-2, keepdims=True), hi.max(-2, keepdims=True)
        parts += [lo, hi, magnitude_of(lo, hi)]
    if ball:
        parts.append(np.maximum(_as_left(ball.scale, rank, is_right).max(-2, keepdims=True), 1e-60) ** 2)
    return np.concatenate(np.broadcast_arrays(*parts), -2)


def _against(rows: Array, weights: Array, error: float) -> list[_Estimate]:
    length, width = weights.shape[-2:]
    rows = np.broadcast_to(rows, (*rows.shape[:-1], length))
    batch = np.broadcast_shapes(rows.shape[:-2], weights.shape[:-2])
    ups, downs = np.zeros((2, *batch, rows.shape[-2], width))
    squares = np.zeros((*batch, 1, width))
    has_ball = rows.shape[-2] > 3
    for k, n in product(range(0, length, _TILE), range(0, width, _TILE)):
        tile, part = weights[..., k : k + _TILE, n : n + _TILE].astype(np.float64), rows[..., k : k + _TILE]
        positive = np.maximum(tile, 0)
        ups[..., n : n + _TILE] += part @ positive
        downs[..., n : n + _TILE] += part @ np.subtract(tile, positive, out=positive)
        if has_ball:
            squares[..., n : n + _TILE] += part[..., -1:, :] @ np.square(tile, out=tile)

    def box(first: int, radius: Ends) -> _Estimate:
        lo, hi, size = (np.s_[..., row : row + 1, :] for row in range(first, first + 3))
        return _Estimate(
            ups[lo] + downs[hi] - radius, ups[hi] + downs[lo] + radius, ups[size] - downs[size] + radius
        )

    return [box(0, 0.0), *([box(3, np.sqrt(squares) * (1 + error))] if has_ball else [])]


def _from_balls(var: Var, a: ValueSet, b: ValueSet, most: int, error: float) -> Iterator[_Estimate]:
    rank, radii = len(var.shape), []
    for x, other, is_right in _sides(a, b):
        axis = len(var.operands[is_right].shape) - 1 - is_right
        if not (ball := _ball_along(x, axis)):
            continue
        offset = float(np.max(magnitude_of(ball.lo, ball.hi)))
        radii.append(float(np.max(ball.scale)) + math.sqrt(most) * offset)
        # The result is in `total` times the hull of `other` and 0, if the weights add up to no more.
        total = row_sum_bound(x, axis, most) * (1 + error)
        lo, hi = (_as_left(end, rank, is_right) for end in box_of(other))
        lo, hi = np.minimum(lo.min(-2, keepdims=True), 0), np.maximum(hi.max(-2, keepdims=True), 0)
        size = magnitude_of(lo, hi)
        parts = (lo, hi, size) if x.lo >= 0 else (-size, size, size)
        yield _Estimate(*(_as_left(part * total, rank, is_right) for part in parts))
    if len(radii) == 2:
        size = radii[0] * radii[1] * (1 + error)
        yield _Estimate(-size, size, size)
