"""Everyday graphs get their true verdicts, and runs bear those out."""

import itertools
from pathlib import Path

import pytest
from testkit.text_graphs import graph_of, having

import opplanner as op
from opplanner.planner import program_of
from opplanner.search.witnesses.candidates import Candidates
from opplanner.support.documents import read_document

CASES = read_document(Path(__file__).with_name("everyday_graphs.yaml"), "bad-graph").data
CONSTANTS = """<int64[1] i0={0}, int64[1] i1={1}, int64 s0={0}, int64 s1={1}, int64 s4={4}, int64 sm1={-1},
    float zero={0}, float one={1}, float two={2}, float half={0.5}, float three={3}, float eps={1e-5},
    float e8={1e-8}, float e12={1e-12}, float ninf={-inf}, float big={-1e9}, float c127={127},
    float c255={255}, float[4] t={1,2,3,4}>"""
UNGUARDED = {"batch-dependence", "not-exact", "error-bound"}


@pytest.mark.usefixtures("no_suggested_domain")
@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    case = CASES[name]
    graph = graph_of(f"({case['inputs']}) => (float[?] y) {CONSTANTS} {{ {case['nodes']} }}")
    report = op.check(graph, **case["spec"])
    assert report.verdict == case["verdict"]
    for obligation in having("refuted", report):
        if obligation.kind not in UNGUARDED:
            with pytest.raises(op.GuardError) as caught:
                op.plan(graph, backend="reference", **case["spec"]).run(obligation.inputs)
            assert caught.value.code != "outside-domain"
    if report.verdict == "proved":
        # The reference backend tests every hazard and claim, whatever was proved.
        plan = op.plan(graph, backend="reference", **case["spec"])
        candidates = Candidates(program_of(graph, **case["spec"]))
        sizes = candidates.sizes.small()[-1]
        for recipe in itertools.islice(candidates.recipes(), 60):
            assert "y" in plan.run(candidates.build(recipe, sizes))
