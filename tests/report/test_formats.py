import json
import random
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from testkit.reports import chain, named, node, sample

import opplanner as op
from opplanner.claims.spec import Spec
from opplanner.report import data, html, markdown, notebook, sarif, tensors, text
from opplanner.report.digest import Digest
from opplanner.report.drawing import Box, Diagram
from opplanner.report.model import Output, Report
from opplanner.report.range_plot import range_plot
from opplanner.report.wording import rounded


def test_a_shortened_bound_still_bounds():
    generator = np.random.default_rng(0)
    numbers = generator.standard_normal(2000) * 10.0 ** generator.integers(-300, 300, 2000)
    for number in [*numbers.tolist(), 0.0, 5e-324, 1.7976931348623157e308, -1.7976931348623157e308, 99999.5]:
        lo, hi = (float(rounded(number, up)) for up in (False, True))
        assert lo <= number <= hi
        assert Fraction(hi) - Fraction(lo) <= abs(Fraction(number)) / 9999
    assert rounded(2**63 - 1, up=False) == "9223372036854775807"


@pytest.mark.parametrize(
    ("ends", "scale", "bound", "said"),
    [
        ([-1.0, 1.0], 1, 1.001e-6, "<= 1.01e-06"),
        ([-1.0, 1.0], 1, 3.0, "no useful bound"),
        ([-1.0, 1.0], 1, None, "no useful bound"),
        ([0, 1000], 1000, 2.0, "no useful bound"),
        ([0, 1000], 1000, 0.001, "<= 0.001"),
        ([0, 0], 1, 0.0, "exact"),
    ],
)
def test_a_bound_that_says_nothing_is_called_so(ends, scale, bound, said):
    report = replace(sample(), outputs={"y": Output("i64", [1], scale, ends, bound)})
    assert Digest(report).outputs[0].error == said


def test_json_is_strict():
    report = replace(
        sample(),
        spec=Spec.of({"ranges": {"x": "0..inf"}}),
        outputs={"y": Output("f32", [1], 1, None, float("inf"), [("a", float("nan"))])},
    )
    read = json.loads(data.render(report), parse_constant=pytest.fail)
    assert read["outputs"]["y"]["error_bound"] is None


def test_many_findings_are_capped_and_counted():
    report = chain(8000, refuted=range(0, 8000, 2))
    shown = text.render(report)
    assert "and 3,995 more" in shown
    assert shown.count("\n") < 40
    assert "And 3,980 more" in markdown.render(report)
    page = html.render(report)
    assert "And 3,970 more" in page
    assert "Left out: 6,000 nodes" in page
    assert len(page) < 4e6


def test_keep_f32_is_not_suggested_once_all_is_proved():
    assert "left in f32" not in text.render(replace(chain(2), keep_f32=["a"]))


def test_a_long_keep_f32_is_left_to_the_other_forms():
    report = replace(sample(), keep_f32=[f"node{number}" for number in range(65)])
    assert "node4 and 60 more" in text.render(report)
    assert "--keep-f32 node64" in markdown.render(report)


def test_a_backward_pass_takes_the_colour_of_its_steps():
    graph = op.Graph()
    x = graph.input("x", "f32", [2], range=(0, 1))
    graph.output("y", op.ops.sqrt(x, name="root"))
    graph.output("z", -x)
    report = op.check(op.grad(op.grad(graph, "z", "x"), "y", "x"), ranges={"grad_y": (-1, 1)})
    boxes = html.report_context(report)["diagram"].boxes
    assert [name for name, box in boxes.items() if box.status == "refuted"] == ["grad_2"]


@pytest.mark.parametrize("render", [text.render, markdown.render, html.render, notebook.report_html])
def test_a_graph_without_nodes(render):
    report = Report("empty", Spec(), (), {"y": Output("f32", [])})
    assert "nothing in this graph can go wrong" in render(report).lower()


