"""Weights that the prover computes are those of the program, although it reuses their memory."""

import numpy as np
import pytest
from testkit.fusion import Sketch

from opplanner.analysis.ranges.rules.constants import Weights
from opplanner.ir import DType


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, steps: (x - 8) * steps,
        lambda x, steps: (x - steps) * x,
        lambda x, steps: (y := x * steps) * y - y,
        lambda x, steps: (x + 1) * x.reshape((2000, 200)).reshape((200, 2000)) + steps,
        lambda x, steps: (steps - x) * steps,
    ],
)
def test_they_equal_numpy_s(formula):
    rng, sketch = np.random.default_rng(0), Sketch()
    codes, steps = rng.integers(0, 16, (200, 2000), np.uint8), rng.standard_normal((200, 1), np.float32)
    x = sketch.input("f32", [1])
    formed = formula(x.constant(codes, DType.U8).cast(DType.F32), x.constant(steps))
    weights = Weights.of(*sketch.program(formed).outputs.values())
    for _ in range(2):
        np.testing.assert_array_equal(weights.array(), formula(codes.astype(np.float32), steps))
