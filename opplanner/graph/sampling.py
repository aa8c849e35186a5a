"""A short way to write an operator's samples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opplanner.graph.operator import Sample
from opplanner.ir import Array

Draw: TypeAlias = Callable[[np.random.Generator], Array]
Samples: TypeAlias = Callable[[np.random.Generator], Iterator[Sample]]


def reals(*shape: int, lo: float = -4, hi: float = 4, dtype: Any = np.float32) -> Draw:
    return lambda rng: np.asarray(rng.uniform(lo, hi, shape), dtype)


def integers(*shape: int, lo: int = -99, hi: int = 99, dtype: Any = np.int64) -> Draw:
    return lambda rng: np.asarray(rng.integers(lo, hi, shape, endpoint=True), dtype)


def flags(*shape: int) -> Draw:
    return integers(*shape, lo=0, hi=1, dtype=bool)


def good(*inputs: Any, scales: Sequence[int] = (), **attributes: Any) -> Samples:
    """An input is a `Draw`, an array, None, or Python numbers, of which floats become f32."""
    return bad(None, *inputs, scales=scales, **attributes)


def bad(code: str | None, *inputs: Any, scales: Sequence[int] = (), **attributes: Any) -> Samples:
    return lambda rng: iter([Sample([_drawn(x, rng) for x in inputs], attributes, scales, code)])


def cases(*parts: Samples) -> Samples:
    return lambda rng: (sample for part in parts for sample in part(rng))


def _drawn(source: Any, rng: np.random.Generator) -> Array | None:
    if source is None or isinstance(source, np.ndarray):
        return source
    if callable(source):
        return np.asarray(source(rng))
    array = np.asarray(source)
    return array.astype(np.float32) if array.dtype == float else array
