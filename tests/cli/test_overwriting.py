"""No command overwrites a file that it reads."""

import os

import numpy as np
import onnx
import pytest
from testkit.command import in_subprocess, opplanner
from testkit.files import ROOT

import opplanner as op
from opplanner.formats.tensors.files import read_tensors, write_tensors
from opplanner.support.file_uses import sources_protected, will_write

RUN = "run weighted.yaml --backend reference"


@pytest.fixture
def files(folder):
    graph = op.Graph()
    graph.output("y", graph.input("x", "f32", [100], range=(0, 1)) * graph.constant("w", np.ones(100, "f4")))
    graph.save("weighted.yaml")
    op.plan(graph, backend="reference").save("saved.opplan")
    np.savez("in.npz", x=np.ones(100, "f4"))
    np.save("x.npy", np.ones(100, "f4"))
    os.symlink("in.npz", "soft.npz")
    os.link("in.npz", "hard.npz")
    model = onnx.parser.parse_model(
        '<ir_version:10,opset_import:["":18]> g (float[2] x) => (float[2] y) {y = Mul(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "f4"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (folder / "outer.yaml").write_text("format: 1\nnodes: {m: {onnx: m.onnx}}\noutputs: [m]\n")
    (folder / "spec.yaml").write_text("dims: {n: 3}")
    np.savez("1.npz", w=np.zeros(2, "f4"))
    (folder / "zero.yaml").write_text(
        "format: 1\ninputs: {x: {dtype: f32, shape: [2]}}\nconstants: {w: {file: 1.npz}}\n"
        "nodes: {y: {op: divide, inputs: [x, w]}}\noutputs: [y]\n"
    )
    return lambda: {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} --inputs in.npz -o weighted.yaml.safetensors",
        f"{RUN} --inputs in.npz -o in.npz",
        f"{RUN} --inputs in.npz -o soft.npz",
        f"{RUN} --inputs soft.npz -o in.npz",
        f"{RUN} --inputs in.npz -o hard.npz",
        f"{RUN} --input x=x.npy -o x.npy",
        "run log.yaml --backend reference --inputs good.npz --split n -o good.npz",
        "plan saved.opplan -o saved.opplan",
        "check outer.yaml --write-spec m.onnx",
        "check outer.yaml --write-spec m.data",
        "check log.yaml --spec spec.yaml --write-spec spec.yaml",
        "check zero.yaml --witness-dir .",
    ],
)
def test_a_file_that_is_read_is_refused_as_a_target(line, files):
    before = files()
    done = opplanner(line)
    assert done.returncode == 2
    assert "would be overwritten, and this command reads" in done.stderr
    assert files() == before


@pytest.mark.parametrize("target", ["mine.py", "imported_by_mine.py"])
def test_operator_files_are_kept(target, folder):
    (folder / "mine.py").write_text("import imported_by_mine\n")
    declaration = (ROOT / "examples" / "custom_operator.py").read_bytes()
    (folder / "imported_by_mine.py").write_bytes(declaration)
    before = (folder / target).read_bytes()
    done = in_subprocess("check", "log.yaml", "--operators", "mine.py", "--write-spec", target)
    assert "would be overwritten" in done.stderr
    assert (folder / target).read_bytes() == before


def test_a_file_that_is_not_read_is_replaced(files):
    assert opplanner(f"{RUN} --inputs in.npz -o good.npz").returncode == 0
    assert list(np.load("good.npz")) == ["y"]


def test_a_command_may_read_back_what_it_wrote():
    with sources_protected():
        will_write("good.npz")
        for name in "ab":
            write_tensors("good.npz", {name: np.ones(1)})
            assert list(read_tensors("good.npz")) == [name]


def test_a_program_may_save_a_graph_where_it_loaded_it(files):
    op.load("weighted.yaml").save("weighted.yaml")
    assert op.load("weighted.yaml").constants["w"].sum() == 100
