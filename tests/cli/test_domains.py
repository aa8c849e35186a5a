"""Ranges from tensor files and from samples."""

import json
from pathlib import Path

import numpy as np
import pytest
from testkit.command import opplanner

TABLE = """\
format: 1
inputs:
  x: {dtype: f32, shape: [n, 2]%s}
  ids: {dtype: i64, shape: [n]}
outputs: [x]
"""


def spec_of(flags, folder="."):
    done = opplanner(f"check {folder}/table.yaml --format json {flags}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["spec"]


@pytest.mark.parametrize(
    "ends",
    ["[1,-2]..5", "'[[1, -2], 5]'", "low.npy..5", "ends.npz:low..5", "sub/../low.npy..sub/../ends.npz:high"],
)
def test_ends_on_the_command_line(ends):
    Path("table.yaml").write_text(TABLE % "")
    Path("sub").mkdir()
    np.save("low.npy", np.float32([1, -2]))
    np.savez("ends.npz", low=[1, -2], high=5)
    assert spec_of(f"--range x={ends}")["ranges"] == {"x": [[1, -2], 5]}


def test_a_file_names_tensors_from_its_own_folder():
    Path("sub").mkdir()
    np.save("sub/low.npy", [1, -2])
    Path("sub/table.yaml").write_text(TABLE % ", range: [low.npy, 5]")
    Path("sub/spec.yaml").write_text("ranges: {'x*': low.npy..inf}")
    assert spec_of("", "sub")["ranges"] == {"x": [[1, -2], 5]}
    assert spec_of("--spec sub/spec.yaml", "sub")["ranges"] == {"x": [[1, -2], "inf"]}


def test_a_domain_from_samples_is_kept():
    Path("table.yaml").write_text(TABLE % "")
    np.savez("data.npz", x=np.float32([[1, -2], [5, 6], [2, 0]]), ids=[3, 9, 4], label=[0, 1, 0])
    spec = spec_of("--domain-from data.npz --margin 0.5 --write-spec kept.yaml")
    assert (spec["dims"], spec["ranges"]) == ({"n": [1, 3]}, {"x": [[0, -6], [7, 10]], "ids": [3, 9]})
    assert spec_of("--spec kept.yaml") == spec


@pytest.mark.parametrize(
    ("samples", "code"),
    [
        ({"z": [1]}, "unknown-input"),
        ({"x": np.ones((2, 3))}, "shape-mismatch"),
        ({"x": [[np.nan, 1]]}, "bad-spec"),
    ],
)
def test_samples_that_give_no_domain(samples, code):
    Path("table.yaml").write_text(TABLE % "")
    np.savez("data.npz", **samples)
    done = opplanner("check table.yaml --domain-from data.npz")
    assert (done.returncode, code in done.stderr) == (2, True)
