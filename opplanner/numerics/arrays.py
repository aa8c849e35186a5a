"""The pointwise primitives on NumPy arrays. Operands broadcast, and nothing warns."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opplanner.ir import Array, DType, Prim
from opplanner.numerics.elementary.definitions import DEFINITIONS, emulated_fma, narrow_half, widen_half
from opplanner.numerics.functions import CORRECTLY_ROUNDED

_BLOCK = 1 << 14  # elements whose temporaries stay in cache through a definition
_SHORT_ROW = 8  # NumPy spends longer on starting such a row than on its elements


def apply(prim: Prim, *operands: Array) -> Array:
    """Any pointwise primitive but CAST. An integer division by zero gives 0; the caller must refuse it."""
    with np.errstate(all="ignore"):
        if definition := DEFINITIONS.get((prim, DType.of(operands[0]))):
            return _in_blocks(partial(definition, EMITTER), operands, operands[0].dtype)
        return EMITTER.apply(prim, *operands)


def cast(x: Array, dtype: DType) -> Array:
    """The CAST primitive."""
    source = DType.of(x)
    with np.errstate(all="ignore"):
        if source is dtype:
            return np.asarray(x)
        if source.is_half:
            return cast(widen_half(EMITTER, np.asarray(x).view(np.uint16), source), dtype)
        if dtype.is_half:
            return narrow_half(EMITTER, cast(x, DType.F32), dtype).view(dtype.numpy)
        return EMITTER.cast(x, dtype)


def fma(a: Array, b: Array, c: Array) -> Array:
    """a·b + c in f32, rounded once."""
    with np.errstate(all="ignore"):
        return EMITTER.fma(a, b, c)


class ArrayEmitter:
    """Computes each step at once. The caller silences NumPy's warnings."""

    def constant(self, value: float, dtype: DType) -> Array:
        return np.asarray(value, dtype.numpy)

    def apply(self, prim: Prim, *operands: Array) -> Array:
        return np.asarray(_STEPS[prim](*operands))

    def fma(self, a: Array, b: Array, c: Array) -> Array:
        wide = np.asarray(np.multiply(a, b, dtype=np.float64) + c)
        result = wide.astype(np.float32)
        # Rounding twice goes wrong only from a tie between two f32, and a tie ends in 28 zero bits.
        doubtful = (wide.view(np.uint64).astype(np.uint32) << 4) == 0
        if doubtful.any() and (doubtful := doubtful & (result != wide)).any():
            operands = (np.broadcast_to(x, wide.shape)[doubtful] for x in (a, b, c))
            result[doubtful] = emulated_fma(self, *operands)
        return result

    def cast(self, x: Array, dtype: DType) -> Array:
        if x.dtype.kind != "f" or not dtype.is_integer:
            return np.asarray(x).astype(dtype.numpy)
        # Both limits are 0 or a power of two, and so are exact as floats.
        low, high = x <= float(dtype.lowest), x >= float(dtype.highest + 1)
        result = np.where(low | high | np.isnan(x), 0, x).astype(dtype.numpy)
        result[low], result[high] = dtype.lowest, dtype.highest
        return result

    def bitcast(self, x: Array, dtype: DType) -> Array:
        return np.asarray(x).view(dtype.numpy)


EMITTER = ArrayEmitter()


def _in_blocks(function: Callable[..., Array], operands: tuple[Array, ...], dtype: np.dtype) -> Array:
    spread = np.broadcast_arrays(*operands)
    flat = [x.reshape(-1) for x in spread]
    result = np.empty(spread[0].size, dtype)
    for start in range(0, result.size, _BLOCK):
        result[start : start + _BLOCK] = function(*(x[start : start + _BLOCK] for x in flat))
    return result.reshape(spread[0].shape)


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = np.divide(a, b) if a.dtype.kind == "f" else np.floor_divide(a - np.fmod(a, b), b)
    return quotient


def _extreme(pick: np.ufunc, merge_signs: np.ufunc, a: Array, b: Array) -> Array:
    """Equal floats differ at most in the sign of zero, which NumPy leaves to the CPU."""
    result: Array = pick(a, b)
    if a.dtype.kind != "f":
        return result
    bits = f"u{a.itemsize}"
    return np.where(a == b, merge_signs(a.view(bits), b.view(bits)).view(a.dtype), result)


def _shift(direction: np.ufunc, x: Array, amount: Array) -> Array:
    x, amount = np.broadcast_arrays(x, amount)
    distinct = amount[tuple(slice(None if stride else 1) for stride in amount.strides)]
    amount = np.broadcast_to(np.minimum(np.maximum(distinct, 0), x.itemsize * 8 - 1), x.shape)
    if x.size > _BLOCK and x.shape[-1] <= _SHORT_ROW:  # as when bytes are cut into their fields
        return np.stack([direction(x[..., at], amount[..., at]) for at in range(x.shape[-1])], -1)
    shifted: Array = direction(x, amount)
    return shifted


_STEPS: dict[Prim, Callable[..., Array]] = CORRECTLY_ROUNDED | {
    Prim.DIV: _divide,
    Prim.FLOOR_DIV: np.floor_divide,
    Prim.MIN: partial(_extreme, np.minimum, np.bitwise_or),
    Prim.MAX: partial(_extreme, np.maximum, np.bitwise_and),
    Prim.SQRT: np.sqrt,
    Prim.AND: np.bitwise_and,
    Prim.OR: np.bitwise_or,
    Prim.XOR: np.bitwise_xor,
    Prim.NOT: np.invert,
    Prim.SHIFT_LEFT: partial(_shift, np.left_shift),
    Prim.SHIFT_RIGHT: partial(_shift, np.right_shift),
}
