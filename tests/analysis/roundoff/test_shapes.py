from contextlib import nullcontext

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

# Each gives other elements for n = 0 than for n = 1.
USES = {
    "slice": lambda x, n: ops.slice(x, ops.cast(n, "i64"), np.array([3])),
    "reshape": lambda x, n: ops.reshape(x, ops.concat(ops.cast(n, "i64") + 1, np.array([-1]), axis=0)),
    "empty range": lambda x, n: ops.sum_all(ops.arange(0.0, n, 1.0)),
    "length of a range": lambda x, n: ops.shape_of(ops.arange(0.0, n + 2, 1.0)),
    "range to a size": lambda x, n: ops.shape_of(ops.arange(n, ops.cast(ops.shape_of(x), "f32"), 1.0)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("big", "is_exact"), [(2.0**24, False), (4.0, True)])
def test_a_shape_that_a_rounding_decides_leaves_no_bound(use, big, is_exact):
    graph = op.Graph()
    x = graph.input("x", "i64", ["size"] if use == "range to a size" else [6], range=(0, 100))
    one = graph.constant("big", [big]) + 1 - big  # f32 loses the 1 beside 2**24
    graph.output("y", USES[use](x, one))
    graph.output("other", x + 1)
    dims = {"size": (2, 9)} if use == "range to a size" else {}
    outputs = op.check(graph, dims=dims).to_dict()["outputs"]
    assert {name: x["error_bound"] for name, x in outputs.items()} == {
        "y": 0 if is_exact else None,
        "other": 0,
    }
    for claim in ("exact(y)", "error(y) <= 0.5"):
        with nullcontext() if is_exact else pytest.raises(op.Error, match="rests on a rounded number"):
            op.plan(graph, dims=dims, require=[claim], backend="reference")
