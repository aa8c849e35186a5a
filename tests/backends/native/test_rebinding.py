"""A binding takes over from the one before it when sizes grow a little, as they do with each token."""

import pytest
from testkit.fusion import Sketch, assert_same_bits, expected
from testkit.matmul import arrays_for, softmax, weights

from opplanner.backends.native import compile_program
from opplanner.ir import sliced
from opplanner.schedule import Guards, schedule_of
from opplanner.shapes import element_count


def attending(sketch):
    x, cache = sketch.input("f32", ["m", 8]), sketch.input("f32", [2, "n", 8])
    n = cache.shape[1]
    repeated = cache.unsqueeze([1]).broadcast((2, 3, n, 8)).reshape((6, n, 8))
    return softmax((x @ weights(x, 8, 8)) @ (repeated.transpose((0, 2, 1)) * 0.25)) @ repeated.exp()


def test_every_binding_stays_right_and_shares_what_does_not_change():
    sketch = Sketch()
    program = sketch.program(attending(sketch))
    executable = compile_program(program, Guards(), 2)
    lengths = [(1, n) for n in (900, 901, 902, 1000, 1100, 1200, 1300, 1400, 7, 8, 9)] + [(2, 9), (1, 9)]
    sizes = [{"m": m, "n": n} for m, n in lengths]
    bindings = [executable.bind(x) for x in sizes]
    for given, bound in zip(sizes, bindings, strict=True):
        arrays = arrays_for(program, given)
        assert_same_bits(bound(arrays)[0], expected(program, arrays, given))
    assert bindings[2].calls[0] is bindings[1].calls[0]
    assert bindings[1].layout is bindings[3].layout is not bindings[7].layout


@pytest.mark.parametrize("scaled", [lambda x: x * 0.25, lambda x: 1 / x, lambda x: x.exp()])
def test_keys_are_scaled_before_they_are_repeated(scaled):
    sketch = Sketch()
    x, cache = sketch.input("f32", [6, 1, 8]), sketch.input("f32", [2, 50, 8])
    repeated = cache.unsqueeze([1]).broadcast((2, 3, 50, 8)).reshape((6, 50, 8))
    program = sketch.program(
        x @ scaled(repeated.transpose((0, 2, 1))), x @ (sliced(cache, 0, 1, 1).transpose((0, 2, 1)) * 3)
    )
    schedule = schedule_of(program, Guards(), special_products=True)
    assert [element_count(buffer.var.shape) for buffer in schedule.buffers] == [800, 400]
    arrays = arrays_for(program, {})
    assert_same_bits(compile_program(program, Guards()).bind({})(arrays)[0], expected(program, arrays))
