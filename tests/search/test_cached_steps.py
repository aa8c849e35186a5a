"""Domains that `check` works out for models whose sizes depend on each other."""

import numpy as np

import opplanner as op
from opplanner import ops


def decoder_step():
    g = op.Graph("step")
    ids, mask = g.input("a", "i64", [1, "seq"]), g.input("b", "i64", [1, "total"])
    cache = g.input("c", "f32", [1, "past", 4])
    x = ops.gather(g.constant("table", np.ones((50, 4), np.float32)), ids)
    keys = ops.concat(cache, x, axis=1)
    seen = ops.gather(ops.cast(mask, to="bool"), ops.arange(0, ops.shape_of(keys)[1], 1), axis=1)
    scores = ops.where(seen[:, None], x @ ops.transpose(keys, [0, 2, 1]), -1e30)
    g.output("y", ops.softmax(scores) @ keys)
    return g


def test_a_step_with_a_cache_may_start_empty_and_be_padded():
    domain = op.check(graph := decoder_step()).suggested_domain
    assert domain["assume"] == ["total == past + seq"]
    assert domain["ranges"] == {"a": [0, 49], "b": [0, 1], "c": [-1e4, 1e4]}
    plan = op.plan(graph, **domain, backend="reference")
    assert {o.status for o in plan.obligations} == {"proved"}
    outputs = plan.run({"a": [[3, 4]], "b": [[0, 1]], "c": np.ones((1, 0, 4), np.float32)})
    assert outputs["y"].tolist() == [[[1] * 4] * 2]


def test_what_an_encoder_has_made_is_bounded_like_the_cache():
    graph = decoder_step()
    graph.output("z", graph.outputs["y"] @ graph.input("encoded", "f32", [1, 4, "frames"]))
    assert op.check(graph).suggested_domain["ranges"]["encoded"] == [-1e4, 1e4]


def test_a_guess_that_is_not_proved_is_not_offered():
    graph = decoder_step()
    graph.output("z", ops.log(graph.inputs["c"]))
    domain = op.check(graph).suggested_domain
    assert domain is None or domain["ranges"]["c"][0] > 0


def test_a_shape_that_waits_on_a_size_that_may_be_zero():
    g = op.Graph()
    x = ops.conv(
        g.input("x", "f32", ["n", 1, "t"], range=(0, 1)), np.ones((1, 1, 10), np.float32), strides=[5]
    )
    g.output("y", ops.reshape(ops.reshape(x, [0, 1, -1]), ops.shape_of(x)))
    assert op.check(g).suggested_domain["dims"]["t"][0] == 10


def test_the_report_gives_one_pattern_for_a_whole_cache():
    graph = decoder_step()
    for layer in range(3):
        cache = graph.input(f"past.{layer}", "f32", [1, "past", 4])
        graph.output(f"present.{layer}", ops.concat(cache, graph.outputs["y"], axis=1) * 2)
    assert "--range 'past.*=-10000.0..10000.0' " in str(op.check(graph))
    graph.output("z", graph.input("past.other", "f32", [1]))
    assert "past.*" not in str(op.check(graph))
