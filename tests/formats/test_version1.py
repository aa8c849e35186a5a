import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from testkit.files import EXAMPLES, ROOT

import opplanner as op
from opplanner.claims.contracts import contracts_in
from opplanner.formats.schemas import KINDS, schema
from opplanner.formats.spec_file import read_spec, write_spec
from opplanner.graph.builder import contents
from opplanner.ir import DType
from opplanner.support.documents import read_document

KEPT = Path(__file__).with_name("version1")


@pytest.mark.parametrize("name", ["graph.yaml", "plan.opplan"])
def test_graph_and_plan(name):
    graph = op.load(KEPT / name)
    spec = contents(graph).spec
    assert (graph.name, spec.dims, spec.assume) == ("kept", {"batch": (1, 64)}, ("x >= -4",))
    assert spec.require == ("deterministic(y)",)
    assert spec.waive == {"float-overflow@product": "the weights are small"}
    inputs = {"x": np.float32([[1, 2, 3]]), "cents": np.array([250]), "loose": np.float16("nan")}
    results = op.plan(graph, backend="reference").run(inputs)
    assert results["y"].tolist() == [(np.array([1, 2, 3]) @ np.arange(90).reshape(3, 30)).sum() / 2]
    assert results["normal"][0] == pytest.approx([1 - 1.5**0.5, 2, 3 + 1.5**0.5], abs=1e-4)
    assert (results["negated"].tolist(), results["whole"].tolist()) == ([[-1, -2, -3]], [2])


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_spec(tmp_path, suffix):
    spec = read_spec(KEPT / "spec.yaml")
    assert dict(spec) == {
        "dims": {"batch": (1, 8)},
        "ranges": {"x": (-0.001, 2)},
        "assume": ("x >= 0",),
        "require": ("error(y) <= 1e-2",),
        "waive": {"float-overflow@total": "a reason"},
        "precision": "f16",
        "keep_f32": ("total",),
        "runtime": None,
    }
    write_spec(tmp_path / f"spec{suffix}", spec)
    assert read_spec(tmp_path / f"spec{suffix}") == spec


def test_contract():
    contract = contracts_in(read_document(KEPT / "contract.yaml", "bad-contract"))["share"]
    provision = contract.provision(DType.F32)
    assert (contract.axes.along, contract.requires[0].code) == ("axis", "too-small")
    assert (provision.approximate.ulp, provision.facts[0].that) == (2, "0 <= y <= 1")


FILES = {
    "graph": [KEPT / "graph.yaml", *EXAMPLES.glob("*.yaml")],
    "spec": [KEPT / "spec.yaml"],
    "contract": [KEPT / "contract.yaml", *(ROOT / "contracts").glob("*.yaml")],
}


@pytest.mark.parametrize("kind", KINDS)
def test_schemas_take_real_files_and_no_others(kind):
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(schema(kind), allow_nan=False)))
    validator.check_schema(validator.schema)
    if kind == "report":
        found = [op.check(op.load(KEPT / "graph.yaml"), require=["y <= 0"]).to_dict()]
    else:
        found = [read_document(path, "").data for path in FILES[kind]]
        found = [data for data in found if kind != "graph" or "outputs" in data]
    for data in found:
        validator.validate(json.loads(json.dumps(data)))
    assert not validator.is_valid(found[0] | {"schema" if kind == "report" else "format": 2})
    if kind == "report":
        assert found[0].keys() == validator.schema["properties"].keys()
