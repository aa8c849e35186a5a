import pytest
from testkit.relations import fuzz

from opplanner.analysis.linear import branches, envelopes, layers, roundings
from opplanner.numerics.intervals import Interval


def test_random_formulas():
    outcomes = [fuzz(seed) for seed in range(8)]
    assert not [fault for outcome in outcomes for fault in outcome.faults]
    assert any(outcome.gained for outcome in outcomes)


def _nothing_rounds(monkeypatch):
    monkeypatch.setattr(roundings.Roundings, "of", lambda *_: layers.EXACT)


def _a_chord_has_no_gap(monkeypatch):
    honest = envelopes.Triangle.__init__

    def flattened(self, x):
        honest(self, x)
        self.gap = self.gap * 0

    monkeypatch.setattr(envelopes.Triangle, "__init__", flattened)


def _clipping_takes_all(monkeypatch):
    monkeypatch.setattr(branches, "_clipped", lambda box, *_: Interval(box.hi, box.lo))


@pytest.mark.parametrize("plant", [_nothing_rounds, _a_chord_has_no_gap, _clipping_takes_all])
def test_a_planted_mistake_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert any(fuzz(seed).faults for seed in range(60))
