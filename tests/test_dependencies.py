"""A short walk through what we use of each dependency. `.ci/lowest` runs it on their lowest versions."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file
from testkit.command import opplanner
from testkit.files import EXAMPLES
from testkit.onnx_models import outputs
from typer.main import get_command

import opplanner as op
from opplanner.cli.app import app

POOL = EXAMPLES / "pool.yaml"


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help(command):
    done = opplanner(f"{command} --help")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"Usage: opplanner {command}")


@pytest.mark.parametrize("line", ["run", "check --no-such-flag", f"run {POOL} --chunk 0"])
def test_bad_usage(line):
    done = opplanner(line)
    assert done.returncode == 2
    assert done.stderr.startswith("Usage: opplanner")


@pytest.mark.parametrize("format", ["text", "json", "html", "sarif", "markdown"])
def test_reports(format):
    done = opplanner(f"check {POOL} --format {format}")
    assert (done.returncode, done.stderr) == (0, "")
    assert "proved" in done.stdout.lower()


def test_a_schema():
    assert "nodes" in json.loads(opplanner("schema").stdout)["graph"]["properties"]


def test_native_code_from_file_to_file(tmp_path):
    inputs, output = EXAMPLES / "pool-inputs.npz", tmp_path / "y.safetensors"
    assert opplanner(f"run {POOL} --inputs {inputs} --output {output}").returncode == 0
    plan = pickle.loads(pickle.dumps(op.plan(op.load(POOL), backend="reference")))
    np.testing.assert_equal(load_file(output), dict(plan.run(np.load(inputs))))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_an_operator_that_onnx_defines_by_a_function(dtype):
    text = f"({np.dtype(dtype).name}[n] x) => (float y) {{ y = LeakyRelu<alpha=0.25>(x) }}"
    y = outputs(text, x=np.array([-2, 3], dtype))["y"]
    assert (y.dtype, y.tolist()) == (dtype, [-0.5, 3])
