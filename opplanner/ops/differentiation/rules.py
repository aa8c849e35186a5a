"""One rule for each primitive that makes floats from floats: its pullback to each operand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add, and_

from opplanner.ir import (
    DType,
    Prim,
    Tensor,
    bounds_of,
    concat,
    flipped,
    pointwise,
    reduce_along,
    sliced,
    var_of,
    where,
)
from opplanner.ir.layout import resized
from opplanner.ir.ordering import SCATTERS_BACK, scattered, taken_along
from opplanner.ir.primitives import SCATTERS
from opplanner.numerics.functions import FUNCTIONS
from opplanner.shapes import Size, element_count

_ERF_REACH = 11.0  # exp(-x²) is 0 in f32 beyond it
_ATAN_REACH = 1e154  # its square is an f64, and the slope beyond it is below 1e-308


@dataclass(frozen=True)
class Cotangent:
    """Where `live` is false it is exactly zero, whatever `value` holds there.

    Selecting late, not multiplying by zero, keeps the NaN of a branch that was not taken out of the gradient.
    """

    value: Tensor
    live: Tensor | None = None

    def dense(self) -> Tensor:
        return self.value if self.live is None else where(self.live, self.value, 0)


Rule = Callable[..., Tensor | Cotangent]
"""Takes the operand's place, the result's cotangent, the result and the operands."""

FLAT = frozenset({Prim.FLOOR, Prim.CEIL, Prim.ROUND, Prim.ARGSORT})
"""Their derivative is zero wherever they have one."""


def _chosen(g: Tensor, first: Tensor, place: int) -> Cotangent:
    return Cotangent(g, ~first if place else first)


def _power(place: int, g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Cotangent:
    if place:
        return Cotangent(g * y * base.log(), base != 0)
    return Cotangent(g * exponent * pointwise(Prim.POW, base, exponent - 1), exponent != 0)


def _chain_rule(_: int, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    def apply(prim: Prim, *operands: Tensor) -> Tensor:
        return y if prim is var_of(y).prim and operands[0] is x else pointwise(prim, *operands)

    slope: Tensor = FUNCTIONS[var_of(y).prim].derivative(apply, y, x)
    return g * slope


def _atan(g: Tensor, x: Tensor) -> Tensor:
    wide = abs(x).cast(DType.F64).minimum(_ATAN_REACH)
    return (g.cast(DType.F64) / (wide * wide + 1)).cast(g.dtype)


def _extreme(_: int, g: Tensor, y: Tensor, x: Tensor) -> Cotangent:
    """Elements that tie share the gradient."""
    wins = x == y
    return Cotangent((g / wins.cast(g.dtype).sum(var_of(y).axis).maximum(1)).broadcast(x.shape), wins)


def _product(_: int, g: Tensor, y: Tensor, x: Tensor) -> Cotangent:
    """The product of the others, which is zero unless they hold no zero."""
    is_zero = x == 0
    factors, own = where(is_zero, 1, x), is_zero.cast(DType.I64)
    return Cotangent(
        g * (reduce_along(Prim.REDUCE_PROD, factors, var_of(y).axis) / factors),
        own.sum(var_of(y).axis) == own,
    )


def _matmul(place: int, g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if not place:
        return g @ b.move_axis(-1, -2)
    if b.rank == 2:
        a, g = (x.reshape([element_count(x.shape[:-1]), x.shape[-1]]) for x in (a, g))
    return a.move_axis(-1, -2) @ g


def _zeros(like: Tensor, axis: int, size: Size) -> Tensor:
    return like.constant(0).broadcast(resized(like, axis, size))


def _scattered(g: Tensor, axis: int, start: Size, step: int, size: Size) -> Tensor:
    """Zeros of `size` along `axis`, with g[i] at start + i·step."""
    if step < 0:
        return flipped(_scattered(g, axis, size - 1 - start, -step, size), axis)
    if step > 1 and g.shape[axis] != 1:
        column = g.unsqueeze([axis + 1])
        spaced = concat([column, _zeros(column, axis + 1, step - 1)], axis + 1)
        g = spaced.reshape(resized(g, axis, g.shape[axis] * step))
    bounds = bounds_of(g)
    before = bounds.maximum(start, 0)
    after = bounds.maximum(size - before - g.shape[axis], 0)
    return sliced(concat([_zeros(g, axis, before), g, _zeros(g, axis, after)], axis), axis, 0, size)


def _window(_: int, g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    var, width = var_of(y), y.shape[-1]
    assert isinstance(width, int)
    taps = (g[..., tap] for tap in range(width))
    return reduce(
        add,
        (
            _scattered(g, var.axis, tap * var.dilation, var.step, x.shape[var.axis])
            for tap, g in enumerate(taps)
        ),
    )


def _concat(place: int, g: Tensor, y: Tensor, *parts: Tensor) -> Tensor:
    sizes = [part.shape[var_of(y).axis] for part in parts]
    return sliced(g, var_of(y).axis, reduce(add, sizes[:place], 0), sizes[place])


def _gather(_: int, g: Tensor, y: Tensor, data: Tensor, *indices: Tensor) -> Tensor:
    """A scatter or, where the recorded bits depend on it, a comparison of every entry with every index."""
    table, reads = data.shape[: len(indices)], indices[0].count()
    rows = g.reshape([reads, element_count(data.shape[len(indices) :])])
    if var_of(y).name == SCATTERS_BACK:
        flat = g.constant(0, DType.I64)
        for index, size in zip(indices, table, strict=True):
            place = index.maximum(-size).minimum(size)  # which changes no index that the gather accepts
            flat = flat * size + where(place < 0, place + size, place)
        sums = scattered(
            Prim.SCATTER_SUM, rows.cast(DType.F64), flat.reshape([reads, 1]), 0, element_count(table)
        )
        return sums.cast(g.dtype).reshape(data.shape)
    hits = []
    for axis, index in enumerate(indices):
        entry, wanted = g.iota((*table, reads), axis), index.reshape([reads])
        hits.append((entry == wanted) | (entry - table[axis] == wanted))
    matches = reduce(and_, hits).reshape([element_count(table), reads])
    if g.dtype is DType.F32 and rows.shape[1] != 1:
        return (matches.cast(DType.F32) @ rows).reshape(data.shape)
    return where(matches.unsqueeze([2]), rows, 0).sum(1).reshape(data.shape)


def _scatter(_: int, g: Tensor, y: Tensor, x: Tensor, positions: Tensor) -> Tensor | Cotangent:
    """As for the reductions, within the updates that share a position."""
    prim, axis = var_of(y).prim, var_of(y).axis

    def at_position(result: Tensor) -> Tensor:
        padded = concat([result, _zeros(result, axis, 1)], axis)  # for the updates that were dropped
        return taken_along(padded, positions.maximum(-1).minimum(y.shape[axis]), axis)

    def among_its_own(reduction: Prim, values: Tensor) -> Tensor:
        return at_position(scattered(reduction, values, positions, axis, y.shape[axis]))

    if prim is Prim.SCATTER_SUM:
        return at_position(g)
    if prim is Prim.SCATTER_MAX:
        wins = x == at_position(y)
        ties = among_its_own(Prim.SCATTER_SUM, wins.cast(DType.I64)).maximum(1)
        return Cotangent(at_position(g) / ties.cast(g.dtype), wins)
    factors, own = where(x == 0, 1, x), (x == 0).cast(DType.I64)
    others = among_its_own(Prim.SCATTER_PROD, factors) / factors
    return Cotangent(at_position(g) * others, among_its_own(Prim.SCATTER_SUM, own) == own)


def cotangent_dtype(dtype: DType) -> DType:
    """The dtype of a cotangent: half types are only stored."""
    return DType.F32 if dtype.is_half else dtype


# In a tie of MIN or MAX the second operand takes the gradient, so that relu sends none back from 0.
RULES: dict[Prim, Rule] = {
    **dict.fromkeys(FUNCTIONS, _chain_rule),
    Prim.ADD: lambda place, g, y, a, b: g,
    Prim.SUB: lambda place, g, y, a, b: -g if place else g,
    Prim.MUL: lambda place, g, y, a, b: g * (a if place else b),
    Prim.DIV: lambda place, g, y, a, b: -(g / b * y) if place else g / b,
    Prim.REM: lambda place, g, y, a, b: g * pointwise(Prim.ROUND, (y - a) / b) if place else g,
    Prim.NEG: lambda _, g, y, x: -g,
    Prim.ABS: lambda _, g, y, x: Cotangent(where(x < 0, -g, g), x != 0),
    Prim.MIN: lambda place, g, y, a, b: _chosen(g, a < b, place),
    Prim.MAX: lambda place, g, y, a, b: _chosen(g, a > b, place),
    Prim.POW: _power,
    # These five round less often than the chain rule would, or keep a square from overflowing.
    Prim.SQRT: lambda _, g, y, x: g * 0.5 / y,
    Prim.LOG: lambda _, g, y, x: g / x,
    Prim.TANH: lambda _, g, y, x: g * ((1 - y) * (1 + y)),
    Prim.ERF: lambda _, g, y, x: _chain_rule(0, g, y, abs(x).minimum(_ERF_REACH)),
    Prim.ATAN: lambda _, g, y, x: _atan(g, x),
    Prim.SELECT: lambda place, g, y, condition, a, b: _chosen(g, condition, place - 1),
    Prim.CAST: lambda _, g, y, x: g.cast(cotangent_dtype(x.dtype)),
    Prim.REDUCE_SUM: lambda _, g, y, x: g.broadcast(x.shape),
    Prim.REDUCE_PROD: _product,
    Prim.REDUCE_MAX: _extreme,
    Prim.REDUCE_MIN: _extreme,
    Prim.REDUCE_M2: lambda _, g, y, x: g * 2 * (x - x.mean(var_of(y).axis)),
    Prim.CUMSUM: lambda _, g, y, x: flipped(
        flipped(g, var_of(y).axis).cumsum(var_of(y).axis), var_of(y).axis
    ),
    Prim.MATMUL: _matmul,
    Prim.RESHAPE: lambda _, g, y, x: g.reshape(x.shape),
    Prim.TRANSPOSE: lambda _, g, y, x: g.transpose(map(var_of(y).perm.index, range(x.rank))),
    Prim.BROADCAST: lambda _, g, y, x: g.sum([a for a in range(x.rank) if x.shape[a] != y.shape[a]]),
    Prim.SLICE: lambda _, g, y, x: _scattered(
        g, var_of(y).axis, var_of(y).start, var_of(y).step, x.shape[var_of(y).axis]
    ),
    Prim.WINDOW: _window,
    Prim.CONCAT: _concat,
    Prim.GATHER: _gather,
    **dict.fromkeys(SCATTERS, _scatter),
}
