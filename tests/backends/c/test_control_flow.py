"""Branches and loops: only what is taken runs, and taint crosses from one straight piece to the next."""

import numpy as np
import pytest
from testkit.c_programs import FAST, SANITIZED, Batch
from testkit.refusals import refused

import opplanner as op
from opplanner import ops


def body(inputs, outputs, **nodes):
    entries = {name: {"op": text.split()[0], "inputs": text.split()[1:]} for name, text in nodes.items()}
    return {"inputs": inputs.split(), "nodes": entries, "outputs": outputs.split()}


def first(results):
    return results[0] if isinstance(results, list | tuple) else results


def failing(batch):
    batch.check(SANITIZED)
    return [trial.error and trial.error.split()[0] for trial in batch.trials]


@pytest.mark.tools
def test_only_the_taken_branch_can_fail(tmp_path):
    g, batch = op.Graph("net"), Batch(tmp_path)
    x, taken, keep = g.input("x", "f32", ["n"]), g.input("taken", "bool", []), g.input("keep", "bool", ["n"])
    early = ops.reciprocal(x - 2, name="early")
    branches = {"then": body("x", "y", y="log x"), "otherwise": body("x", "y", y="tanh x")}
    g.output("y", ops.where(keep, early, first(ops.if_else(taken, x, **branches))))
    cases = [
        ([-1, 3], False, [0, 1]),
        ([-1, 3], True, [1, 1]),
        ([2, 3], True, [0, 1]),
        ([2, 3], True, [1, 0]),
    ]
    batch.add_graph(g, [{"x": x, "taken": taken, "keep": np.array(keep, bool)} for x, taken, keep in cases])
    assert failing(batch) == [None, "invalid-domain", None, "division-by-zero"]


@pytest.mark.tools
def test_a_loop_stops_at_its_count_or_its_error(tmp_path):
    g, batch = op.Graph("net"), Batch(tmp_path)
    count, x = g.input("count", "i64", [], range=(0, 99)), g.input("x", "i64", [2])
    squares = body("i going x", "going y", y="multiply x x")
    g.output("y", first(ops.loop(count, None, x, body=squares, states=1)))
    batch.add_graph(g, [{"count": count, "x": [-1, 3]} for count in (0, 5, 6, 100)])
    assert failing(batch) == [None, None, "integer-overflow", "outside-domain"]


@pytest.mark.tools
def test_a_scan_stacks_its_rows(tmp_path):
    rng, g, batch = np.random.default_rng(0), op.Graph("net"), Batch(tmp_path)
    x, h = (
        g.input("x", "f32", ["seq", "batch", 5], range=(-3, 3)),
        g.input("h", "f32", ["batch", 5], range=(-1, 1)),
    )
    step = body("h x w", "new new", mixed="matmul h w", total="add mixed x", new="tanh total")
    w = g.constant("w", rng.standard_normal((5, 5), np.float32))
    last, rows = ops.scan(h, ops.gelu(x), w, body=step, states=1, scanned=1)
    g.output("last", last)
    g.output("rows", ops.softmax(rows))
    shapes = [(1, 1, 5), (7, 3, 5)]
    batch.add_graph(g, [{"x": np.float32(rng.random(s)), "h": np.zeros(s[1:], np.float32)} for s in shapes])
    assert failing(batch) == [None, None]
    batch.check(FAST)


def test_a_size_from_data_is_refused(tmp_path):
    g = op.Graph("net")
    count, x = g.input("count", "i64", [], range=(0, 9)), g.input("x", "f32", [2])
    g.output(
        "y",
        ops.loop(count, None, x, body=body("i going x", "going y y", y="tanh x"), states=1, name="found")[1],
    )
    error = refused(op.export, g, tmp_path)
    assert (error.code, error.node) == ("run-time-shape", "found")
