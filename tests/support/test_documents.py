import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from testkit.refusals import refused

from opplanner.support import documents
from opplanner.support.document_writing import json_text, yaml_text
from opplanner.support.documents import parse_json, parse_yaml, read_document
from opplanner.support.errors import Error


def refusal(text, parse=parse_yaml):
    return refused(parse, text if isinstance(text, bytes) else text.encode(), "f", "bad-graph")


def test_scalars_are_those_of_yaml_1_2():
    text = b"a: [1e-9, 010, 1_000, -.INF, no, y, True, ~, '5', 1..512, 12:30, 2026-01-01, out:0]\n10: 0x10"
    assert parse_yaml(text, "f", "").data == {
        "a": [
            1e-9,
            10,
            1000,
            -math.inf,
            "no",
            "y",
            True,
            None,
            "5",
            "1..512",
            "12:30",
            "2026-01-01",
            "out:0",
        ],
        "10": 16,
    }


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_yaml, "\na:\n  b:\n  - 1\n  - 2\n"), (parse_json, '{\n"a":\n{"b":\n["\\n{\\"",\n2]}}')],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_lines(parse, text, saved):
    document = parse(saved(text).encode(), "f", "")
    paths = (["a"], ["a", "b"], ["a", "b", 1], ["a", "b", 7], ["other"])
    assert [document.locate(path) for path in paths] == ["f:2", "f:3", "f:5", "f:3", "f:1"]


def test_aliases_and_merges():
    text = b"a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}\nc: *base"
    assert parse_yaml(text, "f", "").data == {
        "a": {"x": 1, "y": 2},
        "b": {"x": 1, "y": 3},
        "c": {"x": 1, "y": 2},
    }


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900))


@pytest.mark.parametrize(
    ("parse", "text", "code", "place", "cause"),
    [
        (parse_yaml, "a: 1\nb: 2\na: 3", "bad-graph", "f:3", "twice, here and on line 1"),
        (parse_json, '{"a": 1,\n"\\u0061": 2}', "bad-graph", "f:2", "twice"),
        (parse_yaml, "a: [1\nb: 2", "bad-graph", "f:2", "from line 1"),
        (parse_json, '{"a": 1,\n}', "bad-graph", "f:2", "not JSON"),
        (parse_yaml, "a: 1\n---\nb: 2", "bad-graph", "f:3", "second document"),
        (parse_yaml, "a: !!python/name:os.getcwd", "bad-graph", "f:1", "tag"),
        (parse_yaml, "a: &a [*a]", "bad-graph", "f:1", "alias"),
        (parse_yaml, "- a", "bad-graph", "f:1", "no keys"),
        (parse_yaml, "[a]: 1", "bad-graph", "f:1", "not a name"),
        (parse_yaml, b"a: 1\nb: caf\xe9 ", "bad-graph", "f:2", "not text"),
        (parse_json, '{"a": "\\ud800"}', "bad-graph", "f:1", "UTF-8"),
        (parse_yaml, LAUGHS, "limit-exceeded", "f:18", "Aliases"),
        (parse_yaml, CHAIN, "limit-exceeded", "f:64", "nests"),
        (parse_yaml, "a: " + "[" * 10**6, "limit-exceeded", "f:1", "nests"),
        (parse_json, "[" * 10**6, "limit-exceeded", "f:1", "nests"),
        (parse_json, "[" * 99 + "]" * 99, "limit-exceeded", "f:1", "nests"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else None,
)
def test_refusals(parse, text, code, place, cause):
    error = refusal(text, parse)
    assert (error.code, error.place) == (code, place)
    assert cause in error.message


def test_file_size_is_limited(tmp_path):
    with open(tmp_path / "huge.yaml", "wb") as file:
        file.truncate(documents.MAX_BYTES + 1)
    with pytest.raises(Error, match="limit-exceeded"):
        read_document(tmp_path / "huge.yaml", "bad-graph")


TEXT = st.text() | st.sampled_from(
    ["<<", "1e3", "null", "", "~", ".inf", "a: b", "- x", "0x1", "TRUE", "k" * 2000]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.dictionaries(TEXT, DATA, min_size=1, max_size=3))
def test_what_is_written_reads_back(data):
    assert repr(parse_yaml(yaml_text(data).encode(), "f", "").data) == repr(data)
    assert repr(parse_json(json_text(data).encode(), "f", "").data) == repr(data)
