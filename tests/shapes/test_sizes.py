"""Symbolic sizes against plain Python integers."""

import itertools
import operator
import random

import pytest

from opplanner.shapes import MAX_ELEMENTS, AllOf, AnyOf, Bounds, Compare, evaluate, exact_quotient, symbol

a, b = symbol("a"), symbol("b")


def random_size(rng, bounds, depth):
    """A size, and the same formula on integers."""
    if not depth or rng.random() < 0.2:
        leaf = rng.choice(["a", "b", "a", "b", rng.randint(-3, 6)])
        return (symbol(leaf), lambda v: v[leaf]) if isinstance(leaf, str) else (leaf, lambda v: leaf)
    (x, f), (y, g) = (random_size(rng, bounds, depth - 1) for _ in range(2))
    if rng.random() < 0.25:
        divide = rng.choice([operator.floordiv, operator.mod])
        if bounds.eq(y, 0) is not False:
            y = k = rng.choice([2, 3, -2])
            return divide(x, y), lambda v: divide(f(v), k)
        return divide(x, y), lambda v: divide(f(v), g(v))
    plain = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    symbolic, concrete = rng.choice([*plain, (bounds.minimum, min), (bounds.maximum, max)])
    return symbolic(x, y), lambda v: concrete(f(v), g(v))


@pytest.mark.parametrize("seed", range(8))
def test_values_intervals_and_comparisons_hold_at_every_point(seed):
    rng, decided = random.Random(seed), 0
    for _ in range(120):
        ranges = {name: (lo := rng.randint(0, 3), lo + rng.randint(0, 6)) for name in "ab"}
        bounds = Bounds(ranges)
        (x, f), (y, g) = (random_size(rng, bounds, 3) for _ in range(2))
        lo, hi = bounds.interval(x)
        less, equal = bounds.le(x, y), bounds.eq(x, y)
        decided += less is not None
        for point in itertools.product(*(range(lo, hi + 1) for lo, hi in ranges.values())):
            values = dict(zip("ab", point, strict=True))
            assert lo <= evaluate(x, values) == f(values) <= hi
            assert less in (None, f(values) <= g(values))
            assert equal in (None, f(values) == g(values))
    assert decided > 40


def test_comparisons_that_exports_need():
    bounds = Bounds()
    assert bounds.lt((a - 1) * b + b - 1, a * b)
    assert bounds.le(b, a * b)
    assert bounds.le(bounds.minimum(a, 512), a)
    assert bounds.le((a + 1) // 2, a)
    assert bounds.le(a, b) is None
    assert bounds.eq(bounds.minimum(a, 512), a) is None
    assert Bounds({"a": (1, 512)}).minimum(a, 512) == a


def test_a_tensor_caps_its_sizes():
    bounds = Bounds()
    bounds.note_tensor(a * b * 384)
    assert bounds.interval(a * b)[1] == bounds.interval(a)[1] == MAX_ELEMENTS // 384


def test_a_factor_that_may_be_zero_caps_nothing():
    bounds = Bounds({"b": (0, 9)})
    bounds.note_tensor(a * b * 384)
    assert bounds.interval(a)[1] == MAX_ELEMENTS


def test_a_checked_equality_settles_its_echoes():
    bounds = Bounds()
    clamped = bounds.minimum(a, 512)
    bounds.note_equal(clamped, a)
    assert bounds.eq(clamped * b * 3, a * b * 3)


def test_exact_quotients():
    assert exact_quotient((a + 1) * (b + 2) * 6, (a + 1) * 3) == 2 * b + 4
    assert exact_quotient(a * b + 1, a) is None
    assert exact_quotient(a, 0) is None


def test_conditions_agree_with_their_negations():
    condition = AnyOf((Compare(a, "==", 1), AllOf((Compare(a, "<=", b), Compare(b, "!=", 3)))))
    for x, y in itertools.product(range(5), repeat=2):
        expected = x == 1 or (x <= y and y != 3)
        assert condition.holds({"a": x, "b": y}) == expected != condition.negated().holds({"a": x, "b": y})
    assert condition.decide(Bounds({"a": (1, 2), "b": (4, 9)})) is True
    assert condition.decide(Bounds({"a": (5, 6), "b": (1, 4)})) is False
    assert condition.decide(Bounds()) is None
