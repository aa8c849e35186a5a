"""batch_invariant where another size or an input has to change with the batch."""

import pytest

import opplanner as op
from opplanner import ops
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_of


def status(build, *assume, search=False):
    g = op.Graph()
    x, m = (g.input(name, "f32", [size, 2], range=(1, 9)) for name, size in (("x", "batch"), ("m", "n")))
    g.input("other", "f32", ["p"], range=(0, 1))
    g.output("y", build(x, m, g.input("k", "i64", [], range=(1, 8))))
    dims = dict.fromkeys(["batch", "n", "p"], (1, 8))
    spec = {"dims": dims, "assume": assume, "require": ["batch_invariant(y, batch)"]}
    report = op.check(g, **spec) if search else Assessment(program_of(g, **spec), {})
    return next(o.status for o in report.obligations if o.kind == "batch-dependence")


def centred(x, m, k):
    return x - ops.reduce_mean(m, axes=[0])


@pytest.mark.parametrize(
    "assume",
    [
        ["n == 2 * batch"],
        ["n <= batch"],
        ["n <= p", "p <= batch"],
        ["n == batch or n == 1"],
        ["n == batch or k > 8"],
    ],
)
def test_a_tied_size_is_not_shared(assume):
    assert status(centred, *assume) != "proved"


@pytest.mark.parametrize("assume", [[], ["n * batch <= 16"], ["batch <= n"], ["p == batch"]])
def test_a_size_that_may_stay_is_shared(assume):
    assert status(centred, *assume) == "proved"


def test_an_equal_size_counts_the_same_rows():
    assert status(centred, "n == batch", search=True) == "refuted"
    assert status(lambda x, m, k: x + m, "n == batch") == "proved"


def test_sizes_tied_by_an_operator():
    assert (
        status(lambda x, m, k: ops.concat(x, m - ops.reduce_mean(m, axes=[0]), axis=1), search=True)
        == "refuted"
    )


def test_an_input_tied_to_the_batch():
    assert status(lambda x, m, k: x / ops.cast(k, to="f32"), "k == batch") != "proved"
    assert status(lambda x, m, k: x / ops.cast(k, to="f32"), "k >= 2") == "proved"
