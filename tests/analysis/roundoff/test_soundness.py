"""A short run of the fuzzers, and planted mistakes that they must catch."""

import pytest
from testkit.roundoff_fuzz import bound_violations

from opplanner.analysis.roundoff import exactness, forward, region
from opplanner.analysis.roundoff.state import EXACT, uniform
from opplanner.ir import Prim


def test_values_lie_within_their_bounds():
    results = [bound_violations(seed) for seed in range(120)]
    assert [text for wrong, _ in results for text in wrong] == []
    assert sum(tested for _, tested in results) > 10_000


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(forward.RULES, Prim.MUL, lambda out, a, b: uniform(a.error + b.error)),
        lambda patch: patch.setattr(exactness, "underflow", lambda dtype: 0.0),
        lambda patch: patch.setattr(
            region, "half_ulps", lambda sizes, dtype: sizes * 2.0 ** -(dtype.precision + 2)
        ),
        lambda patch: patch.setitem(forward.RULES, Prim.REDUCE_MAX, lambda out, x: EXACT),
    ],
    ids=["product", "underflow", "subdivision", "maximum"],
)
def test_an_unsound_rule_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert any(bound_violations(seed)[0] for seed in range(400))
