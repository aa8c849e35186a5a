"""Domains that `check` works out for models whose sizes depend on each other."""

import numpy as np
from onnx import numpy_helper
from testkit.onnx_models import graph_from, model_of

import opplanner as op
from opplanner import ops
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for, with_spec
from opplanner.search.domain import suggest_domain


def suggested(graph):
    """Without the rest of a check."""
    graph = with_spec(graph)
    return suggest_domain(graph, graph.spec, Assessment(program_for(graph, graph.spec), {}))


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
    assert suggested(graph)["ranges"]["encoded"] == [-1e4, 1e4]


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
    graph = op.Graph()
    for layer in range(3):
        graph.output(f"y{layer}", graph.input(f"past.{layer}", "f32", [1], range=(-1, 1)) * 2)
    assert "domain: --range 'past.*=-1..1'" in str(op.check(graph))
    graph.output("z", graph.input("past.other", "f32", [1]))
    assert "past.*" not in str(op.check(graph))


def test_positions_stay_in_their_table_one_token_at_a_time():
    g, table = op.Graph(), np.ones((50, 4), np.float32)
    ids, cache = g.input("ids", "i64", [1, 1]), g.input("cache", "f32", [1, "past", 4])
    keys = ops.concat(cache, ops.gather(table, ids), axis=1)
    g.output("y", keys + ops.gather(table[:20], ops.arange(0, ops.shape_of(keys)[1], 1)))
    assert suggested(g)["assume"] == ["past + 1 <= 20"]


def test_a_fused_decoder_that_counts_its_mask_gets_no_padding():
    model = model_of("""(int64[1, seq] ids, int64[1, total] mask, float[1, 1, past, 16] k) => (float[] y)
        <int64[1] one = {1}> {
        x = Gather(words, ids)  count = ReduceSum(mask, one)  end = Sub(count, one)  last = Cast<to=6>(end)
        size = Shape<start=1>(mask)  n = Cast<to=6>(size)
        y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            x, "", "", k, k, last, n, angles, angles) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    for name, shape in (("words", (50, 64)), ("angles", (128, 8))):
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    domain = suggested(graph_from(model))
    assert domain["assume"] == ["total == past + seq", "total <= 128"]
    assert domain["ranges"] == {"ids": [0, 49], "mask": [1, 1], "k": [-1e4, 1e4]}
