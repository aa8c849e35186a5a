"""Sorts and scatters on both backends, against Python's own sort and a plain loop."""

import math
import operator

import numpy as np
import pytest
from testkit.fusion import Sketch, assert_same_bits, compiled, edge_values, expected, targets

from opplanner.ir import DType, Prim
from opplanner.ir.ordering import scattered, sorting_order
from opplanner.schedule import Guards


def on_both(program, executable, arrays, sizes):
    got, flagged = executable.bind(sizes)(arrays)
    assert not flagged
    assert_same_bits(got, expected(program, arrays, sizes))
    return got


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.I64, DType.U8])
def test_sorts_are_stable_and_count_nan_as_greatest(dtype):
    sketch = Sketch()
    x = sketch.input(dtype, [2, "n", 3])
    program = sketch.program(sorting_order(x, 1), sorting_order(x, 1, descending=True))
    executable = compiled(program, Guards(), targets()[0], threads=3)
    for length in (0, 1, 2, 7, 64, 3001):
        keys = np.random.default_rng(length).choice(edge_values(dtype), (2, length, 3))
        row = [(1, 0) if key != key else (0, key) for key in keys[1, :, 2].tolist()]
        for got, descending in zip(on_both(program, executable, [keys], {"n": length}), (0, 1), strict=True):
            assert got[1, :, 2].tolist() == sorted(range(length), key=row.__getitem__, reverse=descending)


@pytest.mark.parametrize(
    ("prim", "combine", "start"),
    [
        (Prim.SCATTER_SUM, operator.add, 0.0),
        (Prim.SCATTER_PROD, operator.mul, 1.0),
        (Prim.SCATTER_MAX, max, -math.inf),
    ],
)
def test_scatters_are_chains_from_first_to_last(prim, combine, start):
    sketch, rng = Sketch(), np.random.default_rng(0)
    x, places = sketch.input("f64", [3, "n", 2]), sketch.input("i64", ["n", 1])
    program = sketch.program(scattered(prim, x, places, 1, 5), scattered(prim, x.cast("i64"), places, 1, 5))
    executable = compiled(program, Guards(), targets()[0], threads=2)
    for length in (0, 1, 40):
        updates = rng.standard_normal((3, length, 2)) * 2.0 ** rng.integers(-20, 20, (3, length, 2))
        positions = rng.integers(-2, 7, (length, 1))
        wanted = dict.fromkeys(range(-2, 7), start)
        for position, update in zip(positions.flat, updates[2, :, 1], strict=True):
            wanted[position] = combine(wanted[position], update)
        got = on_both(program, executable, [updates, positions], {"n": length})[0]
        assert got[2, :, 1].tolist() == [wanted[position] for position in range(5)]
    on_both(program, executable, [rng.choice(edge_values(DType.F64), updates.shape), positions], {"n": 40})
    on_both(program, executable, [rng.choice([0.0, -0.0], updates.shape), positions], {"n": 40})


@pytest.mark.parametrize(("dtype", "large"), [("i8", 100), ("u64", 2**63), ("f64", 1e308)])
def test_a_guard_fires_where_updates_meet_and_overflow(dtype, large):
    sketch = Sketch()
    y = scattered(Prim.SCATTER_SUM, sketch.input(dtype, [2]), sketch.input("i64", [2]), 0, 3)
    program = sketch.program(y)
    run = compiled(program, Guards(frozenset(program.vars)), targets()[0]).bind({})
    updates = np.full(2, large, DType(dtype).numpy)
    assert [run([updates, np.array(places)])[1] for places in ([0, 1], [1, 1])] == [False, True]
