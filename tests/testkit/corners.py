"""Inputs that favour the places where a prover goes wrong: ends, zeros, subnormals and nearly equal rows."""

import math

import numpy as np

from opplanner.shapes import evaluate_shape

_REALS = [
    0,
    1,
    1,
    2,
    3,
    0.5,
    0.1,
    10,
    50,
    88.7,
    89,
    104,
    300,
    65504,
    2**24,
    2**31,
    2**63,
    1e-5,
    1e-8,
    1e10,
    1.5e19,
]
_REALS += [1e-19, 1e-23, 1e-38, 1e-45, 1e30, 3.4e38, 1e-160, 5e-324, 1e154, 1e308]
_INTEGERS = [
    0,
    0,
    1,
    1,
    2,
    3,
    5,
    8,
    63,
    127,
    255,
    46341,
    2**24 + 1,
    2**31,
    3037000500,
    2**53 + 1,
    2**62,
    2**64,
]


def corner_number(rng, dtype):
    """A finite value of `dtype`. `rng` is a `random.Random`."""
    number = rng.choice(_REALS if dtype.is_float else _INTEGERS) * rng.choice(
        [1, 1, -1.0 if dtype.is_float else -1]
    )
    number = min(max(number, dtype.lowest), dtype.highest)
    return float(dtype.numpy.type(float(number))) if dtype.is_float else number


def corner_sizes(rng, dims):
    return {
        name: rng.choice([lo, min(hi, lo + 1), min(hi, 3), min(hi, 4), min(hi, 7)])
        for name, (lo, hi) in dims.items()
    }


def corner_inputs(rng, program, sizes):
    """One array for each input, inside its declared range."""
    with np.errstate(all="ignore"):
        return {
            name: _array(rng, var.dtype, program.ranges[name], evaluate_shape(var.shape, sizes))
            for name, var in program.inputs.items()
        }


def _array(rng, dtype, declared, shape):
    lo, hi = declared.lo, declared.hi

    def number():
        kind = rng.randrange(8)
        if kind < 3:
            return (lo, hi, 0)[kind]
        if kind < 6:
            return corner_number(rng, dtype)
        if not dtype.is_float:
            return rng.randint(lo, hi)
        share = rng.random()
        return lo * share + hi * (1 - share) if kind == 6 else rng.gauss(0, 1) * 10.0 ** rng.randint(-25, 3)

    palette = [number() for _ in range(rng.choice([1, 2, 2, 3, 12]))]
    if dtype.is_float and rng.random() < 0.4:
        # One magnitude throughout, often one whose squares underflow.
        scale = rng.choice(
            [1, 10, 1e-4, 3e-23, 3e-23, 1e-22, 1e-44, 1e-161 if dtype.bits == 64 else 1e-23, hi]
        )
        palette = [rng.uniform(-1, 1) * scale for _ in range(rng.choice([2, 12]))]
    elif rng.random() < 0.3:
        palette += [
            x * (1 + rng.choice([-1, 1]) * 2.0 ** (1 - dtype.precision)) if dtype.is_float else x - 1
            for x in palette
        ]
    palette = [min(max(x, lo), hi) for x in palette]
    if not declared.finite:
        palette += rng.sample([math.inf, -math.inf, math.nan], rng.randrange(3))
    numbers = rng.choices(palette, k=math.prod(shape))
    if numbers and rng.random() < 0.15:
        numbers = [min(max(0, lo), hi)] * len(numbers)
        numbers[rng.randrange(len(numbers))] = palette[0]
    return np.array(numbers, dtype.numpy).reshape(shape)
