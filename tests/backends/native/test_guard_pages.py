"""Every buffer lies against a page that cannot be touched, so a stray access kills the test run."""

import numpy as np
import pytest
from testkit.fences import fenced, fenced_bytes
from testkit.fusion import assert_same_bits, expected
from testkit.matmul import CASES, SIZES, arrays_for, program_of

from opplanner.backends.native import compile_program, executable
from opplanner.backends.native.execution import pool
from opplanner.backends.native.products import packing
from opplanner.schedule import Guards


@pytest.mark.parametrize("case", CASES)
def test_no_kernel_leaves_its_buffers(case, monkeypatch):
    for module in (pool, executable, packing):
        monkeypatch.setattr(module, "aligned_bytes", fenced_bytes)
    program = program_of(case)
    compiled = compile_program(program, Guards())
    for sizes in (SIZES[0], SIZES[1], SIZES[4], {"a": 1, "b": 19, "n": 33}):
        arrays, bound = arrays_for(program, sizes), compiled.bind(sizes)
        want = expected(program, arrays, sizes)
        for at_end in (True, False):
            monkeypatch.setattr(
                pool, "_idle", []
            )  # a new team has just the scratch memory that was asked for
            working = fenced_bytes(bound.layout.total, at_end)
            inputs = [fenced(x, at_end) for x in arrays]
            outputs = [fenced(np.zeros_like(y), at_end) for y in want]
            bound._table.run(working, *inputs, *outputs)
            assert_same_bits(outputs, want)
