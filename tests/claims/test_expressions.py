"""The expression language against NumPy, and specs as people type them."""

import numpy as np
import pytest

from opplanner.backends import reference
from opplanner.claims.evaluation import condition_of
from opplanner.claims.input_ranges import input_range
from opplanner.claims.properties import PropertyClaim, property_claim
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse, quoted
from opplanner.ir import Builder, DType, Prim, Range, Tensor, Var
from opplanner.shapes import symbol
from opplanner.support.errors import Error

ARRAYS = {
    "x": np.float32([[0.1, -2, 3], [4, 0.1, -6]]),
    "mask": np.uint8([[200, 200, 0], [0, 0, 0]]),
    "/a/b:0": np.array([True, False, True]),
}
X, MASK, KEEP = ARRAYS["x"], ARRAYS["mask"].astype(int), ARRAYS["/a/b:0"]


def truth(text):
    builder = Builder()
    scope = {"n": symbol("n")}
    for name, x in ARRAYS.items():
        shape = (symbol("n"), 3) if x.ndim == 2 else x.shape
        scope[name] = Tensor(builder, builder.emit(Prim.INPUT, (), DType.of(x), shape, name=name))
    condition, _ = condition_of(parse(text), scope, builder)
    if isinstance(condition, Var):
        return reference.evaluate([condition], ARRAYS, {"n": 2})[0]
    return condition.holds({"n": 2})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(mask, axis=1) >= 400", MASK.sum(1) >= 400),
        ("  -2 <= x < 3\r\n", (X >= -2) & (X < 3)),
        ("x ≤ 0.1", np.float32(0.1) >= X),
        ("abs(x) ** 2 > 4 or not `/a/b:0`", (X * X > 4) | ~KEEP),
        ("mask / 400 == 0.5", MASK == 200),
        ("mask < 1e30 and mask != 0.5", np.ones((2, 3), bool)),
        ("x * mask > 0", X * MASK > 0),
        ("max(x, axis=0) > mean(x)", X.max(0) > X.mean()),
        ("any(mask, axis=1)", MASK.any(1)),
        ("norm(x, axis=-1) > 5", np.linalg.norm(X, axis=-1) > 5),
        ("n > 2 or x > n", X > 2),
        ("size(x) == 3 * n and n % 2 == 0", True),
        ("x[:, 0] > x[-1, 1]", X[:, 0] > X[-1, 1]),
        ("mask[n - 2, ::-1] == 0 and `/a/b:0`[None, ...]", (MASK[0, ::-1] == 0) & KEEP[None]),
        ("x[:, 1:] >= x[:, :-1]", X[:, 1:] >= X[:, :-1]),
        ("n < 2", False),
        ("rank(x) == 3", False),
    ],
)
def test_meaning(text, expected):
    assert np.array_equal(truth(text), expected)


@pytest.mark.parametrize(
    ("text", "clue"),
    [
        ("sum(msk) >= 1", "Did you mean 'mask'"),
        ("summ(mask) >= 1", "Did you mean 'sum'"),
        ("sum(mask, dim=1) >= 1", "sum(x, axis, keepdims)"),
        ("x + 1", "a condition is expected"),
        ("x = 1", "cannot be read"),
        ("x.real > 0", "only numbers"),
        ("__import__('os').getcwd()", "only numbers"),
        ("x > 'a'", "wrong kind"),
        ("n[0] > 0", "wrong kind"),
        ("x[:, 3] > 0", "The index 3 must lie on axis 1 of [n, 3]"),
        ("x > 9 ** 9 ** 9", "out of range"),
        ("-" * 200 + "x > 0", "limit-exceeded"),
        ("x > 0" + " " * 5000, "limit-exceeded"),
    ],
)
def test_mistakes_are_named(text, clue):
    with pytest.raises(Error) as caught:
        truth(text)
    assert clue in str(caught.value)


@pytest.mark.parametrize("name", ["x", "in", "a b", "/fc/out:0", "10", "__1", "é"])
def test_any_name_can_be_written(name):
    assert parse(f"{quoted(name)} > _1").names == {name, "_1"}


def test_claims_that_no_guard_can_test():
    assert property_claim(parse("error(y) <= 1e-5")) == PropertyClaim("error", "y", 1e-5)
    assert property_claim(parse("batch_invariant(`a/b`, n)")) == PropertyClaim(
        "batch_invariant", "a/b", dim="n"
    )
    assert property_claim(parse("0 <= y")) is None
    with pytest.raises(Error, match="one claim at a time"):
        property_claim(parse("exact(y) or y > 0"))


def test_ranges_as_people_type_them():
    spec = Spec.of(
        {"ranges": {"a": " -1E3 .. 1_000", "b": 3, "c": np.float32([0, 1]), "d": f"0..{2**63 - 1}"}}
    )
    assert spec.ranges == {"a": (-1000, 1000), "b": (3, 3), "c": (0, 1), "d": (0, 2**63 - 1)}


@pytest.mark.parametrize(
    "keys",
    [
        {"ranges": {"x": (2, 1)}},
        {"ranges": {"x": "0...5"}},
        {"ranges": {"x": (0, float("nan"))}},
        {"dims": {"n": (-1, 3)}},
        {"dims": {"n": (1, 2.5)}},
        {"waive": {"id": " "}},
        {"precision": "f8"},
    ],
)
def test_bad_specs(keys):
    with pytest.raises(Error, match="bad-spec"):
        Spec.of(keys)


def test_range_ends_become_values_of_the_dtype():
    assert input_range("x", DType.F32, (0.1, 1e99), True) == Range(float(np.float32(0.1)), DType.F32.highest)
    assert input_range("x", DType.I8, (-0.5, 1e9), True) == Range(0, 127)
    with pytest.raises(Error, match="holds no i64 value"):
        input_range("x", DType.I64, (0.2, 0.8), True)
