"""An infinity is no hazard where its reader gives the right limit, and stays one everywhere else."""

import pytest

import opplanner as op
from opplanner import ops


def graph_of(formula, dtype="f32", **ranges):
    g = op.Graph()
    g.output("y", formula(*(g.input(name, dtype, [3], range=ends) for name, ends in ranges.items())))
    return g


def open_kinds(graph):
    return {o.kind for o in op.plan(graph, backend="reference").obligations if o.status != "proved"}


def without_infinities(x):
    return ops.where(ops.is_inf(x), 0, x)


@pytest.mark.parametrize(
    ("formula", "kinds"),
    [
        (lambda a, b: without_infinities(1 / ops.floor(b)), set()),
        (lambda a, b: without_infinities(1 / b), {"float-overflow"}),
        (lambda a, b: without_infinities(a / ops.floor(b)), {"division-by-zero"}),
        (lambda a, b: ops.where(ops.is_inf(q := 1 / ops.floor(b)), q, 0), {"division-by-zero"}),
    ],
)
def test_a_pole_that_is_selected_away(formula, kinds):
    assert open_kinds(graph_of(formula, a=(0, 1), b=(0, 9))) == kinds


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_run_passes_a_pole_and_stops_at_an_overflow(backend):
    plan = op.plan(graph_of(lambda b: without_infinities(1 / b), b=(0, 9)), backend=backend)
    assert plan.run({"b": [0, 2, 4]})["y"].tolist() == [0, 0.5, 0.25]
    with pytest.raises(op.GuardError) as refusal:
        plan.run({"b": [1e-44, 2, 4]})
    assert refusal.value.code == "float-overflow"


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_masked_score_may_overflow_only_far_below_its_row(backend):
    graph = graph_of(lambda x, mask: ops.softmax(x + mask), "f16", x=(-99, 99), mask=(-65504, 0))
    plan = op.plan(graph, backend=backend)
    assert plan.run({"x": [-50, 1, 1], "mask": [-65504, 0, 0]})["y"].tolist() == [0, 0.5, 0.5]
    # In real arithmetic the first has the weight 0.12, and the overflow would make it 0.
    with pytest.raises(op.GuardError) as refusal:
        plan.run({"x": [-16, -14, -99], "mask": [-65504] * 3})
    assert refusal.value.code == "float-overflow"
    assert "float-overflow" in open_kinds(graph)


def test_another_reader_of_a_masked_score_answers_for_it():
    graph = graph_of(lambda x, m: ops.softmax(s := x + m) + ops.tanh(s), "f16", x=(-99, 99), m=(-65504, 0))
    with pytest.raises(op.GuardError):
        op.plan(graph, backend="reference").run({"x": [-50, 1, 1], "m": [-65504, 0, 0]})


@pytest.mark.parametrize(
    ("formula", "kinds"),
    [
        (lambda a, b: ops.atan((a + 1) / b), set()),
        (lambda a, b: ops.atan(a / b), {"division-by-zero"}),
        (lambda a, b: ops.atan(q := (a + 1) / b) + ops.tanh(q), {"division-by-zero", "float-overflow"}),
    ],
)
def test_atan_takes_a_quotient_in_the_limit(formula, kinds):
    assert open_kinds(graph_of(formula, a=(0, 1), b=(0, 9))) == kinds
