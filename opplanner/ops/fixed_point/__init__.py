"""The operator that changes an i64's scale."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from opplanner.graph.operator import Sample, operator
from opplanner.ir import DType, Tensor
from opplanner.ops.fixed_point.rounding import rescaled


def _samples(rng: np.random.Generator) -> Iterator[Sample]:
    for old, new in ((1, 1000), (1000, 1), (2, 1), (4096, 1_000_000), (3, 7), (2**61 - 1, 10**12)):
        reach = min(1000 * old, 2**62)
        yield Sample([rng.integers(-reach, reach, (3, 67))], {"scale": new}, [old])
    yield Sample([np.array([2**62])], {"scale": 2}, error="integer-overflow")
    yield Sample([np.ones(2, np.float32)], {"scale": 2}, error="type-mismatch")


@operator(oracle=lambda x, scale: x, samples=_samples, scaled="own")
def rescale(x: Tensor, scale: Annotated[int, Field(ge=1, le=DType.I64.highest)]) -> Tensor:
    return rescaled(x, x.scale, scale).with_scale(scale)
