import pytest
from testkit.browser import chromium
from testkit.reports import chain, named, sample

from opplanner.report import html, notebook

pytestmark = pytest.mark.tools


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    def show(page, **options):
        (tmp_path / "page.html").write_text(page, "utf-8")
        tab.open(tmp_path / "page.html", **options)

    return show


@pytest.mark.parametrize("report", [sample(), chain(700, [300]), named("<img src=x onerror=alert(1)>")])
def test_the_page_loads_nothing_and_logs_no_error(tab, show, report):
    show(html.render(report))
    assert tab.visible("form") == 1, "the script has run"
    assert len(tab.seen("Network.requestWillBeSent")) == 1
    assert tab.seen("Log.entryAdded") + tab.seen("Runtime.exceptionThrown") == []


def test_the_filter(tab, show):
    show(html.render(sample()))
    rows = ".obligations [data-status]"
    assert (tab.visible(rows), tab.visible(".finding")) == (5, 3)
    tab.click("[type=search]")
    tab.call("Input.insertText", text="FLOAT-overflow")
    assert (tab.visible(rows), tab.visible(".finding")) == (2, 1)
    tab.click("[value=proved]")
    assert tab.value("document.querySelector('output').value") == "1 of 5 obligations"
    tab.click(".node.refuted")
    assert tab.value("document.querySelector('[type=search]').value") == "log_p"
    assert (tab.visible(rows), tab.visible(".ranges [data-status]")) == (1, 1)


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
