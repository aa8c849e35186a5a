"""A flag for every bad element, wherever it vanishes later, and none on ordinary data."""

import math

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, require_true, run

from opplanner.backends.native import compile_program
from opplanner.ir import DType, Range, gathered, sliced, var_of, where
from opplanner.schedule import Guards

SHAPE = (5, 131)
ABSORBERS = {
    "max": lambda x: x.max(1),
    "min of columns": lambda x: x.min(0),
    "exp": lambda x: x.exp(),
    "divisor": lambda x: 1 / x,
    "sum": lambda x: x.sum(),
    "clip": lambda x: x.maximum(-1).minimum(1),
    "comparison": lambda x: x < 0,
    "slice": lambda x: sliced(x, 1, 0, 3) * 2,
    "masked rows": lambda x: where(x.iota((5, 1)) < 2, x, 0).sum(0),
    "replaced": lambda x: where(x.is_nan(), 0, x).max(),
    "unused": lambda x: x.constant(1),
}


@pytest.mark.parametrize("absorb", ABSORBERS.values(), ids=ABSORBERS)
def test_an_input_that_is_not_finite(absorb):
    sketch = Sketch()
    program = sketch.program(absorb(sketch.input("f32", SHAPE)))
    bound = compile_program(program, Guards(ranges=program.ranges)).bind({})
    assert not bound([np.ones(SHAPE, np.float32)])[1]
    for place in (0, 130, 300, 5 * 131 - 1):
        for bad in (math.nan, -math.nan, math.inf, -math.inf):
            x = np.ones(SHAPE, np.float32)
            x.flat[place] = bad
            assert bound([x])[1], (place, bad)


@pytest.mark.parametrize("name", ["max", "exp", "divisor", "clip", "comparison"])
def test_an_overflow_that_is_absorbed(name):
    sketch = Sketch()
    product = sketch.input("f32", SHAPE) * -4
    program, x = sketch.program(ABSORBERS[name](product)), np.ones(SHAPE, np.float32)
    bound = compile_program(program, Guards(frozenset([var_of(product)]))).bind({})
    assert not bound([x])[1]
    x[-1, -1] = 3e38
    assert bound([x])[1]


def test_an_additive_mask_raises_no_flag_but_an_overflow_beside_it_does():
    sketch = Sketch()
    x = sketch.input("f32", [2, 3])
    scores = x + x.constant(np.array([3e38, 0, -np.inf]))
    weights = (scores - scores.max(1)).exp()
    program = sketch.program(weights / weights.sum(1))
    ones = np.ones((2, 3), np.float32)
    assert not run(program, [ones], guards=all_guards(program))[1]
    assert run(program, [ones * 3e38], guards=all_guards(program))[1]


def test_a_hazard_that_is_selected_away_raises_no_flag():
    sketch = Sketch()
    x = sketch.input("f32", [4])
    program = sketch.program(where(x < 1, 0, (x.log() * 2).cast(DType.I64)), where(x < -1, 0, x.sqrt()))
    assert not run(program, [np.array([0, 1, 2, -5], np.float32)], guards=all_guards(program))[1]
    assert run(program, [np.array([0, 1, 2, -0.5], np.float32)], guards=all_guards(program))[1]


@pytest.mark.parametrize(
    ("dtype", "limits", "inside", "outside"),
    [
        ("i64", Range(0, 1), [0, 1], [2, -1, -(2**63)]),
        ("u8", Range(3, 200), [3, 200], [2, 201]),
        ("bool", Range(1, 1), [True], [False]),
        ("f32", Range(-2.0, 2.0), [-2, 2], [2.001, -2.001, math.nan, math.inf]),
        ("f16", Range(1.0, 2.0, finite=False), [1, math.nan, -math.inf], [0, 2.002]),
    ],
)
def test_ranges(dtype, limits, inside, outside):
    sketch = Sketch()
    program = sketch.program(sketch.input(dtype, [67], limits))
    bound = compile_program(program, all_guards(program)).bind({})
    for value in (*inside, *outside):
        x = np.full(67, inside[0], DType(dtype).numpy)
        x[-1] = value
        assert bound([x])[1] == any(value is bad for bad in outside), value


@pytest.mark.parametrize(("shape", "axis"), [([3, 50], 1), ([50, 3], 0), ([20_000], 0)])
def test_an_integer_sum_that_wraps(shape, axis):
    sketch = Sketch()
    x = sketch.input("i64", shape)
    for program in (sketch.program(x.sum(axis)), sketch.program(x.cumsum(axis))):
        bound = compile_program(program, all_guards(program)).bind({})
        fitting = (2**63 - 1) // shape[axis]
        assert not bound([np.full(shape, fitting)])[1]
        assert bound([np.full(shape, fitting + 1)])[1]


def test_a_false_check():
    sketch = Sketch()
    x = sketch.input("i32", [3, 40])
    require_true(x.sum(1) > 0, "all-padding-row", "A row must have a token", "Add one.")
    program, ones = sketch.program(x), np.ones((3, 40), np.int32)
    assert not run(program, [ones], guards=all_guards(program))[1]
    ones[2] = 0
    assert run(program, [ones], guards=all_guards(program))[1]


@pytest.mark.parametrize("table_shape", [[4], [4, 33], [4, "a"]])
def test_an_index_is_tested_unchecked_and_even_where_it_picks_nothing(table_shape):
    sketch = Sketch()
    program = sketch.program(gathered(sketch.input("f32", table_shape), sketch.input("i64", [9])))
    bound = compile_program(program, Guards()).bind({"a": 0})
    table = np.zeros([0 if size == "a" else size for size in table_shape], np.float32)
    for index in (-4, 3, 4, -5, 2**62, -(2**63)):
        assert bound([table, np.array([0] * 8 + [index])])[1] == (index not in (-4, 3))


def test_a_division_by_zero_is_tested_where_its_result_is_not_used():
    sketch = Sketch()
    program = sketch.program(sliced(sketch.input("i32", [6]) // sketch.input("i32", [6]), 0, 0, 2))
    assert run(program, [np.ones(6, np.int32), np.array([1, 1, 1, 1, 1, 0], np.int32)])[1]


def test_a_fault_that_feeds_only_a_proved_check():
    sketch = Sketch()
    k = sketch.input("i64", [1])
    require_true(k % k <= 0, "claim", "The remainder must not be positive", "Use another k.")
    program = sketch.program(-k)
    bound = compile_program(program, Guards(ranges=program.ranges)).bind({})
    assert [bound([np.array([value])])[1] for value in (0, 1)] == [True, False]


def test_a_hazard_among_constants_flags_every_run():
    sketch = Sketch()
    x = sketch.input("f32", [2])
    program = sketch.program(x.minimum(x.constant(np.array([1, 3e38])) * 2))
    assert run(program, [np.ones(2, np.float32)], guards=all_guards(program))[1]
    assert not run(program, [np.ones(2, np.float32)])[1]
