"""An earlier binding is revised when sizes grow a little, as they do with each token."""

import numpy as np
import pytest
from testkit.fusion import Sketch, assert_same_bits, expected
from testkit.matmul import arrays_for, softmax, weights

from opplanner.backends.native import compile_program
from opplanner.backends.native.executable import BoundProgram
from opplanner.ir import DType, concat, sliced
from opplanner.ir.known import size_tensor
from opplanner.schedule import Guards, schedule_of
from opplanner.shapes import element_count, symbol


def attending(sketch):
    """Four layers, each of which lengthens its cache and tells the length."""
    x, presents = sketch.input("f32", ["m", 8]).unsqueeze([0]), []
    x = x.broadcast((6, *x.shape[1:]))
    lengths = size_tensor(x, [symbol("n")] * 8)
    for _ in range(4):
        new = sliced(x, 0, 0, 2) @ weights(x, 8, 8)
        presents.append(cache := concat([sketch.input("f32", [2, "n", 8]), new], 1))
        n = cache.shape[1]
        repeated = cache.unsqueeze([1]).broadcast((2, 3, n, 8)).reshape((6, n, 8))
        x = softmax(x @ (repeated.transpose((0, 2, 1)) * 0.25)) @ (repeated * 0.5).minimum(1).exp()
        x = x + ((x > 0).cast(DType.I64) * lengths).cast(DType.F32) / 999
    return x, *presents


def test_every_binding_stays_right_and_most_are_revisions():
    sketch = Sketch()
    program = sketch.program(*attending(sketch))
    executable = compile_program(program, Guards(), 2)
    assert len(executable.look_alikes) < len(executable.launches) * 0.7
    # At 512 a copy of the cache has only whole pieces, and from 9 rows on the keys are packed.
    lengths = [(1, n) for n in (509, 510, 511, 512, 513, 570, 0, 1, 2, 3)] + [(m, 3) for m in (7, 8, 9, 10)]
    sizes = [{"m": m, "n": n} for m, n in lengths]
    bindings = [executable.bind(x) for x in sizes]
    for given, bound in zip(sizes, bindings, strict=True):
        arrays = arrays_for(program, given)
        want = expected(program, arrays, given)
        assert np.isfinite(want[0]).all()
        assert_same_bits(bound(arrays)[0], want)
    assert bindings[4].layout is bindings[5].layout is not bindings[6].layout


def test_a_buffer_that_outgrows_its_room_moves():
    sketch = Sketch()
    x = sketch.input("f32", ["n", 500])
    program = sketch.program((x.exp() @ weights(x, 500, 500)).exp() @ weights(x, 500, 2))
    executable, layouts = compile_program(program, Guards()), set()
    for sizes in ({"n": n} for n in (100, 110, 120, 130, 145, 160)):
        arrays, bound = arrays_for(program, sizes), executable.bind(sizes)
        assert_same_bits(bound(arrays)[0], BoundProgram(executable, sizes)(arrays)[0])
        layouts.add(bound.layout.total)
    assert len(layouts) == 3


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
