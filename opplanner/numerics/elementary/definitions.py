"""What both backends call: each function as straight-line code over an `Emitter`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from opplanner.ir import DType, Prim
from opplanner.numerics.elementary import double, exact, near_zero, single
from opplanner.numerics.elementary.emitter import Emitter
from opplanner.numerics.elementary.lanes import Lanes, emit

T = TypeVar("T")

_NEAR_ZERO = {Prim.EXPM1: near_zero.expm1, Prim.LOG1P: near_zero.log1p, Prim.ATAN: near_zero.atan}
_FUNCTIONS: dict[tuple[Prim, DType], Callable[..., Lanes]] = {
    (Prim.EXP, DType.F32): single.exp,
    (Prim.LOG, DType.F32): single.log,
    (Prim.TANH, DType.F32): single.tanh,
    (Prim.ERF, DType.F32): single.erf,
    (Prim.SIGMOID, DType.F32): single.sigmoid,
    (Prim.SIN, DType.F32): double.sin,
    (Prim.COS, DType.F32): double.cos,
    (Prim.POW, DType.F32): double.power,
    (Prim.REM, DType.F32): double.fmod,
    (Prim.EXP, DType.F64): double.exp,
    (Prim.LOG, DType.F64): double.log,
    **{(prim, DType.F64): function for prim, function in _NEAR_ZERO.items()},
    **{(prim, DType.F32): partial(near_zero.through_f64, function) for prim, function in _NEAR_ZERO.items()},
    (Prim.ISQRT, DType.I64): exact.isqrt,
}

DEFINITIONS: dict[tuple[Prim, DType], Callable[..., Any]] = {
    (prim, dtype): partial(emit, function, dtype) for (prim, dtype), function in _FUNCTIONS.items()
}
"""Each is called as `f(emitter, *operands)`."""


def exp_of_nonpositive(emitter: Emitter[T], x: T) -> T:
    """The bits of f32 EXP in fewer steps, for an operand that is at most 0 or NaN, such as x − max(x)."""
    return emit(single.exp_of_nonpositive, DType.F32, emitter, x)


def widen_half(emitter: Emitter[T], bits: T, dtype: DType) -> T:
    """The f32 value of the u16 bits of an f16 or bf16."""
    return emit(exact.widen_f16 if dtype is DType.F16 else exact.widen_bf16, DType.U16, emitter, bits)


def narrow_half(emitter: Emitter[T], x: T, dtype: DType) -> T:
    """The u16 bits of the f16 or bf16 nearest to an f32. Every NaN becomes the canonical one."""
    return emit(exact.narrow_f16 if dtype is DType.F16 else exact.narrow_bf16, DType.F32, emitter, x)


def emulated_fma(emitter: Emitter[T], a: T, b: T, c: T) -> T:
    """a·b + c in f32, rounded once, without the emitter's own fma."""
    return emit(exact.fma, DType.F32, emitter, a, b, c)
