"""What an operator's definition rounds or leaves out still counts toward hazards and error bounds."""

from fractions import Fraction

import numpy as np
import pytest

import opplanner as op
from opplanner import ops


def assert_bound_holds(g, inputs, real, **spec):
    y = op.plan(g, backend="reference", **spec).run(inputs)["y"]
    error = max(abs(Fraction(a) - Fraction(b)) for a, b in zip(y.ravel().tolist(), real, strict=True))
    report = op.check(g, require=["exact(y)"], **spec)
    assert (report.verdict == "proved") == (error == 0)
    assert report.outputs["y"].error_bound is None or error <= report.outputs["y"].error_bound


@pytest.mark.parametrize(("start", "step"), [(0, 1 + 2**-13), (2**-30, 1), (0, 1)])
def test_arange_keeps_the_error_of_what_rounds_to_0_or_1(start, step):
    g = op.Graph()
    g.output(
        "y", ops.arange(*(g.constant(n, float(x)) for n, x in zip("abs", (start, 8, step), strict=True)))
    )
    assert_bound_holds(g, {}, [start + i * step for i in range(8)], precision="f16")


@pytest.mark.parametrize("alpha", [1e-50, 1e-44, 0.1, 1 + 2**-40, 0.5])
def test_the_rounding_of_a_factor_counts(alpha):
    g = op.Graph()
    x = g.constant("x", [[2.0**60]])
    g.output("y", ops.gemm(x, g.constant("one", [[1.0]]), alpha=alpha))
    y = op.plan(g, backend="reference").run({})["y"].item()
    assert y == 2**60 * float(np.float32(alpha))
    assert abs(y - 2**60 * alpha) <= op.check(g).outputs["y"].error_bound


@pytest.mark.parametrize(
    ("apply", "kind"),
    [
        (lambda x: ops.gemm(x, x, alpha=1e39), "float-overflow"),
        (lambda x: ops.gemm(x, x, x, beta=-1e39), "float-overflow"),
        (lambda x: ops.gemm(x, x, alpha=np.nan), "nan-constant"),
    ],
)
def test_an_attribute_that_is_not_finite_in_the_dtype_is_a_hazard(apply, kind):
    g = op.Graph()
    g.output("y", apply(g.input("x", "f32", [2, 2], range=(1, 2))))
    assert [o.kind for o in op.check(g).obligations if o.status == "refuted"] == [kind]
    for backend in ("reference", "native"):
        with pytest.raises(op.Error) as caught:
            op.plan(g, backend=backend).run({"x": [[1, 2], [1, 2]]})
        assert caught.value.code == kind


def test_an_exponent_that_rounds_to_a_whole_number_is_not_exact():
    g = op.Graph()
    g.output(
        "y", g.input("x", "i32", [1], range=(1000, 1000)) ** ops.cast(g.constant("e", 2 - 2**-13), "f16")
    )
    assert op.check(g, require=["exact(y)"]).verdict != "proved"


@pytest.mark.parametrize(("limit", "length"), [(3 + 2**-13, 4), (3.5 + 2**-13, 4), (3.0, 3)])
def test_a_range_that_rounding_shortens_has_no_error_bound(limit, length):
    g = op.Graph()
    counted = ops.arange(g.constant("start", 0.0), g.constant("limit", limit), 1.0)
    g.output("y", ops.sum_all(counted))
    assert_bound_holds(g, {}, [sum(range(length))], precision="f16")
    assert (op.check(g, precision="f16").outputs["y"].error_bound is None) == (3 < limit < 3.5)
