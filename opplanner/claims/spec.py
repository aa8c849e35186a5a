"""The domain, claims and waivers that a graph is checked under."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from opplanner.ir import DType, Range
from opplanner.support.errors import Error
from opplanner.support.validation import Model


def _number(end: Any) -> Any:
    if isinstance(end, str):
        text = end.strip().replace("−", "-")
        try:
            return int(text) if text.lstrip("+-").replace("_", "").isdecimal() else float(text)
        except ValueError:
            raise ValueError("Write two numbers, as in 1..512 or [-1e3, 1e3]") from None
    return end.item() if isinstance(end, np.generic) else end


def _ends(value: Any) -> Any:
    """`1..512`, `[1, 512]`, or one number for both ends."""
    if isinstance(value, str) and "..." in value:
        raise ValueError("Put exactly two dots between the ends, as in 0.5..1.5")
    ends = value.split("..") if isinstance(value, str) else value
    ends = list(ends) if isinstance(ends, list | tuple | np.ndarray) else [ends]
    if len(ends) not in (1, 2):
        raise ValueError("Give a low and a high end, as in 1..512 or [1, 512]")
    return _number(ends[0]), _number(ends[-1])


def _ordered(ends: tuple[Any, Any]) -> tuple[Any, Any]:
    if not ends[0] <= ends[1]:
        raise ValueError("Put the low end first, and use no NaN")
    return ends


def _sizes(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] < 0:
        raise ValueError("A size is 0 or more")
    return ends


def _reason(text: str) -> str:
    if not text.strip():
        raise ValueError("A waiver needs a reason, as in ID=REASON")
    return text.strip()


_ENDS = BeforeValidator(_ends, Annotated[list[float | str], Field(min_length=1, max_length=2)] | float | str)
_AS_JSON = PlainSerializer(lambda ends: [str(x) if abs(x) == math.inf else x for x in ends], when_used="json")
Interval = Annotated[tuple[int | float, int | float], _ENDS, AfterValidator(_ordered), _AS_JSON]
SizeInterval = Annotated[tuple[int, int], _ENDS, AfterValidator(_ordered), AfterValidator(_sizes)]
Texts = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, list[str] | str),
]
Precision = Annotated[
    Literal["f16", "bf16"], BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
]


class Spec(Model):
    dims: dict[str, SizeInterval] = {}
    ranges: dict[str, Interval] = {}
    assume: Texts = ()
    require: Texts = ()
    waive: dict[str, Annotated[str, AfterValidator(_reason)]] = {}
    precision: Precision | None = None
    keep_f32: Texts = ()

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Spec:
        """A spec from keyword arguments, of which those that are None are left out."""
        return cls.parse({key: value for key, value in keys.items() if value is not None}, "bad-spec")

    def overridden_by(self, other: Spec) -> Spec:
        """`other` wins name by name; lists add up."""
        return self.model_copy(
            update={
                "dims": self.dims | other.dims,
                "ranges": self.ranges | other.ranges,
                "assume": tuple(dict.fromkeys(self.assume + other.assume)),
                "require": tuple(dict.fromkeys(self.require + other.require)),
                "waive": self.waive | other.waive,
                "precision": other.precision or self.precision,
                "keep_f32": tuple(dict.fromkeys(self.keep_f32 + other.keep_f32)),
            }
        )


def input_range(name: str, dtype: DType, declared: tuple[float, float] | None, finite: bool) -> Range:
    """The values of `dtype` in the declared range, whose float ends are first rounded to `dtype`."""
    lo, hi = declared or (dtype.lowest, dtype.highest)
    if dtype.is_float:
        lo, hi = _rounded(lo, dtype), _rounded(hi, dtype)
    if lo <= dtype.highest and hi >= dtype.lowest:
        lo, hi = max(lo, dtype.lowest), min(hi, dtype.highest)
        if dtype.is_float:
            return Range(lo, hi, finite)
        if math.ceil(lo) <= math.floor(hi):
            return Range(math.ceil(lo), math.floor(hi))
    raise Error("bad-spec", f"The range {lo}..{hi} of {name} holds no {dtype} value.", "Widen the range.")


def _rounded(end: float, dtype: DType) -> float:
    if abs(end) > DType.F64.highest:  # a Python integer can be, and float() refuses it
        return math.inf if end > 0 else -math.inf
    with np.errstate(over="ignore"):
        return float(np.asarray(float(end), dtype.numpy))
