"""The range of an input as people write it, and the values of its dtype that lie in it."""

import json
import math
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from opplanner.ir import Array, DType, Range, Tensor
from opplanner.ir.builder import MAX_RANK
from opplanner.ir.conversion import as_array
from opplanner.shapes import show_shape
from opplanner.support.errors import Error

End: TypeAlias = int | float | tuple[Any, ...]
"""A number, or nested tuples of numbers that broadcast to the input."""

_NUMBERS = "Write two numbers, as in 1..512 or [-1e3, 1e3], or two arrays, as in [0, 10]..[1, 20]"


def _each(function: Callable[[Any], Any], end: Any, depth: int = 0) -> Any:
    if not isinstance(end, list | tuple):
        return function(end)
    if depth == MAX_RANK:
        raise ValueError(f"Give an array at most {MAX_RANK} axes")
    return tuple(_each(function, part, depth + 1) for part in end)


def _number(end: Any) -> Any:
    if isinstance(end, str):
        text = end.strip().replace("−", "-")
        try:
            return int(text) if text.lstrip("+-").replace("_", "").isdecimal() else float(text)
        except ValueError:
            raise ValueError(_NUMBERS) from None
    if hasattr(end, "shape"):  # of NumPy or torch
        array = as_array(end)
        return _each(_number, (array.astype(float) if array.dtype.kind == "V" else array).tolist())
    try:
        return end if isinstance(end, int) else float(end)
    except TypeError:
        raise ValueError(_NUMBERS) from None


def _unbracketed(value: Any) -> Any:
    """Text in brackets as nested lists of words."""
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return value
    try:
        return json.loads(re.sub(r"[^\s\[\],]+", lambda word: json.dumps(word[0]), value))
    except (ValueError, RecursionError):
        raise ValueError(_NUMBERS) from None


def _ends(value: Any) -> Any:
    """`1..512`, `[1, 512]`, or one number for both ends."""
    if isinstance(value, str) and "..." in value:
        raise ValueError("Put exactly two dots between the ends, as in 0.5..1.5")
    ends = value.split("..") if isinstance(value, str) and ".." in value else _unbracketed(value)
    ends = _each(_number, [*map(_unbracketed, ends)] if isinstance(ends, list | tuple) else ends)
    ends = ends if isinstance(ends, tuple) else (ends,)
    if len(ends) not in (1, 2):
        raise ValueError("Give a low and a high end, as in 1..512 or [1, 512]")
    return ends[0], ends[-1]


def _ordered(ends: tuple[Any, Any]) -> tuple[Any, Any]:
    try:
        with np.errstate(invalid="ignore"):
            in_order = np.less_equal(*map(_cells, ends))
    except ValueError:
        raise ValueError("Give rectangular arrays that broadcast against each other") from None
    if not np.all(in_order):
        where = f" at position {np.argwhere(~in_order)[0].tolist()}" if np.ndim(in_order) else ""
        raise ValueError(f"Put the low end first{where}, and use no NaN")
    return ends


def _sizes(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] < 0:
        raise ValueError("A size is 0 or more")
    return ends


def _cells(end: End) -> Array:
    """As Python numbers, so that integers keep their digits."""
    cells = np.array(end, object)
    if not cells.size or any(isinstance(cell, tuple) for cell in cells.flat):
        raise ValueError
    return cells


def _written(*kinds: Any) -> BeforeValidator:
    pair: Any = Annotated[list[kinds[0]], Field(min_length=1, max_length=2)]  # type: ignore[valid-type]
    return BeforeValidator(_ends, pair | float | str)


_AS_JSON = PlainSerializer(
    lambda ends: _each(lambda x: str(x) if abs(x) == math.inf else x, ends), when_used="json"
)
Interval = Annotated[tuple[End, End], _written(float | str | list[Any]), AfterValidator(_ordered), _AS_JSON]
SizeInterval = Annotated[
    tuple[int, int], _written(float | str), AfterValidator(_ordered), AfterValidator(_sizes)
]


def varies(ends: tuple[End, End] | None) -> bool:
    """Whether an end is an array."""
    return any(isinstance(end, tuple) for end in ends or ())


def hull(ends: tuple[End, End]) -> tuple[float, float]:
    return _cells(ends[0]).min(), _cells(ends[1]).max()


def cut_to(ends: tuple[End, End], lo: float, hi: float) -> tuple[End, End]:
    """Each element's range, cut to its part from `lo` to `hi`. One that has no such part stays whole."""
    los, his = np.broadcast_arrays(*map(_cells, ends))
    overlaps = (los <= hi) & (his >= lo)
    cut = np.where(overlaps, np.maximum(los, lo), los), np.where(overlaps, np.minimum(his, hi), his)
    return _number(cut[0]), _number(cut[1])


def input_range(name: str, dtype: DType, declared: tuple[End, End] | None, finite: bool) -> Range:
    """The values of `dtype` in the hull of the declared range, whose float ends are first rounded to it."""
    lo, hi = _in_dtype(name, dtype, *(hull(declared) if declared else (dtype.lowest, dtype.highest)))
    return Range(lo, hi, finite or not dtype.is_float)


def lies_in(x: Tensor, name: str, declared: tuple[End, End], finite: bool) -> Tensor:
    """For each element of the input `x`, whether it lies between its own ends."""
    los, his = np.broadcast_arrays(*map(_cells, declared))
    sizes = zip(los.shape[::-1], x.shape[::-1], strict=False)
    if los.ndim > x.rank or any(given not in (1, size) for given, size in sizes):
        message = f"The range of {name} has shape {list(los.shape)}, and {name} has {show_shape(x.shape)}."
        fix = "Give each axis of the ends, counted from the last, the input's fixed size or 1."
        raise Error("bad-spec", message, fix)
    pairs = [_in_dtype(name, x.dtype, lo, hi) for lo, hi in zip(los.flat, his.flat, strict=True)]
    x = x.cast(DType.F32 if x.dtype.is_half else DType.U8 if x.dtype is DType.BOOL else x.dtype)
    lo, hi = (
        x.constant(np.array(side, x.dtype.numpy).reshape(los.shape)) for side in zip(*pairs, strict=True)
    )
    inside = (lo <= x) & (x <= hi)
    return inside if finite or not x.dtype.is_float else inside | ~(abs(x) < math.inf)


def _in_dtype(name: str, dtype: DType, lo: float, hi: float) -> tuple[float, float]:
    if dtype.is_float:
        lo, hi = _rounded(lo, dtype), _rounded(hi, dtype)
    if lo <= dtype.highest and hi >= dtype.lowest:
        lo, hi = max(lo, dtype.lowest), min(hi, dtype.highest)
        if dtype.is_float:
            return lo, hi
        if math.ceil(lo) <= math.floor(hi):
            return math.ceil(lo), math.floor(hi)
    raise Error("bad-spec", f"The range {lo}..{hi} of {name} holds no {dtype} value.", "Widen the range.")


def _rounded(end: float, dtype: DType) -> float:
    if abs(end) > DType.F64.highest:  # a Python integer can be, and float() refuses it
        return math.inf if end > 0 else -math.inf
    with np.errstate(over="ignore"):
        return float(np.asarray(float(end), dtype.numpy))
