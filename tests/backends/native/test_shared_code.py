"""Layers that differ only in their numbers are compiled once."""

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, assert_same_bits, expected
from testkit.matmul import CPUS, arrays_for, weights

from opplanner.backends.native import compile_program


def layers(count):
    sketch = Sketch()
    x = sketch.input("f32", ["n", 19])
    for layer in range(count):
        x = (x @ weights(x, 19, 19) * (0.11 + layer / 100)).maximum(-0.0 if layer % 2 else -0.5 - layer)
        x = x / ((x * (3.5 + layer)).max(1) + (7.25 + layer))
        x = x + (x * (0.3 + layer)).sum(0) / 64
    return sketch.program(x)


@pytest.mark.parametrize("cpu", CPUS)
def test_more_layers_need_no_more_kernels(cpu):
    programs = [layers(5), layers(9)]
    few, many = (compile_program(program, all_guards(program), 2, cpu) for program in programs)
    assert len(many.libraries) == len(few.libraries)
    arrays = arrays_for(programs[1], {"n": 5})
    outputs, flagged = many.bind({"n": 5})(arrays)
    assert not flagged
    assert np.ptp(outputs[0]) > 0
    assert_same_bits(outputs, expected(programs[1], arrays, {"n": 5}))
