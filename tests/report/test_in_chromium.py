import base64
import re
from dataclasses import replace

import numpy as np
import pytest
from testkit.browser import chromium
from testkit.reports import chain, named, node, proved, sample

import opplanner as op
from opplanner.report import html, notebook

pytestmark = pytest.mark.tools

ROWS = ".obligations [data-status]"
IDS = f"{ROWS} td:nth-child(2)"
A4 = 717  # pixels, inside Chromium's margins


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    def show(page, **options):
        (tmp_path / "page.html").write_text(page, "utf-8")
        tab.call("Emulation.setEmulatedMedia")
        tab.open(tmp_path / "page.html", **options)

    return show


@pytest.mark.parametrize("report", [sample(), chain(700, [300]), named("<img src=x onerror=alert(1)>")])
def test_the_page_loads_nothing_and_logs_no_error(tab, show, report):
    show(html.render(report))
    assert tab.visible("form") == 1, "the script has run"
    assert len(tab.seen("Network.requestWillBeSent")) == 1
    assert tab.seen("Log.entryAdded") + tab.seen("Runtime.exceptionThrown") == []


def type_in(tab, words):
    tab.click("form button")
    tab.click("[type=search]")
    tab.call("Input.insertText", text=words)


def test_the_filter(tab, show):
    show(html.render(sample()))
    assert (tab.visible(ROWS), tab.visible(".finding")) == (6, 3)
    type_in(tab, "FLOAT-over")
    assert (tab.visible(ROWS), tab.visible(".finding")) == (2, 1)
    tab.click("[value=proved]")
    assert tab.texts("output") == ["1 of 6 obligations"]
    tab.click(".node.refuted")
    assert tab.value("document.querySelector('[type=search]').value") == "log_p"
    assert (tab.visible(ROWS), tab.visible(".ranges [data-status]")) == (1, 1)
    type_in(tab, "no such thing")
    assert (tab.texts("output"), tab.visible(ROWS)) == (["Nothing matches"], 0)
    assert tab.visible(".none") == 5
    tab.click("form button")
    assert (tab.visible(ROWS), tab.visible(".none")) == (6, 0)


def test_names_and_statuses_match_exactly(tab, show):
    show(html.render(sample()))
    tab.click(".ranges [data-find=p]")
    assert tab.texts(IDS) == ["float-overflow@p", "value-claim@p"]
    tab.click(".kinds [data-find=invalid-domain]")
    assert tab.texts(IDS) == ["invalid-domain@log_p"], "and not the proof that mentions it"
    type_in(tab, "deep")
    assert tab.texts(IDS) == ["float-overflow@total", "invalid-operation@total"]
    assert tab.texts(".outputs [data-find]") == ["deep"]
    unproved = replace(sample().obligations[3], message="It is not proved.")
    show(html.render(replace(sample(), obligations=(unproved, proved("a", "b")))))
    type_in(tab, "proved")
    assert tab.texts(IDS) == ["a@b"]


def test_the_filter_holds_after_back(tab, show, tmp_path):
    show(html.render(sample()))
    tab.click(".ranges [data-find=total]")
    tab.click("[value=unknown]")
    (tmp_path / "other.html").write_text("Elsewhere")
    tab.open(tmp_path / "other.html")
    tab.back()
    tab.value("new Promise(done => setTimeout(done, 50))")
    assert tab.texts(IDS) == ["invalid-operation@total"]


def test_a_finding_shows_its_line_and_its_failing_input(tab, show):
    show(html.render(sample(), ["my head.yaml", "--precision", "f16"]))
    assert tab.texts(".source") == ["log_p = p.log()"]
    assert "head.loss" in tab.texts("dd")
    small, large = tab.texts(".witness pre")
    assert small == "[[-80, 80.5]]"
    assert large.startswith("100 values, from 0 to 99, 1 of them 0")
    assert tab.texts(".finding .flags") == [
        "opplanner run 'my head.yaml' --precision f16 --inputs witnesses/1.npz"
    ]
    assert all(title.startswith("Suggestion") for title in tab.texts(".advice h2"))


def test_new_known_and_gone_stand_apart(tab, show):
    obligations = tuple(replace(o, known=o.status == "unknown") for o in sample().obligations)
    show(html.render(replace(sample(), obligations=obligations, gone=["invalid-domain@old"])))
    new, known, _ = tab.texts("section:has(.finding)")
    assert (new[:3], "@log_p" in new, "@total" in new) == ("New", True, False)
    assert (known[:5], "@total" in known) == ("Known", True)
    assert tab.texts(".gone li") == ["invalid-domain@old"]


