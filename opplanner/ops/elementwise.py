"""Pointwise arithmetic, with broadcasting."""

from collections.abc import Iterator

import numpy as np

from opplanner.ir import Tensor
from opplanner.ops.operator import Sample, operator


def _pairs(rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([rng.standard_normal((3, 37), np.float32), rng.standard_normal(37, np.float32)])
    yield Sample([rng.integers(-99, 99, (2, 5)), rng.integers(1, 99, (2, 1))])
    yield Sample([np.ones(2, np.float32), np.ones(3, np.float32)], error="shape-mismatch")


@operator(oracle=lambda a, b: a + b, samples=_pairs, scaled=("a", "b"))
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b
