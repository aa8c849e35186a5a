"""`fix` proves what it writes, keeps ordinary results, and says what it changed."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from testkit.command import opplanner
from testkit.text_graphs import having

import opplanner as op
from opplanner import ops
from opplanner.planner import program_of
from opplanner.report.text import render
from opplanner.search.witnesses.candidates import Candidates
from opplanner.support.documents import read_document

CASES = read_document(Path(__file__).with_name("buggy_graphs.yaml"), "bad-graph").data
CONSTANTS = """<int64[1] i1={1}, float one={1}, float two={2}, float three={3}, float eight={8},
    float e4={1e-4}, float e12={1e-12}, float ninf={-inf}, int64 big={1000}>"""


def saved(name, folder):
    case = CASES[name]
    text = f"g ({case['inputs']}) => (float y) {CONSTANTS} {{ {case['nodes']} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
    model.graph.output[0].ClearField("type")
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), folder / "old.onnx")
    return folder / "old.onnx", " ".join(f"--range {name}={ends}" for name, ends in case["ranges"].items())


def usual(graph):
    rng = np.random.default_rng(1)
    for name, x in graph.inputs.items():
        shape = [9 if isinstance(size, str) else size for size in x.shape]
        dtype = np.dtype({"f": "float", "i": "int", "u": "uint"}[x.dtype[0]] + x.dtype[1:])
        yield name, (rng.uniform(0.1, 0.9, shape) if dtype.kind == "f" else np.ones(shape)).astype(dtype)


@pytest.mark.usefixtures("no_suggested_domain")
@pytest.mark.parametrize("name", CASES)
def test_a_buggy_graph_is_mended_for_onnx_runtime(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path, _ = saved(name, tmp_path)
    graph, ranges = op.load(path), CASES[name]["ranges"]
    fixed = op.fix(graph, tmp_path / "new.onnx", unsafe=True, ranges=ranges)
    assert (fixed.report.verdict, fixed.report.spec.runtime) == ("proved", "portable")
    assert fixed.changes
    assert all(change.differs is None for change in fixed.changes) == CASES[name].get("equal", False)

    old, new = (onnxruntime.InferenceSession(file) for file in (path, tmp_path / "new.onnx"))
    inputs = dict(usual(graph))
    tolerance = 4e-3 if "f16" in name else 1e-5
    assert np.allclose(new.run(None, inputs)[0], old.run(None, inputs)[0], tolerance, tolerance)
    candidates = Candidates(program_of(graph, ranges=ranges))
    for recipe in candidates.plain_recipes():  # corners and zeros
        assert np.isfinite(new.run(None, candidates.build(recipe, candidates.sizes.small()[-1]))[0]).all()


def graph_of(build, ends, dtype="f32"):
    graph = op.Graph()
    graph.output("y", build(graph.input("x", dtype, [2, 4], range=ends)))
    return graph


def run(graph, x):
    return op.plan(graph, backend="reference").run({"x": np.full((2, 4), x, np.float32)})["y"]


def test_a_proved_graph_is_left_alone():
    fixed = op.fix(graph_of(lambda x: ops.log(ops.softmax(x)), (-1, 1)), unsafe=True)
    assert (fixed.changes, fixed.report.verdict) == ((), "proved")


def test_only_the_node_that_fails_is_rewritten():
    fixed = op.fix(graph_of(lambda x: ops.log(ops.softmax(x * 0.01)) + ops.log(ops.softmax(x)), (-90, 90)))
    assert [change.after.partition(" = ")[2] for change in fixed.changes] == ["log_softmax(x)"]


def test_the_logarithm_of_a_product_is_not_split_where_both_factors_are_negative():
    fixed = op.fix(graph_of(lambda x: ops.log(x * (x + x)), (-1, -1e-30)))
    assert (fixed.changes, fixed.report.verdict) == ((), "refuted")


def test_a_floor_is_the_least_that_proves_what_follows_too():
    (change,) = op.fix(graph_of(lambda x: 1 / x * 5e10, (0, 1)), unsafe=True).changes
    assert change.differs == "|x| is below 1e-27"  # 5e10 / 1e-28 overflows


def test_an_empty_class_gets_no_weight():
    def weights(x):
        return 1 / ops.reduce_sum(ops.cast(x > 0, "f32"), [1])

    mended = op.fix(graph_of(weights, (-1, 1)), unsafe=True).graph
    assert (run(mended, -1) == 0).all()
    assert (run(mended, 1) == 0.25).all()


def test_odds_at_certainty_stay_large():
    assert (run(op.fix(graph_of(lambda p: p / (1 - p), (0, 1)), unsafe=True).graph, 1) > 1e30).all()


def test_a_clamp_is_not_tightened_into_ordinary_results():
    graph = graph_of(lambda x: ops.exp(x * 50) * 1e20, (0, 2))
    mended = op.fix(graph, unsafe=True).graph
    assert (run(mended, 0.8) == run(graph, 0.8)).all()


def test_layers_that_look_alike_are_mended_together():
    def layers(x):
        for _ in range(6):
            x = ops.tanh(x / ops.reduce_l2(x, [1]))
        return x

    fixed = op.fix(graph_of(layers, (-1, 1)), unsafe=True)
    assert (len(fixed.changes), fixed.report.verdict) == (6, "proved")


def test_top_k_of_too_few_elements_is_padded():
    graph = op.Graph()
    graph.output("y", ops.top_k(graph.input("x", "f32", ["n"], range=(0, 1)), [3])[0])
    plan = op.plan(op.fix(graph, unsafe=True).graph, backend="reference")
    assert plan.run({"x": np.float32([0.5, 1])})["y"].tolist() == [1, 0.5, 0]


def test_a_waived_hazard_is_left_alone():
    graph = graph_of(lambda x: ops.log(x, name="l"), (0, 1))
    assert not op.fix(graph, unsafe=True, waive={"invalid-domain@l": "never 0"}).changes


def test_the_command_prints_each_change(tmp_path):
    path, flags = saved("bce-of-logits", tmp_path)
    done = opplanner(f"fix {path} {flags} --diff")
    assert done.returncode == 0
    assert "  - b = log(1 - sigmoid(x))\n  + b = -(relu(x) + softplus(-abs(x)))\n" in done.stdout
    assert "was -inf, and is now -200" in done.stdout
    assert list(tmp_path.iterdir()) == [path]


def test_without_unsafe_the_command_writes_what_it_has_and_fails(tmp_path):
    path, flags = saved("masked-mean", tmp_path)
    done = opplanner(f"fix {path} {flags} -o {tmp_path}/new.onnx")
    assert (done.returncode, "--unsafe" in done.stdout) == (1, True)
    assert onnx.load(tmp_path / "new.onnx").graph.node == onnx.load(path).graph.node
    done = opplanner(f"fix {path} {flags} -o {tmp_path}/new.yaml --unsafe")
    assert (done.returncode, "differs: only where n is 0" in done.stdout) == (0, True)
    assert op.check(op.load(tmp_path / "new.yaml")).verdict == "proved"


@pytest.mark.parametrize("rest", ["", "-o {path}", "-o {path}.txt"])
def test_the_command_refuses_a_bad_target(rest, tmp_path):
    path, flags = saved("logit", tmp_path)
    before = path.read_bytes()
    assert opplanner(f"fix {path} {flags} --unsafe {rest.format(path=path)}").returncode == 2
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def advice(build, ends, **keys):
    return having("refuted", op.check(graph_of(build, ends, keys.pop("dtype", "f32")), **keys))[0].fix


def test_advice_is_a_rewrite_that_was_tried():
    assert "log_softmax(x)" in advice(lambda x: ops.log(ops.softmax(x)), (-90, 90))
    assert "--unsafe` does. The result differs where x is below 0" in advice(ops.sqrt, (-1, 1))
    assert "softmax" not in advice(ops.exp, (-90, 90))


def test_advice_that_would_not_clear_the_finding_is_not_given():
    assert advice(lambda x: ops.log(ops.softmax(x), name="l"), (-3e38, 3e38)).count("log_softmax") == 0
    assert advice(lambda x: x * x, (-(2**40), 2**40), dtype="i64").endswith("within the range of i64.")


def test_f32_is_advised_only_with_a_precision_and_where_it_proves():
    assert "left in f32" in advice(lambda x: ops.sqrt(x * x), (-300, 300), precision="f16")
    assert "left in f32" not in advice(lambda x: x * x, (-1e30, 1e30), precision="f16")
    assert "keep-f32" not in advice(lambda x: x * x, (-300, 300), dtype="f16")


def test_a_domain_that_leaves_out_most_of_a_range_is_marked_and_comes_last():
    def shown(ends):
        return render(op.check(graph_of(lambda x: ops.sqrt(x * x), ends), precision="f16"))

    wide, narrow = shown((-300, 300)), shown((-3000, 3000))
    assert wide.index("in this domain") < wide.rindex("left in f32")
    assert narrow.rindex("left in f32") < narrow.index("in this domain") < narrow.index("only a small part")
    assert "only a small part" not in wide
