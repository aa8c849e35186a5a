"""Turns what users pass for a tensor into an array: numbers, lists, arrays and torch tensors."""

import sys
from typing import Any

import numpy as np

from opplanner.ir.dtypes import Array, DType
from opplanner.support.errors import Error


def as_array(value: Any) -> Array:
    """Like `np.asarray`, but integers keep their digits: as Python objects, where no dtype holds them all."""
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            if value.dtype == torch.bfloat16:  # NumPy has none of its own
                return as_array(value.detach().view(torch.int16)).view(DType.BF16.numpy)
            return np.asarray(value.numpy(force=True))
        array = np.asarray(value)
    except RuntimeError as refusal:  # torch's, as for tensors inside a list
        raise TypeError(refusal) from None
    if isinstance(value, list | tuple) and array.dtype == np.float64 and (abs(array) >= 2**53).any():
        cells = np.array(value, object)
        if all(isinstance(x, int | np.integer) for x in cells.flat):
            return _whole(cells, DType.U64) if array.min() >= 0 else cells
        return cells
    return array


def converted(array: Array, dtype: DType) -> Array:
    """A copy. A float dtype rounds, perhaps to infinity; any other raises ValueError unless it holds all."""
    try:
        with np.errstate(all="ignore"):
            if array.dtype == object:
                return (
                    array.astype(np.float64).astype(dtype.numpy) if dtype.is_float else _whole(array, dtype)
                )
            result = array.astype(dtype.numpy)
    except OverflowError:
        raise ValueError from None
    if not (dtype.is_float or np.array_equal(result, array)):
        raise ValueError
    return result


def dtype_for(value: Any) -> DType:
    """Of a constant that is given none: an array keeps its own, and Python floats become f32."""
    array = as_array(value)
    if isinstance(value, np.ndarray | np.generic) or array.dtype == DType.BF16.numpy:
        return DType.of(array)
    if array.dtype == object and _is_real(array):
        return DType.F32 if any(isinstance(x, float | np.floating) for x in array.flat) else DType.I64
    if array.dtype.kind not in "biuf":
        message = f"{repr(value)[:80]} is no number or array."
        raise Error("type-mismatch", message, "Give each input by itself, as a value, number or array.")
    return DType.I64 if not array.size else DType.F32 if array.dtype.kind == "f" else DType.of(array)


def overflowed(array: Array, rounded: Array) -> bool:
    """Whether a finite element of `array` is infinite in `rounded`."""
    infinite = np.isinf(rounded)
    return bool(infinite.any() and np.isfinite(array[infinite].astype(np.float64)).any())


def _is_real(cells: Array) -> bool:
    return all(isinstance(x, int | float | np.integer | np.floating | np.bool_) for x in cells.flat)


def _whole(cells: Array, dtype: DType) -> Array:
    numbers = [int(x) for x in cells.flat]
    if numbers != list(cells.flat) or not all(dtype.lowest <= x <= dtype.highest for x in numbers):
        raise ValueError
    return np.array(numbers, dtype.numpy).reshape(cells.shape)
