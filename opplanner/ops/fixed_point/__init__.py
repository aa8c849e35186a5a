"""The operators that choose an i64's scale."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from opplanner.graph.operator import Sample, operator
from opplanner.ir import DType, Prim, Tensor, bounds_of, known_value, pointwise
from opplanner.ops.fixed_point.rounding import rescaled
from opplanner.support.errors import Error

MOST_TERMS = 2**16


def _samples(rng: np.random.Generator) -> Iterator[Sample]:
    for old, new in ((1, 1000), (1000, 1), (2, 1), (4096, 1_000_000), (3, 7), (2**61 - 1, 10**12)):
        reach = min(1000 * old, 2**62)
        yield Sample([rng.integers(-reach, reach, (3, 67))], {"scale": new}, [old])
    yield Sample([np.array([2**62])], {"scale": 2}, error="integer-overflow")
    yield Sample([np.ones(2, np.float32)], {"scale": 2}, error="type-mismatch")


@operator(oracle=lambda x, scale: x, samples=_samples, scaled="own")
def rescale(x: Tensor, scale: Annotated[int, Field(ge=1, le=DType.I64.highest)]) -> Tensor:
    return rescaled(x, x.scale, scale).with_scale(scale)


def _product_samples(rng: np.random.Generator) -> Iterator[Sample]:
    for left, right, scale in ((42, 42, 30), (30, 30, 20), (10, 20, 25), (0, 0, 0)):
        a, b = (
            rng.integers(-(3 << bits), 3 << bits, shape)
            for bits, shape in ((left, (3, 37)), (right, (37, 5)))
        )
        yield Sample([a, b], {"scale": 2**scale}, [2**left, 2**right])
    yield Sample([np.array([2**62]), np.array([2])], {"scale": 1}, error="integer-overflow")
    yield Sample([np.array([1]), np.array([1])], {"scale": 1}, [3], error="scale-mismatch")


@operator(oracle=lambda a, b, scale: np.matmul(a, b), samples=_product_samples, scaled="own")
def wide_matmul(a: Tensor, b: Tensor, scale: Annotated[int, Field(ge=1, le=DType.I64.highest)]) -> Tensor:
    """Long multiplication, with two digits to each operand. The result is the floor of the exact one."""
    divisor, rest = divmod(a.scale * b.scale, scale)
    if rest or divisor.bit_count() != 1:
        message = f"The product of the scales {a.scale} and {b.scale} is no power of two times {scale}."
        raise Error(
            "scale-mismatch", message, "Use powers of two, with the result's no finer than the product."
        )
    dropped = divisor.bit_length() - 1
    bits = digit_bits(bounds_of(a).interval(a.shape[-1])[1] if a.rank else 1)
    (a_high, a_low), (b_high, b_low) = _digits(a, bits), _digits(b, bits)
    total, place = a_low @ b_low, 0  # the total counts in units of 2^place
    for weight, part in ((bits, a_high @ b_low + a_low @ b_high), (2 * bits, a_high @ b_high)):
        step = min(weight, dropped) - place
        place += step
        total = (total >> step) + (part << (weight - place))
    return (total >> min(dropped - place, 63)).with_scale(scale)


def digit_bits(terms: int) -> int:
    """Operands of twice these bits fit `wide_matmul`, whose sums have up to `MOST_TERMS` terms."""
    return (61 - min(terms, MOST_TERMS).bit_length()) // 2


def _digits(x: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """Both have the sign of x. Those of weights are constants, whose very values the prover then sees."""
    if (known := known_value(x)) is None:
        return x / (1 << bits), pointwise(Prim.REM, x, 1 << bits)
    low = np.fmod(known, 1 << bits)
    return x.constant((known - low) >> bits), x.constant(low)
