"""Each format is read back by a parser of its own, and must give the user's text and no markup."""

import json
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from testkit.reports import named

import opplanner as op
from opplanner.report import data, html, markdown, notebook, sarif, tensors, text, why
from opplanner.report.digest import Digest

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></style></svg><b>",
    "[bold red]a[/] [/b] :smile:",
    "[a](https://example.com) ![b](c) www.example.com",
    "a|b \\| `c` ``d``` **e** _f_ ~~g~~",
    "{{ 7 * 7 }} {% raw %} {0}",
    "@someone #12 $x$ &amp;",
    "it's $(true); \\",
    "/名前/Ünï:0",
]
CONTROLS = [
    "a\x1b[2J\x1b]0;title\x07b",
    "a\x9b31mb",
    "a\u202egnp.exe\u2066\u200b",
    "it's\n# b\r\n- c\u2028\t\\n",
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.structure, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.structure.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def graph_page(name):
    graph = op.Graph(name)
    graph.output(f"{name}!", -graph.input(name, "f32", [name]))
    return graph._repr_html_()


RENDERERS = {
    "text": lambda name: text.render(named(name)),
    "summary": lambda name: tensors.summary({name: np.zeros(1, np.float32)}, {}),
    "json": lambda name: data.render(named(name)),
    "sarif": lambda name: sarif.render({Path(name): named(name)}),
    "markdown": lambda name: markdown.render(named(name)),
    "html": lambda name: html.render(named(name), [name]),
    "why": lambda name: why.render(named(name), f"{name}@{name}"),
    "notebook": lambda name: notebook.report_html(named(name)),
    "graph": graph_page,
}


@pytest.mark.parametrize("format", RENDERERS)
@pytest.mark.parametrize("name", CONTROLS)
def test_no_control_character_gets_out(format, name):
    shown = RENDERERS[format](name)
    assert shown.replace("\n", "").isprintable()
    assert shown.count("\n") == RENDERERS[format]("plain").count("\n")


@pytest.mark.parametrize("name", MARKUP)
def test_a_terminal_shows_markup_as_it_is(name):
    shown = text.render(named(name))
    assert f"REFUTED  {name}: " in shown
    assert f"\n  {name}\n  fix: {name}\n" in shown
    assert f"\n  {name}  f32[{name}]  0..1" in shown


@pytest.mark.parametrize("format", ["html", "notebook", "graph"])
@pytest.mark.parametrize("name", MARKUP)
def test_html_gains_no_element_or_attribute(format, name):
    page, plain = Page(RENDERERS[format](name)), Page(RENDERERS[format]("plain"))
    assert page.structure == plain.structure
    assert name in page.text


@pytest.mark.parametrize("name", MARKUP + CONTROLS)
def test_markdown_gains_nothing_but_code_spans(name):
    def read(name):
        return Page(
            MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.render(named(name)))
        )

    def tags(page):
        return [tag for tag, _ in page.structure if tag != "code"]

    assert tags(read(name)) == tags(read("plain"))
    if name in MARKUP:
        assert read(name).text.count(name) >= 15


def test_markdown_keeps_mentions_and_bare_links_in_code():
    tokens = MarkdownIt().enable("table").parse(markdown.render(named("see @x #1 WWW.a.b http://c :tada:")))
    prose = " ".join(part.content for token in tokens for part in token.children or () if part.type == "text")
    assert "see" in prose
    assert not any(trigger in prose for trigger in ("@", "#", "WWW", "http", ":tada:"))


@pytest.mark.parametrize("name", MARKUP + CONTROLS)
def test_json_keeps_the_very_name(name):
    assert json.loads(data.render(named(name)))["obligations"][0]["node"] == name


@pytest.mark.parametrize("name", MARKUP + CONTROLS)
def test_pasted_flags_and_lists_give_the_name_back(name):
    digest = Digest(named(name))
    command = f"printf '%s\\0' {digest.suggested_flags} {digest.keep_flags}"
    words = (
        subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout.decode().split("\0")
    )
    assert words[:-1] == [
        "--dim",
        f"{name}=1..2",
        "--range",
        f"{name}=0..1",
        "--assume",
        name,
        "--keep-f32",
        name,
    ]
