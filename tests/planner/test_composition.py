import networkx as nx
import pytest

import opplanner as op
from opplanner import ops


def composed(graph, **spec):
    plan = op.plan(graph, backend="reference", **spec)
    found = plan.to_networkx()
    listed = [o for _, owned in found.nodes(data="obligations") for o in owned] + found.graph["obligations"]
    assert sorted(o.id for o in listed) == sorted(o.id for o in plan.obligations)
    return found


def loaded(tmp_path, nodes, output):
    text = f"format: 1\ninputs: {{x: {{dtype: f32, shape: [2]}}}}\nnodes: {nodes}\noutputs: [{output}]\n"
    (tmp_path / "g.yaml").write_text(text)
    return op.load(tmp_path / "g.yaml")


@pytest.fixture
def graph():
    graph = op.Graph()
    x = graph.input("x", "f32", [2], range=(1, 2))
    graph.output("y", ops.add(ops.log(x, name="log"), 1, name="sum"))
    ops.exp(x, name="unused")
    return graph


def test_it_has_the_inputs_and_live_nodes_with_their_contracts(graph):
    found = composed(graph)
    assert list(found.edges) == [("x", "log"), ("log", "sum")]
    assert len(found) == 3
    assert found.nodes["log"]["operator"] == "log"
    assert found.nodes["log"]["contract"]["provides"]
    assert "invalid-domain@log" in [o.id for o in found.nodes["log"]["obligations"]]


def test_a_claim_keeps_what_it_is_about(graph):
    found = composed(graph, require=["unused > 0", "x > 0"])
    assert all("value-claim" in [o.kind for o in found.nodes[x]["obligations"]] for x in ("unused", "x"))


def test_it_belongs_to_the_caller(graph):
    plan = op.plan(graph, backend="reference")
    plan.to_networkx().clear()
    assert len(plan.to_networkx()) == 3


def test_a_backward_pass_answers_for_its_steps(graph):
    found = composed(op.grad(graph, "y", "x"))
    assert found.nodes["grad"]["obligations"]
    assert not found.graph["obligations"]


def test_nodes_whose_shape_only_a_run_tells_are_there():
    graph = op.Graph()
    shaped = ops.reshape(graph.input("x", "f32", [4]), graph.input("to", "i64", [2]), name="shaped")
    graph.output("y", ops.exp(shaped, name="exp"))
    assert nx.ancestors(composed(graph), "exp") == {"x", "to", "shaped"}


def test_an_input_gives_way_to_a_node_of_its_name(tmp_path):
    graph = loaded(tmp_path, "{x: {op: exp, inputs: [x], outputs: [y]}}", "y")
    assert list(composed(graph).edges) == [("x_2", "x")]


def test_nodes_keep_their_order_where_their_inputs_allow(tmp_path):
    nodes = "{c: {op: add, inputs: [a, b]}, b: {op: exp, inputs: [x]}, a: {op: log, inputs: [x]}}"
    assert list(composed(loaded(tmp_path, nodes, "c"))) == ["x", "b", "a", "c"]
