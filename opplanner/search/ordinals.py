"""Numbers the values of a dtype in order, so that floats can be stepped and bisected like integers."""

import numpy as np

from opplanner.ir import Array, DType, Range


def to_ordinals(x: Array) -> Array:
    """As Python integers where i64 could not hold a step beyond them."""
    wide = object if x.itemsize == 8 else np.int64
    if not DType.of(x).is_float:
        return x.astype(wide)
    bits = x.view(f"i{x.itemsize}")
    magnitude = np.asarray(bits & np.iinfo(bits.dtype).max).astype(wide)
    return np.where(bits < 0, -magnitude, magnitude)


def ordinal_ends(allowed: Range, dtype: DType) -> tuple[int, int]:
    lo, hi = to_ordinals(np.array([allowed.lo, allowed.hi], dtype.numpy))
    return int(lo), int(hi)


def from_ordinals(ordinals: Array, allowed: Range, dtype: DType) -> Array:
    """The nearest values in the range."""
    lo, hi = ordinal_ends(allowed, dtype)
    ordinals = np.asarray(ordinals, object if dtype.bits == 64 else None)
    inside = np.asarray(
        np.clip(ordinals, *(np.array(end, ordinals.dtype) for end in (lo, hi))), ordinals.dtype
    )
    if not dtype.is_float:
        return inside.astype(dtype.numpy)
    bits = np.dtype(f"i{dtype.bits // 8}")
    signs = np.where(inside < 0, np.iinfo(bits).min, 0).astype(bits)
    return np.asarray(np.asarray(np.abs(inside)).astype(bits) | signs).view(dtype.numpy)


def nearest(values: Array | float, allowed: Range, dtype: DType) -> Array:
    """Finite real numbers as values in the range."""
    real = np.clip(np.asarray(values, np.float64), float(allowed.lo), float(allowed.hi))
    if dtype.is_float:
        return np.asarray(real).astype(dtype.numpy)
    # Near 2**63 the ends are not f64 values, and are put in as they are.
    low, high = real <= float(allowed.lo), real >= float(allowed.hi)
    whole = np.where(low | high, 0, np.rint(real)).astype(dtype.numpy)
    whole[low], whole[high] = allowed.lo, allowed.hi
    return whole
