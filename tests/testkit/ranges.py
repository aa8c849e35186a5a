"""Judges a formula over a few stock inputs, and holds the verdict against real runs."""

import inspect
from typing import NamedTuple

from testkit.sketch import Sketch
from testkit.soundness import sampled

from opplanner.analysis.ranges import analyze
from opplanner.ir import DType, var_of


class Verdict(NamedTuple):
    unproved: set[str]
    lo: float
    hi: float


def verdict(formula, ends=(-10, 10), shape=("n", "n"), n=(1, 64), assume=(), claim=None):
    """The formula's parameters choose its inputs: floats x and z, a 0/1 mask m, and any integers k."""
    sketch = Sketch(n=n)
    makers = {
        "x": lambda: sketch.input("x", shape, *ends),
        "z": lambda: sketch.input("z", shape, *ends),
        "m": lambda: sketch.input("m", shape, 0, 1, DType.I64),
        "k": lambda: sketch.input("k", shape, dtype=DType.I64),
    }
    y = formula(*(makers[name]() for name in inspect.signature(formula).parameters))
    for text in [assume] if isinstance(assume, str) else assume:
        sketch.assume(text)
    if claim:
        sketch.claim(claim, y=y)
    program = sketch.program(y)
    assert not sampled(program, sketch.dims, seed=0, runs=8).violations
    ranges = analyze(program)
    unproved = {str(finding.kind) for finding in ranges.findings if not finding.proved}
    return Verdict(unproved, *(ranges.interval(var_of(y)) or (None, None)))


def square(x):
    return x * x


def norm(x, axis=1):
    return square(x).sum(axis).sqrt()


def softmax(x, axis=1):
    e = (x - x.max(axis)).exp()
    return e / e.sum(axis)


def real(x):
    return x.cast(DType.F32)


def half(x):
    return real(x.cast(DType.F16))
