"""ONNX files as people have them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from testkit.onnx_models import graph_from, model_of, outputs, refusal

import opplanner as op
from opplanner.graph.builder import contents

X = np.float32([1, 2])
ADD = "(float[2] x) => (float[2] y) { y = Add(x, w) }"


def with_side_file(folder, location="w.bin", **entries):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    model = model_of(ADD)
    model.graph.initializer.append(weight)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def write_weights(path, offset=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.seek(offset)
        file.write(np.float32([10, 20]).tobytes())
    return path


@pytest.mark.parametrize("offset", [0, 3, 2**31 + 4096])
def test_a_side_file_at_any_offset(tmp_path, offset):
    write_weights(tmp_path / "data" / "w.bin", offset)
    path = with_side_file(tmp_path, "data/w.bin", offset=offset, length=8)
    assert op.plan(op.load(path)).run({"x": X})["y"].tolist() == [11, 22]


@pytest.mark.parametrize("model_is_linked", [True, False])
def test_the_links_of_the_hugging_face_cache(tmp_path, model_is_linked):
    path = with_side_file(tmp_path / "snapshots" / "0a1b" / "onnx")
    write_weights(tmp_path / "blobs" / "ffff")
    (path.parent / "w.bin").symlink_to("../../../blobs/ffff")
    if model_is_linked:
        path.rename(tmp_path / "blobs" / "eeee")
        path.symlink_to("../../../blobs/eeee")
    assert outputs(path, x=X)["y"].tolist() == [11, 22]


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "{outside}", "link", "up/w.bin"])
def test_a_side_file_outside_the_folder_is_refused(tmp_path, location):
    outside = write_weights(tmp_path / "w.bin")
    path = with_side_file(tmp_path / "model", location.format(outside=outside))
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    assert refusal(path, x=X).code == "unsafe-path"


@pytest.mark.parametrize("entries", [{"offset": 4}, {"offset": -4}, {"length": 4}, {"offset": "far"}])
def test_a_side_file_that_does_not_fit(tmp_path, entries):
    write_weights(tmp_path / "w.bin")
    assert refusal(with_side_file(tmp_path, **entries), x=X).code == "bad-onnx"


def test_a_missing_side_file_is_named(tmp_path):
    path = with_side_file(tmp_path)
    assert "w.bin" in refusal(path).message
    assert "w.bin" in refusal(onnx.load(path, load_external_data=False)).message


@pytest.mark.parametrize(
    ("name", "form"),
    [("m.onnxtxt", "onnxtxt"), ("m.TXT", "onnxtxt"), ("m.pbtxt", "textproto"), ("m.onnxjson", "json")],
)
def test_text_formats_with_a_bom_and_crlf(tmp_path, name, form):
    model = model_of("(float[2] x) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }")
    onnx.save(model, path := tmp_path / name, form)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert op.plan(op.load(path), backend="reference").run({"x": X})["y"].tolist() == [11, 22]


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt", "m.pbtxt", "m.onnxjson"])
@pytest.mark.parametrize("content", [b"", b"version 1\noid sha256:00\n", b"\xff\xfe\x00"])
def test_what_is_no_model_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    error = refusal(tmp_path / name)
    assert (error.code, name in error.message) == ("bad-onnx", True)


def test_a_weight_among_the_inputs_is_a_constant():
    text = "(float[2] x, float[1] w = {2}) => (float[2] y) { y = Div(x, w) }"
    assert outputs(text, x=X)["y"].tolist() == [0.5, 1]
    assert refusal(text, x=X, w=X[:1]).code == "unknown-input"


def test_sizes_without_a_name_get_one_each():
    shape = [None, -1, "?", "?", "past + 1", 3, "in_0_dim0"]
    value = helper.make_tensor_value_info("in:0", TensorProto.FLOAT, shape)
    graph = graph_from(helper.make_model(helper.make_graph([], "g", [value], [value])))
    names = ("in_0_dim0_2", "in_0_dim1", "in_0_dim2", "in_0_dim3", "past + 1", 3, "in_0_dim0")
    assert graph.inputs["in:0"].shape == names
    x = np.ones((1, 2, 3, 4, 5, 3, 2), np.float32)
    assert op.plan(graph, dims={"past + 1": (2, 5)}).run({"in:0": x})["in:0"].shape == x.shape


def test_nodes_get_distinct_names_and_keep_their_own():
    text = """(float[2] x) => (float[2] y) {
        a = Neg(x)  [a] b = Neg(a)  [n] c = Neg(b)  [n] d = Neg(c)  y = Neg(d) }"""
    nodes = contents(graph_from(text)).nodes
    assert {node.outputs[0]: name for name, node in nodes.items()} == {
        "a": "a_2",
        "b": "a",
        "c": "n",
        "d": "n_2",
        "y": "y",
    }


def test_disorder_dead_nodes_and_stale_annotations_do_not_matter():
    text = "(float[2] x) => (int64[7,7] y) <bool[9] t> { y = Relu(t)  dead = Frobnicate(t)  t = Neg(x) }"
    assert outputs(text, x=np.float32([1, -2]))["y"].tolist() == [0, 2]


def test_every_form_of_constant():
    values, places = (numpy_helper.from_array(a, "w") for a in (np.float32([5]), np.array([1])))
    model = model_of("""() => (float w, float a, int64 b, float c) {
        a = Constant<value_floats=[1.5]>()  b = Constant<value_int=3>()  c = Constant<value_float=0.1>() }""")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3]))
    found = {name: (x.dtype.name, x.tolist()) for name, x in outputs(model).items()}
    assert found == {
        "w": ("float32", [0, 5, 0]),
        "a": ("float32", [1.5]),
        "b": ("int64", 3),
        "c": ("float32", np.float32(0.1)),
    }


def test_any_byte_but_zero_is_true():
    model = model_of("(bool[3] x) => (int32 y) { b = And(x, w)  y = Cast<to=6>(b) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\x00\x02\xff")
    assert op.plan(graph_from(model)).run({"x": np.ones(3, bool)})["y"].tolist() == [0, 1, 1]
