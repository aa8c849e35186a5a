import json

import ml_dtypes
import numpy as np
import pytest
from testkit.files import EXAMPLES, bits

import opplanner as op
from opplanner import ops
from opplanner.api import as_graph
from opplanner.formats.spec_file import read_spec
from opplanner.graph.builder import contents
from opplanner.graph.operator import registry
from opplanner.tasks.conform.cases import Case

BASE = """\
format: 1
inputs:
  x: {dtype: f32, shape: [n, 2], range: [-1, 1]}
constants:
  c: [1.0, 2.0]
nodes:
  s: {op: add, inputs: [x, c]}
  y:
    op: softmax
    inputs: [s]
    attributes:
      axis: 1
outputs: [y]
assume:
  - x <= 1
dims: {n: 1..9}
"""
MODEL = """<ir_version: 10, opset_import: ["": 18]>
m (float[k, 2] a, float[2] b) => (float[k, 2] sum, float[k, 2] flipped)
{ sum = Add(a, b) flipped = Neg(sum) }"""


def loaded(folder, text):
    (folder / "m.onnxtxt").write_text(MODEL)
    (folder / "g.yaml").write_text(text)
    return op.load(folder / "g.yaml")


def ran(graph, **inputs):
    results = op.plan(graph, backend="reference").run({k: np.float32(x) for k, x in inputs.items()})
    return {name: y.tolist() for name, y in results.items()}


@pytest.mark.parametrize(
    ("old", "new", "code", "line", "advice"),
    [
        ("format: 1", "format: 2\nlater: key", "file-too-new", 1, "Upgrade"),
        ("format: 1", "", "bad-graph", 1, "format: 1"),
        ("  s: {op", "\ts: {op", "bad-graph", 7, "tabs"),
        ("format: 1", "```yaml\nformat: 1", "bad-graph", 1, "Markdown"),
        ("format: 1", "format:\xa01", "bad-graph", 2, "no-break"),
        ("nodes:", "node:", "bad-graph", 6, "'nodes'"),
        ("shape:", "shap:", "bad-graph", 3, "'shape'"),
        ("f32", "f23", "bad-graph", 3, "'f32'"),
        ("[n, 2]", "[-1, 2]", "bad-graph", 3, "a name such as batch"),
        ("[n, 2]", "[true, 2]", "bad-graph", 3, "whole number"),
        ("[-1, 1]", "[1, -1]", "bad-graph", 3, "low end first"),
        ("range: [-1, 1]", "scale: 10", "scale-mismatch", 3, "i64"),
        ("[1.0, 2.0]", "[[1.0], 2.0]", "type-mismatch", 5, "one length"),
        ("[1.0, 2.0]", "[1e39, 2]", "type-mismatch", 5, "can hold"),
        ("[1.0, 2.0]", "{dtype: i8, value: 1.5}", "type-mismatch", 5, "can hold"),
        ("[1.0, 2.0]", "{dtype: bool, value: 2}", "type-mismatch", 5, "can hold"),
        ("[1.0, 2.0]", "{value: [1.0], shape: [2]}", "shape-mismatch", 5, "shape"),
        ("[1.0, 2.0]", "{file: none.npy}", "unreadable-file", 5, "path"),
        ("  c: [", "  x: [", "duplicate-name", 5, "Rename"),
        ("[x, c]", "[x, 2.0]", "bad-graph", 7, "under constants"),
        ("[x, c]", "[x]", "bad-inputs", 7, "add(a, b)"),
        ("[x, c]", "{a: x, bb: c}", "bad-inputs", 7, "'b'"),
        ("[x, c]", "[x, cc]", "dangling-value", 7, "'c'"),
        ("[x, c]", "[x, y]", "cycle", 7, "another value"),
        ("[1.0, 2.0]", "[1.0, 2.0, 3.0]", "shape-mismatch", 7, "sizes"),
        ("op: softmax", "op: sofmax", "unsupported-operator", 8, "'softmax'"),
        ("op: softmax", "op: qqq", "unsupported-operator", 8, "--operators"),
        ("attributes:\n      axis", "axis", "bad-graph", 11, "under attributes"),
        ("axis: 1", "axes: 1", "bad-attribute", 12, "'axis'"),
        ("axis: 1", "axis: last", "bad-attribute", 12, "integer"),
        ("outputs: [y]", "outputs: [yy]", "dangling-value", 13, "'y'"),
        ("outputs: [y]", "outputs: {x: y}", "duplicate-name", 13, "another name"),
        ("x <= 1", "x <=", "bad-expression", 15, "Write it like"),
        ("  - x <= 1", "  [sum(x, axis=1) >= 1]", "bad-expression", 15, "in quotes"),
        ("{n: 1..9}", "{nn: 1..9}", "unknown-name", 16, "'n'"),
        ("{op: add, inputs: [x, c]}", "{onnx: m.onnxtxt, inputs: {aa: x}}", "unknown-name", 7, "'a'"),
        (
            "{op: add, inputs: [x, c]}",
            "{onnx: m.onnxtxt, inputs: [c, c], outputs: s}",
            "shape-mismatch",
            7,
            "shape",
        ),
    ],
)
def test_a_slip_gets_its_line_and_advice(tmp_path, old, new, code, line, advice):
    with pytest.raises(op.Error) as caught:
        op.plan(loaded(tmp_path, BASE.replace(old, new)), backend="reference")
    assert (caught.value.code, caught.value.place) == (code, f"{tmp_path / 'g.yaml'}:{line}")
    assert advice in caught.value.fix


