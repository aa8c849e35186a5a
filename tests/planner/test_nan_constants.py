"""A NaN among the weights is a finding at the node that lets it through, and nowhere else."""

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

BACKENDS = ["reference", "native"]


def graph_of(body, rows=2, dtype="f32", index=(0, 0)):
    """The last row of w holds a NaN in its last column. A large w is not folded."""
    g = op.Graph()
    weights = np.ones((rows, 2))
    weights[-1, -1] = np.nan
    x, i = g.input("x", dtype, [2], range=(0, 1)), g.input("i", "i64", [1], range=index)
    g.output("y", body(x, g.constant("w", weights, dtype), i))
    return g


def run(g, backend, i=0, **options):
    return op.plan(g, backend=backend, **options).run({"x": [1.0, 1.0], "i": [i]})["y"]


LET_THROUGH = {
    "product": lambda x, w, i: ops.tanh(ops.matmul(w, x, name="first")),
    "comparison": lambda x, w, i: ops.less(x, w, name="first"),
    "constants alone": lambda x, w, i: ops.exp(w, name="first"),
    "second reader": lambda x, w, i: ops.where(ops.is_nan(w), x, w) + ops.add(x, w, name="first"),
    "wrong branch": lambda x, w, i: ops.where(ops.is_nan(w), w, x, name="first"),
}
HELD_BACK = {
    "slice": lambda x, w, i: x * w[:1],
    "column": lambda x, w, i: x[0] * w[:, 0],
    "row by index": lambda x, w, i: x * ops.gather(w, i),
    "cleaned": lambda x, w, i: ops.where(ops.is_nan(w), 0.0, w) @ x,
    "cleaned later": lambda x, w, i: ops.where(ops.is_nan(x * w), 0.0, x * w),
    "test elsewhere": lambda x, w, i: ops.where(ops.is_nan(w), 0.0, x * w),
    "stored mask": lambda x, w, i: ops.where(np.array([True, False]), w, 0.0) * x,
    "never selected": lambda x, w, i: ops.where(x > 2, w, x),
    "only tested": lambda x, w, i: ops.is_nan(w),
    "skipped": lambda x, w, i: ops.max_all(w[::-1, ::-1]) + x,
}


@pytest.mark.parametrize(("rows", "dtype"), [(2, "f32"), (99, "f16")])
@pytest.mark.parametrize("case", LET_THROUGH)
def test_nan_that_gets_through_is_refuted_and_guarded(case, rows, dtype):
    g = graph_of(LET_THROUGH[case], rows, dtype)
    found = {o.id: o.status for o in op.check(g).obligations if o.status != "proved"}
    assert found == {"nan-constant@first": "refuted"}
    for backend in BACKENDS:
        with pytest.raises(op.Error, match="from w holds NaN") as caught:
            run(g, backend)
        assert (caught.value.code, caught.value.node) == ("nan-constant", "first")


@pytest.mark.parametrize(("rows", "dtype"), [(2, "f32"), (99, "f32"), (99, "f16")])
@pytest.mark.parametrize("case", HELD_BACK)
def test_nan_that_is_held_back_is_no_finding(case, rows, dtype):
    g = graph_of(HELD_BACK[case], rows, dtype)
    assert op.check(g).verdict == "proved"
    assert not np.isnan(run(g, "reference")).any()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", [(0, 98), (-1, 0)])
def test_only_the_run_that_picks_the_nan_fails(backend, index):
    g = graph_of(lambda x, w, i: ops.gather(w, i), 99, index=index)
    assert op.check(g).verdict == "refuted"
    assert run(g, backend).tolist() == [[1, 1]]
    with pytest.raises(op.Error, match="NaN"):
        run(g, backend, sum(index))
    assert np.isnan(run(g, backend, sum(index), checked=False)[0, 1])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [1, 70_000])
def test_nan_that_is_itself_an_output(backend, size):
    g = op.Graph()
    g.output("y", g.constant("w", [0.0] * (size - 1) + [np.nan], "bf16"))
    assert op.check(g).verdict == "refuted"
    with pytest.raises(op.Error, match="NaN"):
        op.plan(g, backend=backend).run({})
