"""Views, gathers and joins, read through each kind of load, against NumPy."""

import numpy as np
import pytest
from testkit.fusion import Sketch, compiled, targets

from opplanner.ir import concat, size_tensor, sliced
from opplanner.schedule import Guards

CASES = {
    "reversed": (lambda x: sliced(x, 2, x.shape[2] - 1, x.shape[2], -1), lambda x: x[..., ::-1]),
    "every second": (lambda x: sliced(x, 2, 1, x.shape[2] // 2, 2), lambda x: x[..., 1::2]),
    "every third": (lambda x: sliced(x, 2, 2, x.shape[2] // 3, 3), lambda x: x[..., 2::3]),
    "transposed": (lambda x: x.transpose([2, 0, 1]), lambda x: x.transpose(2, 0, 1)),
    "merged": (lambda x: x.transpose([0, 2, 1]).reshape([3, x.count([1, 2])]), lambda x: x.mT.reshape(3, -1)),
    "taken": (lambda x: x.take(size_tensor(x, [0, -1, 1]), 2), lambda x: x[..., [0, -1, 1]]),
    "joined": (lambda x: concat([x, -x], 2), lambda x: np.concatenate([x, -x], 2)),
}


@pytest.mark.parametrize("width", [77, "n"])
@pytest.mark.parametrize(
    ("dtype", "target"), [("f32", targets()[0]), ("i16", targets()[1])], ids=["f32", "i16"]
)
def test_views(dtype, target, width):
    sketch = Sketch()
    x = sketch.input(dtype, [3, 45, width])
    program = sketch.program(*(build(x) for build, _ in CASES.values()))
    array = np.arange(1, 3 * 45 * 77 + 1).astype(x.dtype.numpy).reshape(3, 45, 77)
    got, flagged = compiled(program, Guards(), target, threads=2).bind({"n": 77})([array])
    assert not flagged
    for ours, (name, (_, in_numpy)) in zip(got, CASES.items(), strict=True):
        np.testing.assert_array_equal(ours, in_numpy(array), name)
