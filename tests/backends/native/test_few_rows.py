"""Products of a few rows: by a run-time matrix, whose range they test as they read it, and by weights."""

import numpy as np
import pytest
from testkit.fusion import Sketch, assert_same_bits, expected
from testkit.matmul import CPUS

from opplanner.backends.native import compile_program
from opplanner.ir import Range, sliced
from opplanner.schedule import Guards

LIMITS = {"positive": Range(1, 2), "finite": Range(-np.inf, np.inf, finite=True)}


def assert_tests_each_element(product, shape, limits, steps, cpu=None):
    sketch = Sketch()
    matrix = sketch.input("f32", shape, limits)
    program = sketch.program(product(matrix, lambda *sizes: matrix.constant(np.ones(sizes))))
    executable = compile_program(program, Guards(ranges=program.ranges), 2, cpu)
    assert len(executable.schedule.steps) == steps
    run, x = executable.bind({}), np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    outputs, flagged = run([x])
    assert not flagged
    assert_same_bits(outputs, expected(program, [x]))
    for place in np.ndindex(*shape):
        wrong = x.copy()
        wrong[place] = 0.5 if limits.lo == 1 else np.inf
        assert run([wrong])[1], place


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("product", [lambda x, ones: ones(2, 19) @ x, lambda x, ones: x @ ones(21, 1)])
def test_in_one_pass(product, cpu):
    assert_tests_each_element(product, (19, 21), LIMITS["positive"], 1, cpu)


@pytest.mark.parametrize("limits", LIMITS)
def test_a_stack_of_matrices(limits):
    assert_tests_each_element(lambda x, ones: ones(3, 1, 9) @ x, (3, 9, 5), LIMITS[limits], 1)


@pytest.mark.parametrize(
    "product", [lambda x, ones: ones(9, 19) @ x, lambda x, ones: ones(1, 18) @ sliced(x, 0, 0, 18)]
)
def test_many_rows_or_a_part_of_the_matrix_leave_a_pass_of_its_own(product):
    assert_tests_each_element(product, (19, 21), LIMITS["positive"], 2)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("k", "n"), [(5, 3), (801, 45), (33, 97), (20, 370), (9, 1000)])
def test_weights_are_read_side_by_side_for_up_to_three_rows(cpu, k, n):
    sketch, rng = Sketch(), np.random.default_rng(0)
    x = sketch.input("f32", ["m", k])
    program = sketch.program(x @ x.constant(rng.standard_normal((k, n), np.float32)))
    executable = compile_program(program, Guards(), 1, cpu)
    for m in range(1, 5):
        arrays = [rng.standard_normal((m, k), np.float32)]
        assert_same_bits(executable.bind({"m": m})(arrays)[0], expected(program, arrays, {"m": m}))
