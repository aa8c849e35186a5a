import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from testkit.command import LOG, opplanner

import opplanner as op
from opplanner import ops
from opplanner.report import html, markdown, sarif, text, why
from opplanner.support.errors import Error

ROOT = Path(__file__).parents[2]


def root_of_gap():
    g = op.Graph("gap")
    x, z, other = (g.input(name, "f32", ["n"], range=(-9, 9)) for name in ("x", "z", "other"))
    g.output("y", ops.sqrt(ops.subtract(z, x, name="gap"), name="root"))
    g.output("e", ops.exp(other, name="e"))
    return g


def of_kind(report, name, kind):
    return [step.statement for step in report.derivations.behind(name) if step.kind == kind]


def test_a_derivation_goes_back_to_the_domain_and_holds_only_what_it_used():
    report = op.check(root_of_gap(), dims={"n": (1, 50)}, assume=["x <= z", "n <= 20", "other != 3"])
    name = "invalid-domain@root"
    assert of_kind(report, name, "input") == ["x in [-9, 9]", "z in [-9, 9]"]
    assert sorted(of_kind(report, name, "assumption")) == ["n <= 20", "x <= z"]
    assert of_kind(report, name, "size") == ["n in [1, 20]"]
    assert "gap in [0, 18], from (z in [-9, 9]) - (x in [-9, 9])" in of_kind(report, name, "value")
    assert "docs/proofs.md#order" in why.render(report, name)
    assert "x <= z" not in why.render(report, "float-overflow@e")


def test_an_open_obligation_is_not_passed_off_as_proved():
    shown = why.render(op.check(root_of_gap()), "invalid-domain@root")
    assert shown.startswith("refuted")
    assert "which do not prove it\n  gap in [-18, 18]" in shown


def test_an_unknown_id_is_answered_with_those_of_the_node():
    with pytest.raises(Error, match="invalid-domain@root"):
        why.render(op.check(root_of_gap()), "root")


def test_other_analyses_give_their_method_and_every_link_leads_to_a_heading():
    g = op.Graph()
    x = g.input("x", "f32", ["batch", 3], range=(-1, 1))
    g.output("y", ops.softmax(x))
    g.output("z", x @ g.constant("w", np.ones((3, 2), np.float32)) @ g.constant("v", np.float32([[1], [-1]])))
    claims = ["error(y) <= 1e-3", "batch_invariant(y, batch)", "deterministic(y)", "z <= 0.51"]
    claims.append("causal(y, x, axis=0)")
    report = op.check(g, require=claims)
    assert report.verdict == "proved"
    rules = report.derivations.rules
    assert {"round-off analysis", "dependence analysis", "linear relations"} <= rules.keys()
    assert report.derivations.goals.keys() == {o.id for o in report.obligations}
    for page, _, anchor in (link.partition("#") for link in rules.values()):
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / page).read_text("utf-8"))
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_json_grows_as_the_graph_does():
    def size(length):
        g = op.Graph()
        x = g.input("x", "f32", [2], range=(-1, 1))
        for _ in range(length):
            x = ops.tanh(x * 2)
        g.output("y", x)
        return len(json.dumps(op.check(g).to_dict()["derivations"]))

    assert size(100) < 4.5 * size(25)


@pytest.mark.parametrize("lowest", [0, 1])
def test_a_proof_behind_a_finding_is_marked_in_every_format(lowest):
    g = op.Graph()
    x = g.input("x", "f32", [2], range=(lowest, 2))
    g.output("y", ops.exp(ops.log(x, name="a"), name="b"))
    g.output("z", ops.exp(x, name="beside"))
    report = op.check(g)
    marked = {o.id: (o.status, o.conditional_on) for o in report.obligations if o.conditional_on}
    assert marked == ({} if lowest else {"float-overflow@b": ("proved", "invalid-domain@a")})
    for render in (text.render, markdown.render, html.render):
        assert ("1 of 2 proofs, valid only if" in render(report)) == bool(marked)
    (run,) = json.loads(sarif.render({Path("g"): report}))["runs"]
    assert run["properties"]["conditionalProofs"].keys() == marked.keys()


def test_the_command_line_and_the_replay_that_the_page_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my log.yaml").write_text(LOG)
    check = "check 'my log.yaml' --range x=-1..7 --precision f16"
    done = opplanner(f"{check} --why invalid-domain@y")
    assert (done.returncode, "x in [-1, 7]" in done.stdout) == (1, True)
    assert opplanner(f"{check} --why nothing").returncode == 2
    page = unescape(opplanner(f"{check} --format html").stdout)
    save, replay = re.search('(?s)<pre class="flags">(.*?)</pre>', page)[1].splitlines()
    opplanner(save.removeprefix("opplanner "))
    done = opplanner(replay.removeprefix("opplanner ") + " --backend reference")
    assert (done.returncode, "invalid-domain" in done.stderr) == (1, True)
