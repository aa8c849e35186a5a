"""Integers in claims and assumptions, against Python's."""

import itertools

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.backends import reference
from opplanner.planner.programs import program_of

SIGNED = [-(2**63), -(2**62), -(2**53) - 1, -7, -1, 0, 1, 5, 2**32, 2**53 + 1, 2**63 - 2, 2**63 - 1]
UNSIGNED = [0, 5, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]
FLOATS = [-np.inf, -(2.0**63), -0.5, 5.0, 2.0**53, 2.0**63, 2.0**64, 1e300, np.nan]
ROWS = list(itertools.product(SIGNED, SIGNED, UNSIGNED, FLOATS))
INPUTS = {
    name: np.array(column, dtype)
    for name, dtype, column in zip("abuf", ("i8", "i8", "u8", "f8"), zip(*ROWS, strict=True), strict=True)
}


def graph_of_rows():
    g = op.Graph()
    for name, x in INPUTS.items():
        g.output(
            f"{name}_out",
            ops.identity(g.input(name, x.dtype.name, ["n"], finite=name != "f")),
        )
    return g


@pytest.mark.parametrize("key", ["require", "assume"])
@pytest.mark.parametrize(
    "text",
    [
        *(
            "a + b < 0",
            "a - b == 1",
            "a + 1 > a",
            "-a > 0",
            "abs(a) > b",
            "abs(a - b) <= 2**63",
            "u - 10 >= 0",
        ),
        *("a * b <= 2**63 - 1", "a ** 3 > u", "a * 8 != u", "u + u == 2**64", "u == a", "a < u", "u > -1"),
        *("a < 2**63", "a <= 9007199254740992.0", "a > 4.5", "a + b >= -0.5", "a == 0.5", "u + a < inf"),
        *(
            "a <= f",
            "f < u",
            "u == f",
            "a != f",
            "a + b > f",
            "(a + 1) - a == f - 4",
            "(a + 5 - a) / 2 == 2.5",
        ),
        *("minimum(a, u) == a", "maximum(a + b, 3) > u", "u // 3 > a", "u % 10 == 5", "a // -1 > b"),
        *("a % 7 == 3", "a + 2**70 > 2**70", "not a * 2 < b"),
    ],
)
def test_a_condition_means_what_it_does_in_python(text, key):
    check = program_of(graph_of_rows(), **{key: [text]}).checks[-1]
    (found,) = reference.evaluate([check.condition], INPUTS, {"n": len(ROWS)})
    code, names = compile(text, "", "eval"), {"minimum": min, "maximum": max, "inf": np.inf}
    assert found.tolist() == [eval(code, names, dict(zip("abuf", row, strict=True))) for row in ROWS]


def passing(dtype, ends):
    g = op.Graph()
    g.output("y", ops.identity(g.input("x", dtype, [8], range=ends)))
    return g


@pytest.mark.parametrize(
    ("dtype", "ends", "true", "false"),
    [
        ("u64", (0, 5), "y - 10 < 0", "y - 10 >= 0"),
        ("i64", (0, 2**31), "y * y <= 2**62", "y * y < 2**62"),
        ("i64", (0, 2**63 - 1), "y < 2**63", "y + 1 < 2**63"),
        ("i64", (0, 2**53 + 1), "y < 1e16", "y <= 9007199254740992.0"),
        ("i64", (0, 9), "(y + 1) % 4 <= 3", "(y + 1) // 2 < 5"),
        ("f32", (0, 1), "y > -1e-50", "y >= 1e-50"),
    ],
)
def test_true_claims_are_proved_and_near_misses_refuted(dtype, ends, true, false):
    verdicts = [op.check(passing(dtype, ends), require=[text]).verdict for text in (true, false)]
    assert verdicts == ["proved", "refuted"]


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(("key", "code"), [("require", "value-claim"), ("assume", "outside-domain")])
def test_guards_add_without_wrapping(backend, key, code):
    plan = op.plan(passing("i64", (0, 2**62)), **{key: ["sum(y) <= 2**63"]}, backend=backend)
    assert plan.run({"x": np.full(8, 2**60)})["y"][0] == 2**60
    for x in (np.full(8, 2**62), np.full(8, 2**60) + (np.arange(8) == 0)):
        with pytest.raises(op.Error, match=code):
            plan.run({"x": x})


@pytest.mark.usefixtures("no_suggested_domain")
def test_a_claim_that_is_too_large_to_evaluate_is_not_refuted():
    claims = ["y**3 + 1 > y**3", "y * y % 2 == y % 2", "y * y < y"]
    report = op.check(passing("i64", (2**60, 2**62)), require=claims)
    assert [x.status for x in report.obligations if x.kind == "value-claim"] == [
        "unknown",
        "unknown",
        "refuted",
    ]
