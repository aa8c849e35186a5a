"""Ranges, inputs and constants are the numbers that the user gave."""

import sys

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

LARGEST = sys.float_info.max


def passing_on(dtype, **declared):
    g = op.Graph()
    g.output("y", ops.identity(g.input("x", dtype, [2], **declared)))
    return g


@pytest.mark.parametrize("ends", [None, (-LARGEST, LARGEST), (-np.inf, np.inf), (-(10**400), 10**400)])
def test_an_f64_range_reaches_the_end_of_the_dtype(ends):
    g = passing_on("f64", range=ends)
    assert op.check(g).outputs["y"].range == [-LARGEST, LARGEST]
    assert op.check(g, require=["x <= 1.7e308"]).verdict == "refuted"
    for backend in ("reference", "native"):
        assert op.plan(g, backend=backend).run({"x": [-LARGEST, LARGEST]})["y"].tolist() == [
            -LARGEST,
            LARGEST,
        ]


@pytest.mark.parametrize(("top", "verdict"), [(1.19e308, "proved"), (1.2e308, "refuted")])
def test_an_overflow_from_beyond_1e308_is_found(top, verdict):
    g = op.Graph()
    g.output("y", g.input("x", "f64", [1], range=(0, top)) * 1.5)
    assert op.check(g).verdict == verdict


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        ("u64", [2**64 - 1, 1]),
        ("u64", [2**63 + 1, 1.0]),
        ("i64", [2**53 + 1, 1.0]),
        ("i64", (-(2**63) + 1, 2.0)),
    ],
)
def test_lists_keep_their_digits(dtype, numbers):
    g = passing_on(dtype)
    g.output("k", g.constant("c", numbers, dtype))
    outputs = op.plan(g, backend="reference").run({"x": numbers})
    assert outputs["y"].tolist() == outputs["k"].tolist() == list(numbers)


def test_a_list_of_integers_never_becomes_floats():
    g = op.Graph()
    g.constant("c", [2**63 + 1, 1])
    assert g.constants["c"].tolist() == [2**63 + 1, 1]
    with pytest.raises(op.Error, match="no rectangular array"):
        g.constant("d", [2**63 + 1, -1])


@pytest.mark.parametrize(
    "numbers", [[2**63, 1.0], [2**64, 0], [2**60, 0.5], [2**60, np.nan], [np.inf, 0], [None, 1], [2.0**63, 0]]
)
def test_numbers_that_do_not_fit_are_refused(numbers):
    with pytest.raises(op.Error) as as_input:
        op.plan(passing_on("i64"), backend="reference").run({"x": numbers})
    with pytest.raises(op.Error) as as_constant:
        op.Graph().constant("c", numbers, "i64")
    assert as_input.value.code == as_constant.value.code == "type-mismatch"


@pytest.mark.parametrize(
    ("dtype", "number"), [("f16", 7e4), ("bf16", 3.4e38), ("f32", 1e39), ("f64", 10**400)]
)
def test_a_constant_that_overflows_is_refused(dtype, number):
    with pytest.raises(op.Error, match="no rectangular array"):
        op.Graph().constant("c", [number], dtype)


@pytest.mark.parametrize(("dtype", "name"), [("f32", "float32"), ("bf16", "bfloat16")])
def test_torch_tensors_that_need_a_gradient(dtype, name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, 0], [-3, 0]], dtype=getattr(torch, name), requires_grad=True)[:, 0]
    g = op.Graph()
    g.output("y", g.input("x", dtype, [2]) - g.constant("c", tensor) / 2)
    g.output("z", g.inputs["x"] * tensor)
    outputs = op.plan(g, backend="reference").run({"x": tensor})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([0.75, -1.5], [2.25, 9])
    with pytest.raises(op.Error, match="no rectangular array"):
        g.constant("d", [tensor, tensor])