def test_sarif_places_and_levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (run,) = json.loads(sarif.render({tmp_path / "a#b.onnx": sample()}))["runs"]
    refuted, unknown = run["results"]
    assert [result["level"] for result in run["results"]] == ["error", "warning"]
    assert all(run["tool"]["driver"]["rules"][r["ruleIndex"]]["id"] == r["ruleId"] for r in run["results"])
    assert refuted["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "models/my%20head.yaml"},
        "region": {"startLine": 8},
    }
    assert unknown["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%23b.onnx"},
        "region": {"startLine": 1},
    }
    assert refuted["partialFingerprints"]["primaryLocationLineHash"] == "invalid-domain/0123456789ab"
    (waived,) = run["properties"]["waived"]
    assert (waived["id"], waived["justification"]) == ("division-by-zero@loss", "never an empty batch")


def test_sarif_messages_hold_no_placeholder_or_link():
    (run,) = json.loads(sarif.render({Path("g"): named("{0}[a](1)")}))["runs"]
    assert run["results"][0]["message"]["text"].endswith(r"Fix: {{0}}\[a\](1)")


@pytest.mark.parametrize("seed", range(20))
def test_boxes_neither_overlap_nor_leave_the_drawing_and_edges_go_down(seed):
    generator = random.Random(seed)
    boxes = [
        Box(str(i), "", "plain", [str(j) for j in generator.sample(range(i), min(i, generator.randrange(4)))])
        for i in range(generator.randrange(1, 40))
    ]
    drawing = Diagram(boxes).whole()
    width, height = drawing.box_size
    places = {box.name: (x, y) for box, x, y in drawing.boxes}
    assert len(places) == len(boxes)
    assert all(
        width / 2 <= x <= drawing.width - width / 2 and y + height <= drawing.height
        for x, y in places.values()
    )
    assert all(
        abs(a[0] - b[0]) > width or abs(a[1] - b[1]) > height for a, b in combinations(places.values(), 2)
    )
    assert all(places[read][1] < places[box.name][1] for box in boxes for read in box.reads)


def test_a_neighbourhood_stays_small_around_a_hub():
    boxes = [Box("hub", "", "refuted"), *(Box(str(i), "", "plain", ["hub"]) for i in range(5000))]
    drawing = Diagram(boxes).around("hub")
    assert [box.name for box, *_ in drawing.boxes] == ["hub", "0", "1", "2"]
    assert len(drawing.stubs) == 1


def test_ranges_are_plotted_against_the_precision_unless_kept():
    nodes = (node("half", "add", [], (-65504.0, 65504.0)), node("kept", "add", [], (0.0, 1e5)))
    report = Report("g", Spec.of({"precision": "f16", "keep_f32": "kept"}), (), {}, nodes)
    half, kept = range_plot(report, {"half": "proved", "kept": "proved"}).bars
    assert (half.dtype, half.proved) == ("f16", half.limits)
    assert (kept.dtype, kept.limits, kept.proved[0]) == ("f32", (0, 100), 50)
    assert sum(kept.proved) > sum(half.limits)


def test_the_summary_of_a_run():
    arrays = {
        "odd": np.array([1.5, np.nan, np.inf, -np.inf, -2, 0, 7], np.float32),
        "big": np.array(2**63 - 1),
        "none": np.zeros((0, 3), np.float16),
        "half": np.array([0.5], ml_dtypes.bfloat16),
        "flag": np.array([True]),
    }
    rows = [" ".join(line.split()) for line in tensors.summary(arrays, {"big": 10}).splitlines()[1:]]
    assert rows == [
        "odd f32[7] -2..7, 1 NaN, 2 infinite 1.5 nan inf -inf -2 0 ...",
        f"big i64[] scale 10 {2**63 - 1}..{2**63 - 1} {2**63 - 1}",
        "none f16[0, 3] empty",
        "half bf16[1] 0.5..0.5 0.5",
        "flag bool[1] True..True True",
    ]


@pytest.mark.parametrize(("length", "boxes"), [(3, 4), (500, 4)])
def test_graphs_and_reports_show_in_a_notebook(length, boxes):
    graph = op.Graph("negations")
    value = graph.input("x", "f32", ["n"])
    for _ in range(length):
        value = -value
    graph.output("y", value)
    assert graph._repr_html_().count('class="node') == boxes
    shown = op.check(graph)._repr_html_()
    assert "negations" in shown
    assert "<script" not in shown
