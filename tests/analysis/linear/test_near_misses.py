import pytest
from testkit.relations import fuzz, fuzz_network

from opplanner.analysis.linear import branches, envelopes, layers, roundings, tilts
from opplanner.numerics.intervals import Interval


@pytest.mark.parametrize(("fuzzer", "count"), [(fuzz, 8), (fuzz_network, 4)])
def test_random_graphs(fuzzer, count):
    outcomes = [fuzzer(seed) for seed in range(count)]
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


def _a_tilt_is_too_steep(monkeypatch):
    honest = tilts.Tilt.lean
    monkeypatch.setattr(tilts.Tilt, "lean", lambda *args: (x := honest(*args))._replace(k=1.5 * x.k))


def _narrowing_takes_too_much(monkeypatch):
    honest = branches.narrowed

    def narrower(problem, case, known, *rest):
        found = honest(problem, case, known, *rest)
        return {n: Interval(x.lo + 0.2 * (x.lo - known[n].lo), x.hi) for n, x in found.items()}

    monkeypatch.setattr(branches, "narrowed", narrower)


@pytest.mark.parametrize(("plant", "first"), [(_a_tilt_is_too_steep, 8), (_narrowing_takes_too_much, 1)])
def test_a_mistake_planted_for_networks_is_caught(plant, first, monkeypatch):
    plant(monkeypatch)
    assert any(fuzz_network(seed).faults for seed in range(first, first + 30))
