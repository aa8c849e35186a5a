import json
import shlex

import jsonschema
import numpy as np
import pytest
from testkit.command import opplanner

import opplanner as op
from opplanner import ops


def report(flags):
    return json.loads(opplanner(f"check {flags} --format JSON").stdout)


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html", "sarif"])
@pytest.mark.parametrize(
    ("flags", "code", "verdict"),
    [
        ("--range x=1e-3..1e3", 0, "proved"),
        ("--range x=-1e3..1e3", 1, "refuted"),
        ("--waive 'invalid-domain@y=x=0 never comes'", 0, "waived"),
    ],
)
def test_the_exit_code_follows_the_verdict(flags, code, verdict, format):
    done = opplanner(f"check log.yaml {flags} --format {format}")
    assert (done.returncode, done.stderr) == (code, "")
    assert verdict in done.stdout.lower()


@pytest.mark.parametrize(
    "ends", ["x=1..2", "x=1.0..2e0", "' x = 1 .. 2 '", "'x=[1., 2]'", "x=0..9 --range x=+1..2"]
)
def test_ranges_as_people_type_them(ends):
    assert report(f"log.yaml --range {ends}")["spec"]["ranges"] == {"x": [1, 2]}


def test_unknown_exits_with_3(folder):
    (folder / "shaped.yaml").write_text(
        "format: 1\ninputs: {x: {dtype: f32, shape: [4]}, s: {dtype: i64, shape: [1], range: [4, 4]}}\n"
        "nodes: {y: {op: reshape, inputs: [x, s]}}\noutputs: [y]"
    )
    assert opplanner("check shaped.yaml").returncode == 3


def test_a_witness_fails_when_it_is_run():
    refuted = [o for o in report("log.yaml --witness-dir a/b")["obligations"] if o["status"] == "refuted"]
    assert [o["witness"] for o in refuted] == ["a/b/1.npz"]
    done = opplanner("run log.yaml --inputs a/b/1.npz")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: invalid-domain at y")


def test_no_folder_is_made_without_a_witness(folder):
    assert opplanner("check log.yaml --range x=1..2 --witness-dir w").returncode == 0
    assert not (folder / "w").exists()


def test_the_suggested_domain_can_be_pasted_or_saved():
    lines = opplanner("check log.yaml --dim n=1..4 --write-spec spec.yaml").stdout.splitlines()
    flags = next(lines[i + 1] for i, line in enumerate(lines) if line.startswith("Everything is proved"))
    assert opplanner(f"check log.yaml {flags}").returncode == 0
    saved = report("log.yaml --spec spec.yaml")
    assert (saved["verdict"], saved["spec"]["dims"]) == ("proved", {"n": [1, 4]})
    assert report("log.yaml --spec spec.yaml --range x=0..1")["verdict"] == "refuted"


def test_names_with_any_sign_in_them(folder):
    name = "../a=b/c:0"
    graph = op.Graph("../g")
    graph.output("y=", ops.log(graph.input(name, "f32", ["n=m"]), name="../n=1"))
    graph.save("odd.yaml")
    np.save("x=1.npy", np.float32([1]))
    assert opplanner(f"check odd.yaml --range {name}=1..2 --dim n=m=1").returncode == 0
    waived = report("odd.yaml --waive invalid-domain@../n=1=because=so")
    assert waived["spec"]["waive"] == {"invalid-domain@../n=1": "because=so"}
    assert opplanner(f"run odd.yaml --input {name}=x=1.npy -o out.npz").returncode == 0
    assert np.load("out.npz")["y="].tolist() == [0]
    assert opplanner("check odd.yaml --witness-dir w").returncode == 1
    assert [path.name for path in (folder / "w").iterdir()] == ["1.npz"]


@pytest.mark.parametrize(
    "flags", ["", "--backend Reference", "--threads 2 --precision BF16", "--split n --chunk 1"]
)
def test_run_writes_the_outputs(flags):
    done = opplanner(f"run log.yaml --inputs good.npz --output out.npz {flags}")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert np.load("out.npz")["y"].tolist() == [0, 0]


def test_run_without_output_shows_a_summary():
    done = opplanner("run log.yaml --inputs zero.npz --unchecked")
    assert done.stdout.splitlines()[1].split() == shlex.split("y f32[2] 0..0, 1 infinite 0 -inf")


def test_plan_shows_guards_and_cost_and_saves():
    shown = opplanner("plan log.yaml --dim n=1..1000 --range x=0..0.1 -o log.opplan").stdout
    step = next(line for line in shown.splitlines() if "f32[n]" in line)
    assert step.split()[-3:] == ["1,000", "invalid-domain", "y"]
    assert "0.0..0.1\n" in shown
    assert "1,000 flops and 4.0 kB of peak memory at n=1000" in shown
    assert report("log.opplan")["spec"]["dims"] == {"n": [1, 1000]}


def test_plan_counts_a_multiply_add_as_two():
    graph = op.Graph()
    graph.output("y", graph.input("a", "f32", [3, 5]) @ graph.input("b", "f32", [5, 7]))
    graph.save("product.yaml")
    assert "\n210 flops" in opplanner("plan product.yaml").stdout


@pytest.mark.parametrize("flags", ["", "--range x=1..inf", "--precision f16 --require 'error(y) <= 1e-9'"])
def test_a_report_meets_its_schema(flags):
    jsonschema.validate(report(f"log.yaml {flags}"), json.loads(opplanner("schema Report").stdout))


def test_all_schemas():
    schemas = json.loads(opplanner("schema").stdout)
    assert list(schemas) == ["graph", "spec", "contract", "report"]
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_explain_takes_a_code_or_an_id():
    shown = opplanner("explain division-by-zero").stdout
    assert "Fix:" in shown
    assert opplanner("explain Division_By_Zero@pool/Div#2").stdout == shown
    assert "  division-by-zero " in opplanner("explain").stdout
