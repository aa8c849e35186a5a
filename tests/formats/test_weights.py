"""Large weights are copied out of the user's file, into a mapping where the disk has room."""

import pickle
import tempfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from testkit.onnx_models import model_of
from testkit.refusals import refused

import opplanner as op
from opplanner.formats.onnx.wire import parse_without_weights
from opplanner.ir.mapped import mapping_of

SIDE = 1100  # over 4 MiB as f32
WEIGHTS = np.random.default_rng(0).integers(-9, 10, (SIDE, SIDE)).astype(np.float32)
X = np.arange(2 * SIDE, dtype=np.float32).reshape(2, SIDE) % 7
PRODUCT = X.astype(np.int64) @ WEIGHTS.astype(np.int64)
FORMS = ["model.onnx", "side.onnx", "model.yaml", "model.opplan"]


def model():
    made = model_of(f"(float[2,{SIDE}] x) => (float[2,{SIDE}] y) {{ y = MatMul(x, w) }}")
    made.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return made


def saved(folder, name):
    onnx.save(model(), source := folder / "model.onnx")
    if name == "side.onnx":
        onnx.save(model(), folder / name, save_as_external_data=True, location="side.bin")
    elif name == "model.yaml":
        op.load(source).save(folder / name)
    elif name == "model.opplan":
        op.plan(op.load(source), backend="reference").save(folder / name)
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_the_files_may_change_once_they_are_loaded(tmp_path, name):
    graph = op.load(saved(tmp_path, name))
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert mapping_of(graph.constants["w"])
    plan = op.plan(graph)
    np.testing.assert_array_equal(plan.run({"x": X})["y"], PRODUCT)
    # Planning gave the pages back, and they return when they are read.
    np.testing.assert_array_equal(graph.constants["w"], WEIGHTS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(plan)).run({"x": X})["y"], PRODUCT)


def test_with_no_temporary_folder_they_stay_in_memory(tmp_path, monkeypatch):
    path = saved(tmp_path, "model.onnx")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    weights = op.load(path).constants["w"]
    assert mapping_of(weights) is None
    assert not weights.flags.writeable
    np.testing.assert_array_equal(weights, WEIGHTS)


def test_the_parser_agrees_with_protobuf_on_all_but_where_the_bytes_are(tmp_path):
    whole = model()
    whole.graph.node.append(
        onnx.helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(WEIGHTS[:20]))
    )
    whole.doc_string = "long " * 20_000
    (path := tmp_path / "m.onnx").write_bytes(content := whole.SerializeToString())
    with path.open("rb") as file:
        parsed = parse_without_weights(file)
    for tensor in (parsed.graph.initializer[0], parsed.graph.node[1].attribute[0].t):
        offset, length = (int(entry.value) for entry in tensor.external_data[1:])
        tensor.raw_data = content[offset : offset + length]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    assert parsed == whole


@pytest.mark.parametrize("kept", [30, 100_000, -40])
def test_a_model_cut_anywhere_is_refused(tmp_path, kept):
    path = saved(tmp_path, "model.onnx")
    path.write_bytes(path.read_bytes()[:kept])
    assert refused(op.load, path).code == "bad-onnx"
