"""Random tensors. A run hashes the seed and each element's place; the prover takes the bits to be any."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, reals
from opplanner.ir import Array, DType, Hazard, Prim, Tensor, builder_of, pointwise, var_of, where
from opplanner.shapes import Size, element_count
from opplanner.support.errors import Error

Seed = Annotated[int, Field(ge=0, lt=2**64)]
Finite = Annotated[float, Field(allow_inf_nan=False)]

# SplitMix64, from Steele, Lea and Flood: its increment, and the shifts and factors that mix a state.
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31


def _mixed(z: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        z = (z ^ (z >> shift)) * factor
    return z ^ (z >> _LAST_SHIFT)


def _bits(like: Tensor, shape: Sequence[Size], seed: int) -> Tensor:
    """The u64 outputs of SplitMix64, in row-major order. Each iteration of a loop has a seed of its own."""
    builder = builder_of(like)
    with builder.excusing(Hazard.INTEGER_OVERFLOW, Hazard.CAST_OUT_OF_RANGE), builder.folding(False):
        state = like.constant(seed, DType.U64)
        for counter in filter(None, (block.counter for block in builder.blocks)):
            state = _mixed(state + (Tensor(builder, counter).cast(DType.U64) + 1) * _GAMMA)
        places = like.iota([element_count(shape)]).cast(DType.U64)
        # The products wrap, which leaves the prover the whole of u64.
        bits = _mixed((places + 1) * _GAMMA + state).reshape(shape)
    return Tensor(builder, builder.varying(var_of(bits)))


def _unit(bits: Tensor) -> Tensor:
    """In f32 and in [0, 1), from the 24 highest bits."""
    return (bits >> 40).cast(DType.F32) * 2.0**-24


def _true_bits(shape: Sequence[int], seed: int) -> Array:
    def output(place: int) -> int:
        z = (seed + (place + 1) * _GAMMA) % 2**64
        for shift, factor in _ROUNDS:
            z = (z ^ z >> shift) * factor % 2**64
        return z ^ z >> _LAST_SHIFT

    return np.array(list(map(output, range(math.prod(shape)))), np.uint64).reshape(shape)


def _true_unit(shape: Sequence[int], seed: int) -> Array:
    return np.asarray((_true_bits(shape, seed) >> np.uint64(40)) / 2.0**24)


def _float_type(like: Tensor, to: str | None) -> DType:
    if not (dtype := DType.parse(to or like.dtype)).is_float:
        raise Error("type-mismatch", f"Random reals cannot be {dtype}.", "Set `to` to a float dtype.")
    return dtype


@operator(
    oracle=lambda like, low, high, seed, to: low + (high - low) * _true_unit(like.shape, seed),
    samples=cases(
        good(reals(3, 50)), good([1, 2], low=-2.0, high=5.0, seed=7, to="f32"), bad("type-mismatch", [1, 2])
    ),
    floats="stored",
)
def random_uniform(
    like: Tensor, low: Finite = 0.0, high: Finite = 1.0, seed: Seed = 0, to: str | None = None
) -> Tensor:
    dtype = _float_type(like, to)
    unit = _unit(_bits(like, like.shape, seed))
    if (low, high) != (0, 1):
        unit = unit.cast(DType.F64) * (high - low) + low
    return unit.cast(dtype)


def _true_normal(like: Array, mean: float, deviation: float, seed: int, to: str | None) -> Array:
    bits = _true_bits(like.shape, seed)
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(24)) + 0.5) / 2**40))
    return np.asarray(mean + deviation * radius * np.cos(2 * np.pi * (bits & np.uint64(2**24 - 1)) / 2**24))


@operator(
    oracle=_true_normal,
    samples=cases(
        good(reals(3, 50)), good([1], mean=1.0, deviation=0.5, seed=3, to="f32"), bad("type-mismatch", 1)
    ),
    floats="stored",
)
def random_normal(
    like: Tensor, mean: Finite = 0.0, deviation: Finite = 1.0, seed: Seed = 0, to: str | None = None
) -> Tensor:
    """By Box and Muller, with 40 bits for the radius: never beyond 7.54 deviations."""
    dtype, bits = _float_type(like, to), _bits(like, like.shape, seed)
    radius = ((((bits >> 24).cast(DType.F64) + 0.5) * 2.0**-40).log() * -2).maximum(0).sqrt()
    angle = (bits & 2**24 - 1).cast(DType.F64) * (2 * math.pi / 2**24)
    wave = pointwise(Prim.COS, angle.cast(DType.F32)).cast(DType.F64)
    return (radius * wave * deviation + mean).cast(dtype)


@operator(
    oracle=lambda probability, seed, to: 1.0 * (_true_unit(probability.shape, seed) < probability),
    samples=cases(
        good(reals(4, 40, lo=0, hi=1)), good([0.0, 1.0], seed=5, to="bool"), bad("type-mismatch", [1])
    ),
    floats="stored",
)
def bernoulli(probability: Tensor, seed: Seed = 0, to: str | None = None) -> Tensor:
    unit = _unit(_bits(probability, probability.shape, seed))
    wide = DType.F64 if probability.dtype is DType.F64 else DType.F32
    return (unit.cast(wide) < probability.cast(wide)).cast(to or probability.dtype)


def _true_classes(logits: Array, count: int, seed: int, to: str) -> Array:
    totals = np.cumsum(np.exp(logits - logits.max(1, keepdims=True)), 1)
    draws = _true_unit((len(logits), count), seed)
    return np.array(
        [np.searchsorted(row, u * row[-1], "right") for row, u in zip(totals, draws, strict=True)]
    )


@operator(
    oracle=_true_classes,
    samples=cases(
        good(reals(3, 6), count=9),
        good([[0.0, -99.0]], to="i64"),
        bad("shape-mismatch", reals(3)),
        bad("empty-reduction", reals(2, 0)),
    ),
)
def multinomial(
    logits: Tensor, count: Annotated[int, Field(ge=1)] = 1, seed: Seed = 0, to: str = "i32"
) -> Tensor:
    builder = builder_of(logits)
    builder.require_equal(logits.rank, 2, "The logits must be [batch, classes]", "Reshape them.")
    batch, classes = logits.shape
    with builder.excusing(Hazard.FLOAT_OVERFLOW):  # a class that far below the best is never drawn
        shifted = logits - logits.max(1)
    totals = shifted.exp().cast(DType.F64).cumsum(1)
    draws = _unit(_bits(logits, [batch, count], seed)).cast(DType.F64) * totals.max(1)
    passed = where(totals.unsqueeze(1) <= draws.unsqueeze(2), logits.constant(1, DType.I64), 0).sum(2)
    return passed.squeeze(2).minimum(classes - 1).cast(to)