def test_other_spellings_read_the_same(tmp_path):
    other = BASE.replace("f32", "Float32").replace("[n, 2]", "[' n', '2']").replace("[-1, 1]", "-1..1e0")
    other = (
        other.replace("softmax", "Softmax").replace("[s]", "s").replace("format: 1", "format: '1'")
        + "$schema: graph.json\nrequire:\n  # - y >= 0\n"
    )
    assert (
        ran(loaded(tmp_path, other), x=[[1, 0]])
        == ran(loaded(tmp_path, BASE), x=[[1, 0]])
        == {"y": [[0.5, 0.5]]}
    )


def test_an_empty_spec_file_is_not_taken_for_one_without_claims(tmp_path):
    (tmp_path / "spec.yaml").touch()
    with pytest.raises(op.Error, match="empty"):
        read_spec(tmp_path / "spec.yaml")


def test_a_misspelt_spec_key(tmp_path):
    (tmp_path / "spec.yaml").write_text("dims: {n: 3}\nrange: {x: 0..1}")
    with pytest.raises(op.Error, match=r"(?s)spec.yaml:2.*'ranges'"):
        read_spec(tmp_path / "spec.yaml")


def test_one_onnx_file_as_two_nodes_with_an_input_of_its_own(tmp_path):
    text = """
    format: 1
    nodes:
      second: {onnx: m.onnxtxt, inputs: {a: first/flipped}, outputs: {sum: y}}
      first: {onnx: m.onnxtxt}
    outputs: [y, second/flipped]
    """
    graph = loaded(tmp_path, text)
    assert ran(graph, a=[[1, 2]], b=[10, 20]) == {"y": [[-1, -2]], "second/flipped": [[1, 2]]}
    overflow = op.check(graph).obligations[0]
    assert (overflow.node, overflow.place) == ("first/sum", f"{tmp_path / 'g.yaml'}:5")


def awkward_graph():
    graph = op.Graph("007")
    x = graph.input("a: b", "f32", ["1e3", 70], range=(-np.inf, 3))
    cents = graph.input("null", "i64", ["n"], range=(0, 2**62 + 1), scale=100)
    rng = np.random.default_rng(0)
    graph.output(
        "y", ops.layer_norm(x, None, graph.constant("__metadata__", rng.random(70, np.float32)), name="10")
    )
    graph.output("/out:0", ops.rescale(cents, 1))
    constants = {
        "twice rounded": np.array([0x15AE43FD], np.uint32).view(np.float32),
        "edges": np.float32([-0.0, np.inf, 1e-45, 0.1]),
        "payload": np.array([0x7FC00123], np.uint32).view(np.float32),
        "bf16": np.array([0.1, 3e38], ml_dtypes.bfloat16),
        "wide": np.array([2**64 - 1, 1], np.uint64),
        "empty": np.zeros((0, 3), bool),
    }
    for name, array in constants.items():
        graph.output(name, graph.constant(name, array))
    return graph


def portable(report):
    return (
        [vars(o) | {"place": None, "source": None, "inputs": None} for o in report.obligations],
        report.outputs,
        report.spec,
    )


@pytest.mark.parametrize("name", ["g.yaml", "g.JSON", "g.opplan"])
def test_a_saved_graph_has_the_same_report_and_bits(tmp_path, name):
    graph = awkward_graph()
    (op.plan(graph, backend="reference") if name.endswith("plan") else graph).save(tmp_path / name)
    again = op.load(tmp_path / name)
    assert bits(again.constants) == bits(graph.constants)
    assert (again.name, portable(op.check(again))) == ("007", portable(op.check(graph)))
    inputs = {"a: b": np.linspace(-2, 2, 140, dtype=np.float32).reshape(2, 70), "null": np.array([250])}
    first, second = (op.plan(g, backend="reference", checked=False).run(inputs) for g in (graph, again))
    assert bits(first) == bits(second)
    if name.endswith("JSON"):
        json.loads((tmp_path / name).read_text(), parse_constant=pytest.fail)


def test_other_weights_beside_a_saved_graph_are_noticed(tmp_path):
    for name, value in (("a.yaml", 1), ("b.yaml", 2)):
        graph = op.Graph()
        graph.output("w", graph.constant("w", np.full(99, value)))
        graph.save(tmp_path / name)
    (tmp_path / "b.yaml.safetensors").replace(tmp_path / "a.yaml.safetensors")
    with pytest.raises(op.Error, match="altered-file"):
        op.load(tmp_path / "a.yaml")


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_the_attributes_of_every_operator_survive(tmp_path, suffix):
    for operator in (x for x in registry().values() if x.is_shipped):
        samples = (s for s in operator.samples(np.random.default_rng(0)) if s.attributes and not s.error)
        for sample in samples:
            graph = as_graph(Case.of(operator, sample, 0).graph())
            graph.save(tmp_path / f"g{suffix}")
            before, after = (contents(g).nodes["node"] for g in (graph, op.load(tmp_path / f"g{suffix}")))
            assert repr(after.attributes) == repr(before.attributes), operator


def test_the_pooling_example_is_proved_and_runs():
    graph = op.load(EXAMPLES / "pool.yaml")
    assert op.check(graph).verdict == "proved"
    inputs = dict(np.load(EXAMPLES / "pool-inputs.npz"))
    total = (inputs["hidden"].astype(float) * inputs["mask"][..., None]).sum(1)
    expected = total / np.linalg.norm(total, axis=1, keepdims=True)
    assert op.plan(graph).run(inputs)["embedding"] == pytest.approx(expected, abs=1e-7)
