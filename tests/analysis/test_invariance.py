"""batch_invariant is proved where rows stay apart, and refuted with a batch where they do not."""

import re

import numpy as np
import pytest
from testkit.roundoff_fuzz import invariance_violations

import opplanner as op
from opplanner import ops
from opplanner.analysis import dependence
from opplanner.ir import Prim

pytestmark = pytest.mark.usefixtures("no_suggested_domain")

WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)


def graph_of(build):
    g = op.Graph("rows")
    g.output("y", build(g.input("x", "f32", ["batch", 3, 4], range=(1, 2))))
    return g


def judged(graph, **spec):
    report = op.check(graph, require=["batch_invariant(y, batch)"], **spec)
    (found,) = (o for o in report.obligations if o.kind == "batch-dependence")
    return found


def rows_of(x):
    return ops.arange(0, ops.squeeze(ops.shape_of(x, 0, 1), [0]), 1)


def by_flat_index(x, offset):
    return ops.gather(ops.reshape(x, [-1, 4]), rows_of(x) * 3 + offset, name="culprit")


def by_coordinates(x, swapped):
    rows = ops.unsqueeze(rows_of(x), [1])
    columns = [rows * 0 + 0, rows] if swapped else [rows, rows * 0 + 2]
    return ops.gather_nd(ops.transpose(x, perm=[1, 0, 2]) if swapped else x, ops.concat(*columns, axis=1))


def attention(x):
    heads = ops.reshape(ops.transpose(ops.reshape(x, [-1, 3, 2, 2]), perm=[0, 2, 1, 3]), [-1, 3, 2])
    return ops.reshape(ops.softmax(heads @ ops.transpose(heads, perm=[0, 2, 1])) @ heads, [-1, 12])


APART = {
    "layer": lambda x: ops.layer_norm(x @ WEIGHTS),
    "merged with tokens": lambda x: ops.reshape(ops.reshape(x, [-1, 4]) @ WEIGHTS, [-1, 3, 4]),
    "tokens first": lambda x: ops.reduce_sum(
        ops.reshape(ops.reshape(ops.transpose(x, perm=[1, 0, 2]), [-1, 4]), [3, -1, 4]), [0]
    ),
    "merged with heads": attention,
    "flat index": lambda x: by_flat_index(x, 2),
    "coordinates": lambda x: by_coordinates(x, False),
    "swapped coordinates": lambda x: by_coordinates(x, True),
    "own row": lambda x: ops.gather(x, rows_of(x)),
}
MIXED = {
    "one scale": lambda x: x / ops.reduce_max(x, name="culprit"),
    "batch mean": lambda x: x - ops.reduce_mean(x, [0], name="culprit"),
    "running sum": lambda x: ops.cumsum(x, 0, name="culprit"),
    "first row": lambda x: x - ops.gather(x, 0, name="culprit"),
    "the row before": lambda x: by_flat_index(x, -1),
    "regrouped": lambda x: ops.reshape(
        ops.softmax(ops.reshape(x, [3, -1, 4]), 0, name="culprit"), [-1, 3, 4]
    ),
    "size as a value": lambda x: x / ops.cast(ops.shape_of(x, 0, 1, name="culprit"), to="f32"),
    "position as a value": lambda x: ops.cast(rows_of(x), to="f32", name="culprit"),
}


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart(name):
    assert judged(graph_of(APART[name])).status == "proved"


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix(name):
    graph = graph_of(MIXED[name])
    lost = judged(graph)
    assert lost.status == "refuted"
    assert name == "regrouped" or lost.node == "culprit"
    row, plan = int(re.search(r"row (\d+) along", lost.message)[1]), op.plan(graph, backend="reference")
    alone = plan.run({"x": lost.inputs["x"][row : row + 1]})["y"]
    assert alone[0].tobytes() != plan.run(lost.inputs)["y"][row].tobytes()


def test_a_batch_of_one_has_no_other_rows():
    assert judged(graph_of(MIXED["one scale"]), dims={"batch": (1, 1)}).status == "proved"


def test_mixing_without_effect_is_not_refuted():
    assert judged(graph_of(lambda x: x + ops.reduce_max(x) * 0)).status == "unknown"


def test_constant_parts_shift_the_rows_that_are_joined_to_them():
    def shifted(x):
        ones = ops.expand(np.float32([1]), ops.shape_of(x, 0, 1) * 6)
        return ops.reshape(ops.concat(ones, ops.reshape(x, [-1]), ones, axis=0), [2, -1, 12])

    assert judged(graph_of(shifted)).status == "refuted"


def test_an_assumption_on_an_index_does_not_keep_it_in_its_row():
    g = op.Graph("rows")
    x, offset = g.input("x", "f32", ["batch", 3]), g.input("offset", "i64", ["batch"], range=(-3, 2))
    g.output("y", ops.gather(ops.reshape(x, [-1]), ops.add(rows_of(x) * 3, offset, name="index")))
    assert judged(g, ranges={"offset": (0, 2)}).status == "proved"
    assert judged(g, assume=["index >= 0"]).status != "proved"


def test_rows_said_to_be_apart_are_as_they_are_alone():
    results = [invariance_violations(seed) for seed in range(150)]
    assert [text for wrong, _ in results for text in wrong] == []
    assert sum(tested for _, tested in results) > 1000


def test_an_unsound_dependence_rule_is_caught(monkeypatch):
    monkeypatch.setitem(dependence.RULES, Prim.SLICE, lambda _, var, operands: operands[0])
    assert any(invariance_violations(seed)[0] for seed in range(200))
