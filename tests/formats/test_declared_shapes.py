"""A placeholder ties no axes together, and a typo makes no name."""

import numpy as np
import pytest

import opplanner as op


def loaded(tmp_path, shape, other="[]"):
    path = tmp_path / "graph.yaml"
    inputs = f"  x: {{dtype: f32, shape: {shape}}}\n  z: {{dtype: f32, shape: {other}}}\n"
    path.write_text(f"format: 1\ninputs:\n{inputs}outputs: [x]\n", "utf-8")
    return op.load(path)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("[None, None]", ("x_dim0", "x_dim1")),
        ('["?", "?"]', ("x_dim0", "x_dim1")),
        ("[null, ~, none, _, '*']", ("x_dim0", "x_dim1", "x_dim2", "x_dim3", "x_dim4")),
        ("[None, x_dim0]", ("x_dim0_2", "x_dim0")),
        ("[batch,\xa0384]", ("batch", 384)),
        ("[batch\u200b, 384\u200b, '3']", ("batch", 384, 3)),
        ("[batch size, past + 1, 'Max(1, n)', 2*n]", ("batch size", "past + 1", "Max(1, n)", "2*n")),
    ],
)
def test_shapes_as_people_type_them(text, shape, tmp_path):
    assert loaded(tmp_path, text).inputs["x"].shape == shape


@pytest.mark.parametrize(
    "text",
    [
        *("[batch 384]", "[batch\xa0384]", "[batch, 3 384]", "[batch; 384]", "[batch，384]", "[3x224x224]"),
        *("[batch x 384]", "[None None]", "[rows columns]", "[batch seq, 384]", "['batch,seq']"),
    ],
)
def test_a_missing_comma_is_refused_at_its_line(text, tmp_path):
    with pytest.raises(op.Error, match="looks like a list of sizes") as refusal:
        loaded(tmp_path, text, "[batch, seq]")
    assert refusal.value.place.endswith("graph.yaml:3")


def test_unnamed_sizes_are_not_tied_between_inputs(tmp_path):
    graph = loaded(tmp_path, "[None, None]", "[None]")
    inputs = {"x": np.ones((2, 3), "f4"), "z": np.ones(5, "f4")}
    assert op.plan(graph, backend="reference").run(inputs)["x"].shape == (2, 3)


def test_the_builder_reads_shapes_in_the_same_way():
    graph = op.Graph()
    graph.input("z", "f32", ["x_dim0"])
    x = graph.input("x", "f32", [None, "?", "None", "\xa0384", np.int64(2)])
    assert x.shape == ("x_dim0_2", "x_dim1", "x_dim2", 384, 2)
    for shape in (["...", 3], [-1], ["-1"], [2.5]):
        with pytest.raises(op.Error, match="The shape of y"):
            graph.input("y", "f32", shape)


@pytest.mark.parametrize("suffix", ["yaml", "json"])
@pytest.mark.parametrize("shape", [("batch size",), ("dim 0", 4)])
def test_a_saved_graph_keeps_names_that_would_be_typos(shape, suffix, tmp_path):
    graph = op.Graph()
    graph.output("y", -graph.input("x", "f32", shape, range=(0, 0.5)))
    graph.save(path := tmp_path / f"graph.{suffix}")
    assert op.load(path).inputs["x"].shape == shape
