"""Pools a sequence of embeddings into one."""

from collections.abc import Iterator

import numpy as np

from opplanner.graph.operator import Sample, operator
from opplanner.ir import Array, DType, Prim, Tensor, accumulator, reduce_along, sliced, where


def _true_pool(hidden: Array, mask: Array) -> Array:
    kept = mask.reshape(hidden.shape[:2]) != 0
    return np.stack([tokens[valid].mean(0) for tokens, valid in zip(hidden, kept, strict=True)])


def _samples(rng: np.random.Generator) -> Iterator[Sample]:
    hidden = rng.standard_normal((3, 19, 5), np.float32)
    mask = rng.integers(0, 2, (3, 19))
    mask[:, 4] = 1
    for form in (mask, mask.ravel(), mask.astype(bool), mask.astype(np.float32)):
        yield Sample([hidden, form])
    yield Sample([(hidden * 1000).astype(np.int64), mask], scales=[1000])
    yield Sample([hidden[0], mask], error="shape-mismatch")
    yield Sample([hidden[:, :, :0], mask], error="zero-dimension")
    yield Sample([hidden, mask[:, 1:]], error="length-mismatch")
    yield Sample([hidden, mask * 2], error="non-binary-mask")
    yield Sample([hidden, mask * np.array([[1], [0], [1]])], error="all-padding-row")


@operator(oracle=_true_pool, samples=_samples, scaled=("hidden",), floats="mixed")
def masked_mean_pool(hidden: Tensor, mask: Tensor) -> Tensor:
    rows = mask.reshape(hidden.shape[:2]) if mask.rank == 1 else sliced(mask, 0, 0, hidden.shape[0])
    valid = sliced(rows, 1, 0, hidden.shape[1]).cast(DType.BOOL).unsqueeze([2])
    total = reduce_along(Prim.REDUCE_SUM, accumulator(where(valid, hidden, 0)), 1)
    count = reduce_along(Prim.REDUCE_SUM, valid.cast(total.dtype), 1)
    # Unchecked, a row of padding gives 0, like any mean of nothing.
    return (total / count.maximum(1)).cast(hidden.dtype).squeeze(1)
