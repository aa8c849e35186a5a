"""Row kernels whose passes overlap: the plain kernel's bits, every flag, and none from the first turns."""

import numpy as np
import pytest
from testkit.fusion import Sketch, all_guards, assert_same_bits, compiled, expected, targets

WIDE = targets()[1]  # has the registers for any of these


def softmax(x):
    weights = (x - x.max(1)).exp()
    return [weights * (1 / weights.sum(1))]


def layer_norm(x):
    centred = x - x.mean(1)
    variance = (centred * centred).mean(1)
    return [centred / variance.sqrt(), variance]


def running_shares(x):
    whole = abs(x * 1000).cast("i64")
    return [whole.cumsum(1) * 100 // (whole.sum(1) + 1)]


def overlapping(formula, width, threads):
    sketch = Sketch()
    program = sketch.program(*formula(sketch.input("f32", ["rows", width])))
    executable = compiled(program, all_guards(program), WIDE, threads)
    assert any(getattr(launch.kernel, "overlaps", False) for launch in executable.launches)
    return program, executable


@pytest.mark.parametrize(("width", "threads"), [(77, 1), ("n", 3)])
@pytest.mark.parametrize("formula", [softmax, layer_norm, running_shares])
def test_bits(formula, width, threads):
    program, executable = overlapping(formula, width, threads)
    for rows, length in ((1, 5), (16, 2), (17, 64), (49, 4096 + 33), (1001, 130)):
        sizes = {"rows": rows, "n": length}
        arrays = [np.random.default_rng(rows).standard_normal((rows, sizes.get(width, width)), np.float32)]
        got, flagged = executable.bind(sizes)(arrays)
        assert not flagged
        assert_same_bits(got, expected(program, arrays, sizes))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("formula", "bad"), [(softmax, np.inf), (layer_norm, 3e38), (layer_norm, 1)])
def test_every_row_can_raise_the_flag(formula, bad, threads):
    bound = overlapping(formula, 600, threads)[1].bind({"rows": 40})
    for row in range(40):
        x = np.random.default_rng(0).standard_normal((40, 600), np.float32)
        x[row] = 1
        x[row, 599] = bad  # with 1, only the last pass goes wrong: it divides by 0
        assert bound([x])[1], row