def test_a_derivation_opens_with_links_and_keeps_names_as_text(tab, show):
    show(html.render(sample()))
    tab.click("summary")
    tab.value("new Promise(done => setTimeout(done, 50))")
    assert tab.texts("details :is(h4, code)") == ["Inputs", "logits in [-80, 80]", "Steps", "p in [0, 1]"]
    assert tab.value("document.querySelector('details a').getAttribute('href')") == "docs/proofs.md#sources"
    show(html.render(named("</script><b>")))
    tab.click("summary")
    tab.value("new Promise(done => setTimeout(done, 50))")
    assert tab.texts("details code") == ["</script><b>: </script><b>"]


def test_the_keyboard_reaches_kinds_nodes_and_flags(tab, show):
    show(html.render(sample()))
    tab.call("Emulation.setFocusEmulationEnabled", enabled=True)
    reached = set()
    for _ in range(60):
        tab.press("Tab", 9)
        for part in (".kinds [data-find]", ".node", ".copy", ".ranges [data-find]"):
            reached |= {part} if tab.value(f"document.activeElement.matches('{part}')") else set()
        if len(reached) == 4:
            break
    assert len(reached) == 4
    tab.value("document.querySelector('.node.refuted').focus()")
    tab.press("Enter", 13)
    assert tab.texts(IDS) == ["invalid-domain@log_p"]
    tab.value("navigator.clipboard.writeText = async text => { window.copied = text }")
    tab.value("document.querySelector('.advice .copy').focus()")
    tab.press("Enter", 13)
    assert tab.value("window.copied") == tab.texts(".advice .flags")[0]
    assert tab.texts(".copy")[0] == "Copied"
    assert tab.visible("[title]") == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_contrast(tab, show, scheme):
    def luminance(colour):
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in np.array(colour) / 255]
        return np.dot(linear[:3], [0.2126, 0.7152, 0.0722])  # as WCAG 2 defines it

    show(html.render(sample()))
    tab.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
    pairs = tab.value("""{
      const pen = new OffscreenCanvas(1, 1).getContext("2d");
      const over = (...colours) => {
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        return [...pen.getImageData(0, 0, 1, 1).data];
      };
      const paper = getComputedStyle(document.body).backgroundColor;
      [...document.querySelectorAll(".badge, .verdict strong, .count, .quiet, small")]
        .map(e => getComputedStyle(e)).map(s => [over(s.color), over(paper, s.backgroundColor)]);
    }""")
    ratios = [(max(ends) + 0.05) / (min(ends) + 0.05) for ends in ([*map(luminance, x)] for x in pairs)]
    assert min(ratios) >= 4.5


def assert_nothing_is_cut(tab):
    assert (
        tab.value("""[...document.querySelectorAll("td, .flags, .axis span")].filter(
      e => e.checkVisibility() && e.getBoundingClientRect().right > document.documentElement.clientWidth
    ).length""")
        == 0
    )


def assert_prints_well(tab, findings):
    """The page is open at the width that A4 leaves."""
    type_in(tab, "proved")
    assert tab.visible(".finding") == 0
    pdf = base64.b64decode(tab.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])
    assert 1 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 8
    tab.call("Emulation.setEmulatedMedia", media="print")
    assert tab.visible(".finding") == tab.visible(f"{ROWS}[data-status=refuted]") == findings
    assert tab.visible(".if-filtered-print") == 1
    assert_nothing_is_cut(tab)
    tab.call("Emulation.setEmulatedMedia", media="")


def assert_fits_a_phone(tab):
    assert_nothing_is_cut(tab)
    for cell in (".ranges td", ".obligations td:nth-child(2)"):
        assert tab.value(f"document.querySelector('{cell}').offsetWidth") > 300


def test_on_paper_and_on_a_phone(tab, show):
    page = html.render(chain(700, [100, 300]))
    show(page, width=A4)
    assert_prints_well(tab, findings=2)
    show(page, width=390)
    assert_fits_a_phone(tab)
    assert (
        tab.value("Math.max(...[...document.querySelectorAll('.axis span')].map(e => e.offsetHeight))") < 20
    )


