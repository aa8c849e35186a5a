"""Indexing against NumPy: on a `Tensor`, in an expression and on a `Value`."""

import itertools
import random

import numpy as np
import pytest
from testkit.catalogue import refusal, run
from testkit.sketch import Sketch

import opplanner as op
from opplanner.backends import reference
from opplanner.ir import DType, var_of
from opplanner.shapes import Sym, evaluate, symbol

n = symbol("n")
BOX = np.arange(24).reshape(2, 3, 4)
ENDS = [None, None, *range(-5, 6), 10**30, -(10**30), np.int8(2)]


def random_key(rng, ends=ENDS):
    def part():
        steps = [None, None, 1, 2, 3, -1, -2, 10**30, -(10**30)]
        return rng.choice([rng.choice(ends), slice(rng.choice(ends), rng.choice(ends), rng.choice(steps))])

    key = [part() for _ in range(rng.randrange(4))]
    if rng.random() < 0.3:
        key.insert(rng.randrange(len(key) + 1), ...)
    return key[0] if len(key) == 1 else tuple(key)


def at(key, sizes):
    if isinstance(key, tuple):
        return tuple(at(part, sizes) for part in key)
    if isinstance(key, slice):
        return slice(*at((key.start, key.stop, key.step), sizes))
    return evaluate(key, sizes) if isinstance(key, Sym) else key


def by_numpy(x, key):
    """None where an index is out of range."""
    try:
        return x[key]
    except (IndexError, OverflowError):
        return None


def test_a_tensor_of_any_size_is_indexed_as_numpy_does():
    rng, compared = random.Random(0), 0
    for _ in range(300):
        key, sketch = random_key(rng, [*ENDS, n, n - 1, -n, n // 2, 2 - n]), Sketch(n=(0, 4), m=(0, 2))
        x = sketch.input("x", ["n", 3, "m"], dtype=DType.I64)
        try:
            y = x[key]
        except op.Error as error:
            y, code = None, error.code
        for rows, columns in itertools.product(range(5), (0, 2)):
            sizes, array = {"n": rows, "m": columns}, np.arange(rows * 3 * columns).reshape(rows, 3, columns)
            wanted = by_numpy(array, at(key, sizes))
            if y is None:
                assert (wanted, code) == (None, "index-out-of-range"), key
            elif all(check.condition.holds(sizes) for check in sketch.builder.checks):
                assert np.array_equal(reference.evaluate([var_of(y)], {"x": array}, sizes)[0], wanted), key
                compared += 1
            else:
                assert wanted is None, (key, sizes)
    assert compared > 1500


def test_a_value_is_indexed_as_numpy_does_and_keeps_its_scale():
    rng, graph, wanted = random.Random(1), op.Graph(), {}
    x = graph.input("x", "i64", ["n", 3, 4], scale=100)
    for number in range(60):
        if (array := by_numpy(BOX, key := random_key(rng))) is not None:
            graph.output(f"y{number}", y := x[key])
            wanted[f"y{number}"] = array
            assert y.scale == 100
    found = op.plan(graph, backend="reference").run({"x": BOX})
    assert [name for name in wanted if not np.array_equal(found[name], wanted[name])] == []


def test_both_backends_index_and_refuse_alike():
    assert np.array_equal(run(lambda x: x[-1, ::-2, None, 1:], BOX), BOX[-1, ::-2, None, 1:])
    assert refusal(lambda x: x[:, 3], BOX).code == "index-out-of-range"


@pytest.mark.parametrize(
    ("key", "code"),
    [
        *((key, "bad-inputs") for key in (0.5, True, "0", [0], np.array([0, 1]), (..., ...))),
        *((slice(*parts), "bad-inputs") for parts in ((0, 1, 0), (0.5,), (True,), (0, 1, n))),
        ((0, 0, 0), "axis-out-of-range"),
    ],
    ids=str,
)
def test_bad_indices_are_refused(key, code):
    for x in (Sketch().input("x", [2, 3]), op.Graph().input("x", "f32", [2, 3])):
        with pytest.raises(op.Error, match=code):
            x[key]


def test_nothing_is_indexed_by_a_tensor_or_iterated():
    for x in (Sketch().input("x", [2], dtype=DType.I64), op.Graph().input("x", "i64", [2])):
        with pytest.raises(op.Error, match="gather"):
            x[x]
        with pytest.raises(TypeError):
            list(x)


@pytest.fixture(scope="module")
def doubling():
    graph = op.Graph()
    graph.output("y", graph.input("x", "i64", ["n", 3], range=(-9, 9), scale=10) * 2)
    return graph


def unproved(graph, **spec):
    return {o.kind: o.status for o in op.check(graph, **spec).obligations if o.status != "proved"}


def test_an_assumption_about_a_part_says_nothing_of_the_rest(doubling):
    spec = {"assume": ["x[:, 0] >= 0"], "require": ["y[:, 1] >= 0", "scale(y[0]) == 10"]}
    assert unproved(doubling, **spec) == {"value-claim": "refuted"}
    plan = op.plan(doubling, **spec)
    assert plan.run({"x": [[0, 1, -1]]})["y"].tolist() == [[0, 2, -2]]
    with pytest.raises(op.GuardError, match="outside-domain"):
        plan.run({"x": [[-1, 1, 1]]})


def test_an_index_that_some_sizes_lack_is_an_obligation(doubling):
    assert unproved(doubling, require=["y[1] <= 18"]) == {"index-out-of-range": "refuted"}
    assert unproved(doubling, assume=["x[1] >= 0"]) == {"index-out-of-range": "unknown"}
    assert unproved(doubling, assume=["x[1] >= 0", "n >= 2"], require=["y[n - 1] <= 18"]) == {}
    with pytest.raises(op.GuardError, match="index-out-of-range"):
        op.plan(doubling, assume=["x[1] >= 0"]).run({"x": [[0, 0, 0]]})
