"""Draws numbers, ranges and arrays, with a liking for the ends of each dtype."""

import math

import ml_dtypes
import numpy as np

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}").type for kind in "iu" for bits in (8, 16, 32, 64)}
NUMPY = {**FLOATS, **INTEGERS, "bool": np.bool_}
NAMES = {np.dtype(kind): name for name, kind in NUMPY.items()}


def limits(dtype):
    if dtype in FLOATS:
        top = float(ml_dtypes.finfo(NUMPY[dtype]).max)
        return -top, top
    return (0, 1) if dtype == "bool" else (int(np.iinfo(NUMPY[dtype]).min), int(np.iinfo(NUMPY[dtype]).max))


def stored(x, dtype):
    """The finite value of `dtype` that is next to x, as a Python number."""
    lo, hi = limits(dtype)
    x = min(max(x, lo), hi)
    return float(NUMPY[dtype](float(x))) if dtype in FLOATS else int(x)


def neighbour(x, dtype, direction):
    if dtype not in FLOATS:
        return x + direction
    return float(np.nextafter(NUMPY[dtype](x), NUMPY[dtype](direction * math.inf)))


def number(rng, dtype):
    top, sign, style = limits(dtype)[1], rng.choice([1, 1, -1]), rng.random()
    if style < 0.45:
        x = rng.choice([0, 1, 1, 2, 3, 5, 10, 100])
    elif style < 0.6:
        x = rng.choice([top, top, top // 2, top // 8 * 7, math.isqrt(int(top))])
    elif dtype not in FLOATS:
        x = 2 ** rng.choice([3, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63]) + rng.choice([-1, 0, 1])
    elif style < 0.8:
        x = rng.choice([1, 1, 1, 2, 0.5]) * (1 + rng.choice([1, -1]) * 2.0 ** -rng.randint(5, 30))
    elif style < 0.95:
        x = 10 ** rng.uniform(-4, 5)
    else:
        x = neighbour(0, dtype, 1) * rng.choice([1, 3, 2**10, 2**30])
    return stored(sign * x, dtype)


def declared_range(rng, dtype):
    style = rng.random()
    if dtype == "bool" or style < 0.1:
        return None
    if style < 0.5:
        ends = rng.choice([(0, 1), (-1, 1), (1, 2), (1, 9), (0, 100), (-8, 8), (0.1, 0.7), (-3000, 3000)])
        return ends if dtype in FLOATS else tuple(stored(end, dtype) for end in ends)
    return tuple(sorted(number(rng, dtype) for _ in "ab"))


def ends_of(dtype, declared):
    return tuple(stored(end, dtype) for end in declared or limits(dtype))


def array_of(elements, dtype, shape):
    return np.array(elements, NUMPY[dtype]).reshape(shape)


def array_within(rng, dtype, shape, declared):
    lo, hi = ends_of(dtype, declared)

    def between():
        share = rng.random()
        return stored(lo * share + hi * (1 - share), dtype) if dtype in FLOATS else rng.randint(lo, hi)

    def mixed():
        return rng.choice([lo, hi, between(), number(rng, dtype)])

    draw = rng.choice([lambda: lo, lambda: hi, lambda: rng.choice([lo, hi]), between, mixed, mixed])
    return array_of([min(max(draw(), lo), hi) for _ in range(math.prod(shape))], dtype, shape)


def weights(rng, dtype, shape):
    elements = [number(rng, dtype) for _ in range(math.prod(shape))]
    if dtype in FLOATS and elements and rng.random() < 0.04:
        elements[rng.randrange(len(elements))] = rng.choice([math.nan, math.nan, math.inf, -math.inf])
    return array_of(elements, dtype, shape)


def as_list(array):
    """Nested Python numbers. As in a list typed by hand, an integer 1 is now and then written 1.0."""
    if array.dtype.kind not in "iu":
        return (array if array.dtype.kind == "b" else array.astype(np.float64)).tolist()
    elements = array.astype(object)
    if array.size > 1 and elements.flat[-1] == 1:
        elements.flat[-1] = 1.0
    return elements.tolist()
