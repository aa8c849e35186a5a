"""The element types, and their limits."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opplanner.support.errors import Error, did_you_mean

Array: TypeAlias = NDArray[Any]


class DType(StrEnum):
    BOOL = "bool"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    @classmethod
    def parse(cls, name: Any) -> DType:
        """The dtype called `f32` or, as NumPy has it, `float32`, in any letter case. NumPy's types do too."""
        if isinstance(name, DType):
            return name
        text = str(getattr(name, "__name__", name))
        for dtype in cls:
            if text.lower() in (dtype.value, dtype.numpy.name):
                return dtype
        raise Error("unsupported-dtype", f"{text!r} is not a supported dtype.", did_you_mean(text, cls))

    @classmethod
    def of(cls, array: Array | np.generic) -> DType:
        return _BY_NUMPY.get(array.dtype) or cls.parse(array.dtype.name)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BF16:
            half: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return half
        return np.dtype(bool if self is DType.BOOL else f"{self[0]}{int(self[1:]) // 8}")

    @cached_property
    def bits(self) -> int:
        """Bits in memory: a bool takes a byte."""
        return self.numpy.itemsize * 8

    @cached_property
    def is_float(self) -> bool:
        return "f" in self.value

    @cached_property
    def is_half(self) -> bool:
        """Whether this is f16 or bf16, which are stored but widened to f32 for arithmetic."""
        return self.is_float and self.bits == 16

    @cached_property
    def is_integer(self) -> bool:
        return self[0] in "iu"

    @cached_property
    def is_signed(self) -> bool:
        return self.is_float or self[0] == "i"

    @cached_property
    def highest(self) -> int | float:
        """The largest finite value, as a Python number."""
        if self.is_float:
            return float(ml_dtypes.finfo(self.numpy).max)
        return 1 if self is DType.BOOL else int(np.iinfo(self.numpy).max)

    @cached_property
    def lowest(self) -> int | float:
        return -self.highest if self.is_float else -self.highest - 1 if self.is_signed else 0

    @cached_property
    def precision(self) -> int:
        """Significant bits: 24 for f32, 63 for i64."""
        if self.is_float:
            return int(ml_dtypes.finfo(self.numpy).nmant) + 1
        return int(self.highest).bit_length()

    @cached_property
    def smallest_subnormal(self) -> float:
        return float(ml_dtypes.finfo(self.numpy).smallest_subnormal)

    def check_scale(self, scale: Any, name: str) -> None:
        most = self.highest if self is DType.I64 else 1
        if not isinstance(scale, int) or not 1 <= scale <= most:
            message = f"{name} is {self} and cannot have the scale {scale!r}."
            raise Error("scale-mismatch", message, "Only i64 takes a scale: a whole number from 1.")

    def holds(self, other: DType) -> bool:
        """Whether every value of `other` is a value of this dtype."""
        if other.is_float and not self.is_float:
            return False
        return (
            self.precision >= other.precision
            and self.lowest <= other.lowest
            and self.highest >= other.highest
        )


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
