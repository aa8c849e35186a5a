"""The pointwise primitives on NumPy arrays, where their size changes how they are computed."""

import numpy as np
import pytest

from opplanner.ir import Prim
from opplanner.numerics import arrays


@pytest.mark.parametrize("amounts", [[0, 4], [-1, 2, 7, 9]])
def test_many_bytes_are_cut_into_fields(amounts):
    x = np.random.default_rng(0).integers(-128, 128, (9001, 1), np.int8)
    got = arrays.apply(Prim.SHIFT_RIGHT, *np.broadcast_arrays(x, np.int8(amounts)))
    assert got.tolist() == [[int(byte) >> min(max(n, 0), 7) for n in amounts] for byte in x.flat]
