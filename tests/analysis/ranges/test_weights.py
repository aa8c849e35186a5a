"""What is remembered about weights."""

import gc
import weakref

import numpy as np
import pytest
from testkit.sketch import Sketch

from opplanner.analysis.ranges import analyze
from opplanner.analysis.ranges.rules import matmul
from opplanner.ir import array_cache as remembered
from opplanner.ir import var_of


def _top(weights, hi=1):
    sketch = Sketch()
    y = sketch.input("x", [2, len(weights)], 0, hi) @ sketch.constant(weights)
    return analyze(sketch.program(y)).interval(var_of(y))[1]


def _frozen_ones():
    weights = np.ones((300, 200), np.float32)
    weights.flags.writeable = False
    return weights


def test_columns_are_summed_by_sign():
    weights = np.random.default_rng(0).standard_normal((500, 300), np.float32)
    assert _top(weights) == pytest.approx(np.maximum(weights, 0).sum(0, np.float64).max(), rel=1e-4)


def test_read_only_weights_are_read_once_for_each_input_range(monkeypatch):
    weights, reads, against = _frozen_ones(), [], matmul._against
    monkeypatch.setattr(matmul, "_against", lambda *arguments: reads.append(1) or against(*arguments))
    assert [round(_top(weights, hi)) for hi in (1, 2, 1, 2)] == [300, 600, 300, 600]
    assert len(reads) == 2


def test_weights_that_can_change_are_read_again():
    weights = np.ones((300, 200), np.float32)
    view = weights[:]
    view.flags.writeable = False
    assert round(_top(view)) == 300
    weights *= 2
    assert round(_top(view)) == 600


def test_the_memory_dies_with_the_weights():
    weights = _frozen_ones()
    _top(weights)
    alive, key = weakref.ref(weights), id(weights)
    assert key in remembered._results
    del weights
    gc.collect()
    assert alive() is None
    assert key not in remembered._results
