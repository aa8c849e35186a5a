"""Convolutions, and products that write straight into the padded image that follows them."""

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, assert_same_bits, expected
from testkit.matmul import CPUS, arrays_for, weights

from opplanner.backends.native import compile_program
from opplanner.ir import concat, windowed
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.steps import DepthwiseStep


def padded(x):
    for axis in (1, 2):
        edge = x.constant(np.zeros((1, 1, 1, 1))).broadcast((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = concat([edge, x, edge], axis)
    return x


def depthwise(x, filters, stride):
    batch, height, width, channels = x.shape
    down, across = (height - 3) // stride + 1, (width - 3) // stride + 1
    windows = windowed(windowed(x, 1, down, 3, stride), 2, across, 3, stride).move_axis(3, -1)
    places = batch * down * across
    products = windows.reshape((places, 9, channels)).move_axis(2, 0) @ filters
    return products.move_axis(0, 1).reshape((batch, down, across, channels))


def block(channels, stride, filters_are_given):
    sketch = Sketch()
    x = sketch.input("f32", ["a", 5, 9, 4])
    filters = sketch.input("f32", [channels, 9, 1]) if filters_are_given else weights(x, channels, 9, 1)
    wide = (x @ weights(x, 4, channels)).maximum(0)
    return sketch.program(depthwise(padded(wide), filters, stride) + weights(x, channels))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("form", [(3, 1, False), (53, 2, True), (1061, 1, False)])
def test_same_bits_as_the_reference(cpu, form):
    program = block(*form)
    executable = compile_program(program, Guards(), 2, cpu)
    assert isinstance(executable.schedule.steps[-1], DepthwiseStep)
    for sizes in ({"a": 0}, {"a": 1}, {"a": 2}):
        arrays = arrays_for(program, sizes)
        assert_same_bits(executable.bind(sizes)(arrays)[0], expected(program, arrays, sizes))


def test_the_padded_image_is_the_only_buffer():
    assert len(schedule_of(block(16, 1, False), Guards(), special_products=True).buffers) == 1


def test_an_overflow_in_the_last_channel_raises_the_flag():
    sketch = Sketch()
    program = sketch.program(
        depthwise(sketch.input("f32", [1, 4, 5, 19]), sketch.input("f32", [19, 9, 1]), 1)
    )
    run = compile_program(program, all_guards(program)).bind({})
    image, filters = np.full((1, 4, 5, 19), 1e30, np.float32), np.ones((19, 9, 1), np.float32)
    assert not run([image, filters])[1]
    filters[18, 8] = 1e10
    assert run([image, filters])[1]


@pytest.mark.parametrize("row", [0, 41, 48])
def test_an_overflow_in_any_row_of_a_short_product_raises_the_flag(row):
    sketch = Sketch()
    x = sketch.input("f32", [49, 8])
    program = sketch.program((x @ x.constant(np.eye(8, 21, 13) * 1e10)).maximum(0))
    run, rows = compile_program(program, all_guards(program)).bind({}), np.ones((49, 8), np.float32)
    assert not run([rows])[1]
    rows[row, 7] = 1e30
    assert run([rows])[1]


def test_a_part_that_is_also_an_output_keeps_its_memory():
    sketch = Sketch()
    x = sketch.input("f32", [3, 4])
    product = x @ weights(x, 4, 4)
    inner, shared = concat([x @ weights(x, 4, 5), product], 1), concat([x, x], 0)
    program = sketch.program(concat([inner, inner], 0), product, shared, concat([shared, shared + 1], 1))
    arrays = arrays_for(program, {})
    assert_same_bits(compile_program(program, Guards()).bind({})(arrays)[0], expected(program, arrays))
