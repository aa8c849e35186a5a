"""Each primitive as layers. A rule that gives None leaves the value known by its range alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from opplanner.analysis.leeway import LARGEST_DIVISOR
from opplanner.analysis.linear.assembly import Assembly, Ref
from opplanner.analysis.linear.layers import EXACT, Edge, Product, Rounding
from opplanner.analysis.linear.maxima import Largest
from opplanner.analysis.linear.relaxations import Curve, Relu, Step
from opplanner.analysis.linear.roundings import Roundings
from opplanner.analysis.ranges import Ranges
from opplanner.ir import Array, DType, Prim, Var, views
from opplanner.ir.primitives import VIEWS
from opplanner.numerics.enclosures import ENCLOSURES, SLOPES
from opplanner.numerics.functions import FUNCTIONS
from opplanner.numerics.intervals import ONE, Interval

_MAX_PRODUCTS = 1 << 14  # in a matrix product of two variables, or the weights of a running sum
_MODEST = 1e4
_TO_WHOLE = {Prim.FLOOR: -0.5, Prim.CEIL: 0.5, Prim.ROUND: 0.0}  # the middle of what each one adds


@dataclass(frozen=True)
class Use:
    """One primitive, with the network that it is added to."""

    var: Var
    shape: tuple[int, ...]
    start: int  # of a slice
    out: Assembly
    ranges: Ranges
    roundings: Roundings
    may_absorb: Sequence[bool]  # by operand: nothing else reads it

    @property
    def rounding(self) -> Rounding:
        return self.roundings.of(self.var)


def _view(use: Use, x: Ref, *indices: Ref) -> Ref | None:
    if not all(index.is_constant for index in indices):
        return None
    arrays = [x.array, *(index.array.astype(np.int64) for index in indices)]
    return x.rearranged(views.RULES[use.var.prim](use.var, arrays, use.shape, use.start))


def _add(use: Use, a: Ref, b: Ref) -> Ref:
    for x, bias, absorbs in zip((a, b), (b, a), use.may_absorb, strict=True):
        layer = use.out[x.layer] if x.layer > 0 and bias.is_constant and absorbs else None
        if isinstance(layer, Product) and not layer.has_bias and np.unique(x.array).size == x.array.size:
            placed = np.zeros(layer.size)
            placed[x.array] = bias.array
            fused = Product(layer.edges[0], layer.weights, layer.accumulation, placed, use.rounding)
            return use.out.add(fused, [-1]).rearranged(x.array)
    return use.out.sum([(a, 1.0), (b, 1.0)], rounding=use.rounding)


def _same(a: Ref, b: Ref) -> bool:
    return a.layer == b.layer and np.array_equal(a.array, b.array)


def _curve(use: Use, x: Ref, prim: Prim, rounding: Rounding, *others: Interval) -> Ref:
    def enclosure(x: Interval) -> Interval:
        return ENCLOSURES[prim](x, *others) if prim is not Prim.MUL else x.squared()

    def slope(y: Interval, x: Interval) -> Interval:
        return SLOPES[prim](y, x, *others)[0] if prim is not Prim.MUL else x * 2.0

    least = FUNCTIONS[prim].domain[0] if prim in FUNCTIONS else -np.inf
    return use.out.add(Curve(use.out.operand(x), x.array.size, enclosure, slope, rounding, least), use.shape)


def _multiply(use: Use, a: Ref, b: Ref) -> Ref:
    return _curve(use, a, Prim.MUL, use.rounding) if _same(a, b) else use.out.product(a, b, use.rounding)


def _divide(use: Use, a: Ref, b: Ref) -> Ref | None:
    if not use.var.dtype.is_float:
        return (
            use.out.sum([(a, 1 / b.array)], 0.0, Rounding(0, 1)) if b.is_constant and b.array.all() else None
        )
    if use.roundings.flush and use.ranges.value(use.var.operands[1]).largest > LARGEST_DIVISOR:
        return None  # its reciprocal may be flushed
    if b.is_constant and (np.abs(b.array) > 1e-100).all():
        return use.out.sum([(a, 1 / b.array)], rounding=use.rounding)
    if use.ranges.value(use.var.operands[1]).smallest < 1e-100:
        return None
    inverse = Curve(use.out.operand(b), b.array.size, ONE.__truediv__, lambda y, _: -y.squared(), EXACT)
    return use.out.product(a, use.out.add(inverse, use.shape), use.rounding)


def _power(use: Use, x: Ref, exponent: Ref) -> Ref | None:
    if not exponent.is_constant or np.ptp(exponent.array):
        return None
    rounding = use.roundings.of(use.var, abs(power := exponent.array.flat[0]))
    return _curve(use, x, Prim.POW, rounding, Interval.point(power)) if rounding.relative < 0.25 else None


def _extreme(use: Use, a: Ref, b: Ref) -> Ref:
    """max(a, b) = b + relu(a − b), and min(a, b) = b − relu(b − a)."""
    sign = 1.0 if use.var.prim in (Prim.MAX, Prim.OR) else -1.0
    a, b = (b, a) if a.is_constant else (a, b)
    if sign > 0 and b.is_constant and not b.array.any():
        return use.out.relu(a)
    return use.out.sum([(b, 1.0), (use.out.relu(use.out.sum([(a, sign), (b, -sign)])), sign)])


def _compare(use: Use, a: Ref, b: Ref) -> Ref:
    margin = use.out.sum([(a, 1.0), (b, -1.0)])
    return use.out.add(Step(margin.layer, margin.array.size), use.shape)


def _select(use: Use, condition: Ref, a: Ref, b: Ref) -> Ref:
    out = use.out
    if condition.is_constant:
        return out.gathered([b, a], condition.array.astype(int), np.where(condition.array, a.array, b.array))
    if bent := _two_slopes(use, condition, a, b):
        return bent
    # A difference keeps what the branches have in common, but a huge one would drown the other.
    if all(use.ranges.value(x).largest <= _MODEST for x in use.var.operands):
        return out.sum([(b, 1.0), (out.product(condition, out.sum([(a, 1.0), (b, -1.0)])), 1.0)])
    otherwise = out.sum([(condition, -1.0)], 1.0)
    return out.sum([(out.product(condition, a), 1.0), (out.product(otherwise, b), 1.0)])


def _two_slopes(use: Use, condition: Ref, a: Ref, b: Ref) -> Ref | None:
    """where(k·x < 0, p·x, q·x), as a leaky ReLU is written, is q·x + (p − q)·x on one side of zero."""
    out, step = use.out, use.out[condition.layer] if condition.layer > 0 else None
    if not isinstance(step, Step):
        return None
    x, side, error = out.unscaled(Ref(step.operands[0], condition.array))
    (y, p, first), (z, q, second) = ((w, 1.0, EXACT) if _same(w, x) else out.unscaled(w) for w in (a, b))
    if error != EXACT or not (_same(x, y) and _same(x, z)) or not (np.all(side > 0) or np.all(side < 0)):
        return None
    below, above = (p, q) if np.all(side > 0) else (q, p)
    positive = out.relu(x)
    return out.sum(
        [(x, below), (positive, -below), (positive, above)], rounding=Rounding(*map(max, first, second))
    )


def _cast(use: Use, x: Ref) -> Ref | None:
    before, after = use.var.operands[0].dtype, use.var.dtype
    if after is DType.BOOL:
        return x if before is DType.BOOL else None
    if not after.is_float:
        return use.out.sum([(x, 1.0)], rounding=Rounding(0, 1)) if before.is_float else x
    is_exact = use.roundings.leeway(use.var).narrowest(after).holds(before)
    return x if is_exact else use.out.sum([(x, 1.0)], rounding=use.rounding)


def _by_weights(use: Use, rows: Ref, weights: Array, in_order: bool) -> Ref:
    """[*batch, m, k] by [k, n] or by [*batch, k, n]."""
    stacked = np.ascontiguousarray(weights.reshape(-1, *weights.shape[-2:]), float)
    layer = Product(Edge(*use.out.variable(rows)), stacked, use.roundings.chain(use.var, in_order))
    return use.out.add(layer, [*rows.array.shape[:-1], weights.shape[-1]])


def _matmul(use: Use, a: Ref, b: Ref) -> Ref | None:
    if b.is_constant:
        return _by_weights(use, a, b.array, in_order=True)
    right = np.broadcast_to(b.array, (*a.array.shape[:-2], *b.array.shape[-2:])).swapaxes(-1, -2)
    if a.is_constant:
        turned = _by_weights(use, b.rearranged(right), a.array.swapaxes(-1, -2), in_order=True)
        return turned.rearranged(turned.array.swapaxes(-1, -2))
    if a.array.size * b.array.shape[-1] > _MAX_PRODUCTS or use.roundings.flush:
        return None
    left, right = np.broadcast_arrays(a.array[..., None, :], right[..., None, :, :])
    terms = use.out.product(a.rearranged(left), b.rearranged(right))
    total = _by_weights(use, terms, np.ones((left.shape[-1], 1)), in_order=True)
    return total.rearranged(total.array[..., 0])


def _along(use: Use, x: Ref) -> Ref | None:
    rows = x.rearranged(np.moveaxis(x.array, use.var.axis, -1))
    length, is_running = rows.array.shape[-1], use.var.prim is Prim.CUMSUM
    if is_running and length**2 > 16 * _MAX_PRODUCTS:
        return None
    sums = _by_weights(use, rows, np.tri(length).T if is_running else np.ones((length, 1)), is_running)
    return sums.rearranged(np.moveaxis(sums.array, -1, use.var.axis))


def _largest(use: Use, x: Ref) -> Ref:
    out, is_least = use.out, use.var.prim is Prim.REDUCE_MIN
    if x.layer > 0 and isinstance(layer := out[x.layer], Relu):
        # The ReLU of the extreme is the same number, and one relaxation in place of many.
        return out.relu(_largest(use, Ref(layer.operands[0], x.array)))
    x = out.sum([(x, -1.0)]) if is_least else x
    rows = np.moveaxis(x.array, use.var.axis, 0)
    top = out.add(Largest(out.operand(x.rearranged(rows)), rows[0].size, len(rows)), use.shape)
    return out.sum([(top, -1.0)]) if is_least else top


def _on_bools(rule: "Rule") -> "Rule":
    return lambda use, *operands: rule(use, *operands) if use.var.dtype is DType.BOOL else None


Rule: TypeAlias = Callable[..., Ref | None]

RULES: dict[Prim, Rule] = {
    **dict.fromkeys(VIEWS & views.RULES.keys() | {Prim.GATHER}, _view),
    Prim.CONCAT: lambda use, *parts: use.out.joined(parts, use.var.axis),
    Prim.ADD: _add,
    Prim.SUB: lambda use, a, b: use.out.sum([(a, 1.0), (b, -1.0)], rounding=use.rounding),
    Prim.NEG: lambda use, x: use.out.sum([(x, -1.0)]),
    Prim.MUL: _multiply,
    **dict.fromkeys((Prim.DIV, Prim.FLOOR_DIV), _divide),
    Prim.ABS: lambda use, x: use.out.sum([(use.out.relu(x), 2.0), (x, -1.0)]),
    **dict.fromkeys((Prim.MIN, Prim.MAX), _extreme),
    **dict.fromkeys((Prim.AND, Prim.OR), _on_bools(_extreme)),
    Prim.NOT: _on_bools(lambda use, x: use.out.sum([(x, -1.0)], 1.0)),
    **dict.fromkeys((Prim.LT, Prim.LE), _compare),
    Prim.SELECT: _select,
    Prim.CAST: _cast,
    **dict.fromkeys(
        _TO_WHOLE, lambda use, x: use.out.sum([(x, 1.0)], _TO_WHOLE[use.var.prim], Rounding(0, 0.5))
    ),
    **dict.fromkeys(FUNCTIONS, lambda use, x: _curve(use, x, use.var.prim, use.rounding)),
    Prim.POW: _power,
    Prim.MATMUL: _matmul,
    **dict.fromkeys((Prim.REDUCE_SUM, Prim.CUMSUM), _along),
    **dict.fromkeys((Prim.REDUCE_MAX, Prim.REDUCE_MIN), _largest),
}
"""A primitive without a rule is known by its range alone."""
