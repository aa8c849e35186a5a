"""A tensor without elements goes through every operator, or is refused with a code."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.graph.operator import registry


@pytest.mark.parametrize(
    "cut", [np.s_[:, :0], np.s_[:0], np.s_[:, 3:1], np.s_[:, 1:3:-1], np.s_[:, :0, None]]
)
def test_an_empty_slice_of_a_value_with_ends_by_channel(cut):
    g = op.Graph()
    x = g.input("x", "f32", ["n", 4], range=(0, 1))
    g.output("y", (ops.layer_norm(x) * np.float32([1, 2, 3, 4]))[cut])
    assert op.check(g).verdict == "proved"
    ones = np.ones((2, 4), np.float32)
    assert op.plan(g, backend="reference").run({"x": ones})["y"].shape == ones[cut].shape


def emptied(operator, sample, axis):
    """The sample's graph, with an axis of its first input, and those of equal length in others, cut to 0."""
    g, operands = op.Graph(), []
    length = sample.inputs[0].shape[axis]
    for place, array in enumerate(sample.inputs):
        if array is None or (place and array.dtype.kind != "f"):
            operands.append(array)
            continue
        x = g.input(f"x{place}", array.dtype.name, array.shape, range=(0, 1))
        if array.dtype.kind == "f":
            x = x + np.arange(array.size, dtype=array.dtype).reshape(array.shape)
        operands.append(x[tuple(slice(0 if size == length else None) for size in array.shape)])
    results = operator(*operands, **sample.attributes)
    g.output("y", results[0] if isinstance(results, tuple) else results)
    return g


@pytest.mark.parametrize("name", sorted(name for name, x in registry().items() if x.is_shipped))
@pytest.mark.usefixtures("no_suggested_domain")
def test_every_operator_takes_or_refuses_an_empty_tensor(name):
    operator = registry()[name]
    sample = next(x for x in operator.samples(np.random.default_rng(0)) if not x.error)
    for axis in range(sample.inputs[0].ndim):
        try:
            g = emptied(operator, sample, axis)
        except op.Error:
            continue
        report = op.check(g)
        if report.verdict == "proved":
            inputs = {name: np.ones(x.shape, bool) for name, x in g.inputs.items()}
            shape = op.plan(g, backend="reference").run(inputs)["y"].shape
            # A size that is not a number depends on the data.
            assert all(a == b or isinstance(b, str) for a, b in zip(shape, g.outputs["y"].shape, strict=True))
