"""Correctly rounded operations that a CPU may lack: fma, the half conversions and the integer root."""

from opplanner.ir import DType, Prim
from opplanner.numerics.elementary.lanes import Lanes

_F16_SHIFT = 13  # fraction bits that f32 has beyond f16
_F16_REBIAS = (127 - 15) << 23
_F16_INFINITY = 0x7C00
_F16_SMALLEST_NORMAL = 0x0400


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """The product is exact in f64. The sum is rounded to odd there, so that rounding it again is harmless."""
    product, addend = a.cast(DType.F64) * b.cast(DType.F64), c.cast(DType.F64)
    total = product + addend
    taken = total - product
    lost = (product - (total - taken)) + (addend - taken)
    bits = total.bits()
    towards_zero = bits + ((bits ^ lost.bits()) >> 63)
    return bits.replaced(abs(lost) > 0.0, towards_zero | 1).bitcast(DType.F64).cast(DType.F32)


def isqrt(x: Lanes) -> Lanes:
    """The f64 root is never below the answer, and at most one above it."""
    x = x.at_least(0)
    root = x.cast(DType.F64).apply(Prim.SQRT).cast(DType.I64)
    return root.replaced(root * root > x, root - 1)


def widen_bf16(bits: Lanes) -> Lanes:
    return (bits.cast(DType.U32) << 16).bitcast(DType.F32)


def narrow_bf16(x: Lanes) -> Lanes:
    bits = x.bitcast(DType.U32)
    return _round_off(bits, 16).replaced(~x.equals(x), 0x7FC0).cast(DType.U16)


def widen_f16(bits: Lanes) -> Lanes:
    wide = bits.cast(DType.I32)
    size = wide & 0x7FFF
    normal = (size << _F16_SHIFT) + _F16_REBIAS
    value = normal.replaced(size > _F16_INFINITY - 1, normal + _F16_REBIAS).bitcast(DType.F32)
    value = value.replaced(size < _F16_SMALLEST_NORMAL, size.cast(DType.F32) * 2.0**-24)
    return value.signed_as((wide << 16).bitcast(DType.F32))


def narrow_f16(x: Lanes) -> Lanes:
    size = abs(x)
    normal = _round_off(size.at_most(65536.0).bits() - _F16_REBIAS, _F16_SHIFT)
    # Between 0.5 and 1, f32 has the spacing of f16's subnormals, so the addition does the rounding.
    subnormal = (size + 0.5).bits() - size.like(0.5).bits()
    bits = normal.replaced(size < 2.0**-14, subnormal) | ((x.bits() >> 16) & 0x8000)
    return bits.replaced(~x.equals(x), 0x7E00).cast(DType.U16)


def _round_off(bits: Lanes, count: int) -> Lanes:
    """Drop the low bits, to nearest even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
