"""A model's own functions, and ONNX's."""

import numpy as np
from testkit.onnx_models import function, graph_from, model_of, outputs, refusal

import opplanner as op
from opplanner.graph.builder import contents

X = np.float32([1, -2])
SCALE = function(
    "Scale <by: float = 2.0> (a) => (b) { k = Constant<value_float: float = @by>()  b = Mul(a, k) }"
)


def using(nodes, *functions):
    return model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}", functions="".join(functions))


def test_attributes_pass_through_nested_calls_and_have_defaults():
    twice = function("Twice <f> (k) => (x) { b = local.Scale<by: float = @f>(k)  x = local.Scale(b) }")
    assert outputs(using("y = local.Twice<f=5.0>(x)", SCALE, twice), x=X)["y"].tolist() == [10, -20]
    assert outputs(using("y = local.Twice(x)", SCALE, twice), x=X)["y"].tolist() == [4, -8]


def test_absent_inputs_unused_outputs_and_an_input_given_back():
    several = function("F (a, lo) => (unused, b, a) { unused = Frobnicate(a)  b = Clip(a, lo) }")
    model = using("u, b, c = local.F(x)  y = Add(b, c)", several)
    assert outputs(model, x=X)["y"].tolist() == [2, -4]


def test_a_function_has_its_own_opset():
    old = function("F (a) => (b) { t = Unsqueeze<axes=[1]>(a)  b = Softmax<axis=0>(t) }", opset=11)
    np.testing.assert_allclose(outputs(using("y = local.F(x)", old), x=X)["y"].sum(), 1, 1e-6)


def test_a_hazard_is_named_under_the_calling_node():
    model = using("[head] y = local.F(x)", function("F (a) => (b) { [root] b = Sqrt(a) }"))
    report = op.check(graph_from(model))
    assert [o.node for o in report.obligations if o.status == "refuted"] == ["head/root"]


def test_onnx_functions_are_named_under_the_node_too():
    nodes = contents(graph_from(using("[act] y = LeakyRelu(x)"))).nodes
    assert len(nodes) > 1
    assert all(name.startswith("act/") for name in nodes)


def test_recursion_is_refused():
    model = using("y = local.F(x)", function("F (a) => (b) { b = local.F(a) }"))
    assert refusal(model).code == "cycle"


def test_an_exponential_expansion_is_refused_before_it_starts():
    doubling = [
        function(f"F{i} (a) => (c) {{ b = local.F{i + 1}(a)  c = local.F{i + 1}(b) }}") for i in range(40)
    ]
    model = using("y = local.F0(x)", *doubling, function("F40 (a) => (b) { b = Neg(a) }"))
    assert refusal(model).code == "limit-exceeded"


def test_attention_is_proved_for_every_length():
    model = model_of(
        "(float[b,4,n,8] q, float[b,2,n,8] k) => (float y) { y = Attention<is_causal=1>(q, k, k) }", 23
    )
    report = op.check(graph_from(model), dims={"n": (1, 512)}, ranges={"q": (-9, 9), "k": (-9, 9)})
    assert report.verdict == "proved"