def test_the_plot_shows_overflow_limits_scales_and_signs(tab, show):
    g = op.Graph()
    x = g.input("x", "f32", [2], range=(-967, 967))
    g.output("square", op.ops.multiply(x, x, name="square"))
    g.output("same", op.ops.add(g.input("k", "i64", [2], scale=1000, range=(-5000, 5000)), 0, name="same"))
    g.output("less", g.input("long", "i64", [2], range=(-(2**62), 2**62)) - 1)
    show(html.render(op.check(g, precision="f16")))
    right = "document.querySelector('.ranges [data-node=square] .{}').getBoundingClientRect().right".format
    assert tab.value(right("overflow")) > tab.value(right("limits")) + 3
    assert "9.3509e+05 before rounding" in tab.texts(".ranges [data-node=square]")[0]
    assert {"65,504", "-65,504"} <= set(tab.texts(".axis span"))
    assert tab.visible(".key .overflow") == 1
    assert re.search("scale 1000.*real -5..5", tab.texts(".ranges [data-node=same]")[0])
    assert "k in -5000..5000 at scale 1000" in tab.texts(".domain td")
    assert "-4.6117e+18..4.6117e+18" in tab.texts(".node.input .detail")


def test_a_drawing_reaches_the_input_that_the_fix_names(tab, show):
    names = [f"/layer.{i}/attention/output/dense/Mul" for i in range(60)]
    nodes = tuple(node(name, "multiply", [read]) for name, read in zip(names, ["mask", *names], strict=False))
    finding = replace(sample().obligations[3], node=names[50], fix="Declare --range mask=0..1.")
    show(html.render(replace(sample(), nodes=nodes, obligations=(finding,))))
    labels = tab.texts(".finding .node text:not(.detail)")
    assert {"mask", "47 nodes"} <= set(labels)
    assert len(set(labels)) == len(labels) == 8


@pytest.mark.models
def test_minilm(tab, show):
    from huggingface_hub import hf_hub_download

    report = op.check(op.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")))
    show(page := html.render(report, ["model.onnx"]))
    assert "attention_mask" in tab.texts(".finding:first-of-type .node.input text")
    assert tab.visible(".finding:has(.witness):has(.copy)") == 4
    tab.click('.node[data-find="/Mul"]')
    assert sorted(tab.texts(IDS)) == sorted(o.id for o in report.obligations if o.node == "/Mul")
    type_in(tab, "conditional")
    assert tab.visible(ROWS) == sum(bool(o.conditional_on) for o in report.obligations) > 400
    tab.click(f"{ROWS}:not(.out) summary")
    tab.value("new Promise(done => setTimeout(done, 50))")
    assert any(step.startswith("attention_mask in") for step in tab.texts("details[open] code"))
    type_in(tab, "last_hidden_state")
    assert tab.visible(".outputs [data-status]") == 1 <= tab.visible(ROWS) < 10
    assert tab.seen("Runtime.exceptionThrown") == []
    show(page, width=A4)
    assert_prints_well(tab, findings=4)
    show(page, width=390)
    assert_fits_a_phone(tab)


def test_each_status_has_a_colour_of_its_own(tab, show):
    show(html.render(sample()))
    colours = {
        tab.value(f"getComputedStyle(document.querySelector('.node.{status} rect')).stroke")
        for status in ("refuted", "unknown", "waived", "proved", "plain")
    }
    assert len(colours) == 5


def test_a_large_graph_is_drawn_around_each_finding(tab, show):
    show(html.render(chain(700, [100, 300])))
    assert tab.visible(".finding .node.focus.refuted") == 2
    assert tab.visible(".node") < 40
    assert tab.visible(".skyline g") == 700


@pytest.mark.parametrize("width", [400, 1200])
@pytest.mark.parametrize("report", [sample(), chain(700, [300]), named("long" * 100)])
def test_the_page_never_scrolls_sideways(tab, show, report, width):
    show(html.render(report), width=width)
    assert tab.value("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_a_notebook_view_leaves_its_surroundings_alone(tab, show):
    size = "getComputedStyle(document.querySelector('h1')).fontSize"
    show("<h1>Notebook</h1>")
    before = tab.value(size)
    show("<h1>Notebook</h1>" + notebook.report_html(sample()))
    assert tab.value(size) == before
    assert tab.visible(".finding") == 3
