import random

import pytest

import opplanner as op
from opplanner.claims.evaluation import FUNCTIONS
from opplanner.claims.properties import KINDS
from opplanner.planner import program_of

LEAVES = [
    "x",
    "y",
    "k",
    "flag",
    "n",
    "`a b`",
    "inf",
    "None",
    "True",
    "'text'",
    "b''",
    "1j",
    "...",
    "[]",
    "[0, 1]",
]
LEAVES += ["0", "1", "-1", "2", "0.5", "1e999", "1e-400", "99999999999999999999", "9" * 400]
SIGNS = ["+", "-", "*", "/", "//", "%", "**", "<", "<=", "==", "!=", ">=", "and", "or"]


def expression(rng, depth):
    def part():
        return expression(rng, depth - 1)

    def index():
        ends = (rng.choice(["", "", "0", "-1", "n", part()]) for _ in range(rng.randint(1, 3)))
        return ":".join(ends) or "..."

    match rng.randrange(9) if depth else 0:
        case 0 | 1:
            return rng.choice(LEAVES[:6] if rng.random() < 0.5 else LEAVES)
        case 2 | 3 | 4:
            return f"({part()} {rng.choice(SIGNS)} {part()})"
        case 5:
            return rng.choice([f"-{part()}", f"(not {part()})", f"({part()} if {part()} else {part()})"])
        case 6:
            return f"{part()}[{', '.join(index() for _ in range(rng.randint(1, 2)))}]"
    more = rng.choice(["", "", f", {part()}", f", axis={part()}", f", {part()}, {part()}"])
    return f"{rng.choice([*FUNCTIONS, *KINDS])}({part()}{more})"


def garbled(rng, text):
    place = rng.randrange(len(text))
    return (
        text[:place]
        + rng.choice(["", "`", "(", "\0", "\\", "#", "é", "\ud800", ".", "=", "_1"])
        + text[place + 1 :]
    )


@pytest.fixture(scope="module")
def graph():
    graph = op.Graph()
    graph.output("y", -graph.input("x", "f32", ["n", 3]))
    for name, dtype, shape in (("k", "i64", ["n", 1]), ("flag", "bool", [3]), ("a b", "f16", [])):
        graph.input(name, dtype, shape)
    return graph


def test_any_text_is_understood_or_refused(graph):
    rng, understood = random.Random(0), 0
    for _ in range(2500):
        text = expression(rng, 3) + rng.choice(["", " <= 1", " == n"])
        text = garbled(rng, text) if rng.random() < 0.2 else text
        try:
            program_of(graph, **{rng.choice(["assume", "require"]): [text]})
        except op.Error:
            continue
        except Exception as crash:
            crash.add_note(ascii(text))
            raise
        understood += 1
    assert understood > 250


@pytest.mark.parametrize(
    "text",
    [
        "open('ran', 'w')",
        "__import__('os').mkdir('ran')",
        "x.__class__",
        "(lambda: 1)()",
        "9**9**9**9 > 0",
        "x <= 1 # and x >= 0",
        "((((((((n + 1)**8)**8)**8)**8)**8)**8)**8)**8 > 0",
        "n" + " % 7 % (n + 3)" * 40 + " > 0",
        "(" * 999 + "x" + ")" * 999,
        "-" * 4000 + "x > 0",
        "x + " * 9999 + "x > 0",
    ],
    ids=lambda text: text[:20],
)
def test_refusals_are_quick_and_run_nothing(graph, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(op.Error, match=r"bad-expression|limit-exceeded"):
        program_of(graph, assume=[text])
    assert not list(tmp_path.iterdir())
