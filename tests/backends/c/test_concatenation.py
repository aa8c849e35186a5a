"""Products that write straight into their part of nested concatenations."""

import numpy as np
import pytest
from testkit.c_programs import SANITIZED, Batch
from testkit.fusion import Sketch
from testkit.matmul import arrays_for, weights

from opplanner.ir import concat

pytestmark = pytest.mark.tools


def test_bits_and_overflow(tmp_path):
    sketch, batch, sizes = Sketch(), Batch(tmp_path), {"a": 2}
    x = sketch.input("f32", ["a", 3, 4])
    with sketch.builder.at("scaled"):
        inner = concat([x, (x @ weights(x, 4, 5) * 1e30).maximum(0)], 2)
    program = sketch.program(concat([x @ weights(x, 4, 9), inner], 1) + 1)
    (ordinary,) = arrays_for(program, sizes)
    batch.add_program("joined", program, [(sizes, [ordinary]), (sizes, [ordinary * np.float32(1e20)])])
    assert [bool(trial.error) for trial in batch.trials] == [False, True]
    batch.check(SANITIZED)
