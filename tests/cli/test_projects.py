"""Baselines, several graphs in one check, and settings from pyproject.toml."""

import json
import tomllib
from pathlib import Path

import pytest
from testkit.command import opplanner
from testkit.pages import bodies

import opplanner as op
from opplanner import ops
from opplanner.formats.project_file import read_project


def save(file, *names, ends=(0, 1), source="x"):
    """An output log(x) for each name, and sqrt(x - 1) for each that starts with r."""
    g = op.Graph("g")
    x = g.input(source, "f32", [1], range=ends)
    for name in names:
        g.output(name, ops.sqrt(x - 1, name=name) if name[0] == "r" else ops.log(x, name=name))
    Path(file).parent.mkdir(exist_ok=True)
    g.save(file)


def checked(line):
    done = opplanner(f"check {line} --format json")
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("names", "code", "known", "gone"),
    [
        (["other"], 0, [True], []),
        (["more", "a"], 1, [False, True], []),
        (["root"], 1, [False], ["invalid-domain@a"]),
    ],
)
def test_only_new_findings_fail(names, code, known, gone):
    save("old.yaml", "a")
    save("new.yaml", *names)
    assert opplanner("check old.yaml --format json -o base.json").stdout.startswith("REFUTED")
    status, report = checked("new.yaml --baseline base.json")
    assert [o["known"] for o in report["obligations"] if o["status"] == "refuted"] == known
    assert (status, report["gone"], report["verdict"]) == (code, gone, "refuted")


def test_a_report_without_fingerprints_is_matched_by_id():
    save("g.yaml", "a")
    Path("base.json").write_text(
        '{"graph": "g", "obligations": [{"id": "invalid-domain@a", "status": "refuted"}]}'
    )
    log = json.loads(opplanner("check g.yaml --baseline base.json --format sarif").stdout)
    assert [result["baselineState"] for result in log["runs"][0]["results"]] == ["unchanged"]


@pytest.mark.parametrize("text", ["", "[1]", '{"graph": "g"}', "verdict: proved"])
def test_another_file_is_no_baseline(text):
    Path("base.json").write_text(text)
    done = opplanner("check log.yaml --baseline base.json")
    assert (done.returncode, "bad-baseline" in done.stderr) == (2, True)


def test_several_graphs_share_flags_an_exit_code_and_a_log():
    save("a.yaml", "a")
    save("b.yaml", "b", source="z")
    assert opplanner("check a.yaml b.yaml --range x=1..2 --range z=1..2").returncode == 0
    assert "None of the graphs" in opplanner("check a.yaml b.yaml --range x=1..2 --range w=1..2").stderr
    assert opplanner("check a.yaml b.yaml --require 'z >= 0'").returncode == 2
    done = opplanner("check a.yaml b.yaml --format sarif --witness-dir w")
    (run,) = json.loads(done.stdout)["runs"]
    files = [x["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for x in run["results"]]
    assert (done.returncode, files) == (1, ["a.yaml", "b.yaml"])
    assert sorted(path.as_posix() for path in Path("w").rglob("*.npz")) == ["w/1/1.npz", "w/2/1.npz"]


def test_the_baseline_of_one_graph_excuses_no_other():
    save("a.yaml", "a")
    save("b.yaml", "a", ends=(1, 2))
    opplanner("check a.yaml b.yaml --format json -o base.json")
    assert opplanner("check b.yaml a.yaml --baseline base.json").returncode == 0
    assert opplanner("check b.yaml --range x=0..1 --baseline base.json").returncode == 1


def test_settings_of_a_project(monkeypatch):
    save("models/a.yaml", "a")
    save("models/b.yaml", "b")
    Path("pyproject.toml").write_text(
        "\ufeff[tool.opplanner]\nbaseline = 'base.json'\ndims = {absent = [1, 2]}\n"
        "[tool.opplanner.graphs.'models/*.yaml']\n"
        "[tool.opplanner.graphs.'models/a.yaml']\nranges.x = '1..2'\n",
        "utf-8",
    )
    assert opplanner("check --format json -o base.json").returncode == 1
    monkeypatch.chdir("models")
    status, data = checked("")
    assert (status, [x["verdict"] for x in data["reports"]]) == (0, ["proved", "refuted"])
    assert opplanner("check a.yaml --range x=0..1").returncode == 1


@pytest.mark.parametrize("text", ["[tool.opplanner]\nrange = 1", "[tool.opplanner", "tool.opplanner = 3"])
def test_bad_settings_name_their_file(text):
    Path("pyproject.toml").write_text(text)
    done = opplanner("check log.yaml")
    assert (done.returncode, "bad-spec" in done.stderr, "pyproject.toml" in done.stderr) == (2, True, True)


def test_the_manual_shows_settings_that_are_read():
    (shown,) = bodies("toml")
    Path("pyproject.toml").write_text(shown, "utf-8")
    assert list(read_project().by_pattern) == list(tomllib.loads(shown)["tool"]["opplanner"]["graphs"])


def test_a_stale_waiver_fails_on_request():
    save("g.yaml", "a")
    flags = "g.yaml --waive invalid-domain@a=why --fail-on-stale-waivers"
    assert opplanner(f"check {flags}").returncode == 0
    done = opplanner(f"check {flags} --range x=1..2")
    assert (done.returncode, "invalid-domain@a" in done.stderr) == (1, True)


def test_an_assertion_shows_the_report():
    save("g.yaml", "a")
    with pytest.raises(AssertionError, match=r"(?s)REFUTED.*logarithm"):
        op.check(op.load("g.yaml")).assert_proved()
    op.check(op.load("g.yaml"), ranges={"x": (1, 2)}).assert_proved()
