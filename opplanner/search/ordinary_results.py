"""Tests that an unsafe rewrite leaves alone what a graph gives for unremarkable inputs."""

import numpy as np

from opplanner.backends import reference
from opplanner.ir import Array, DType, Program
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.witnesses.candidates import Candidates, Recipe
from opplanner.search.witnesses.patterns import ordinary
from opplanner.search.witnesses.sizes import SECOND

_SAMPLES = 3
_ROUNDINGS = 4  # by which a result may move, where a rewrite splits a node


def keeps_ordinary_results(old: Program, new: Program) -> bool:
    """On a few samples, and so no proof. A sample on which `old` fails says nothing."""
    candidates = Candidates(old)
    small = candidates.sizes.small()
    limit = SECOND // 20 if old.data_sizes else SECOND  # a cost takes sizes from data to be small
    for sizes in [x for x in small if candidates.sizes.cost(x) < limit][-1:] or small[:1]:
        cost = candidates.sizes.cost(sizes)
        for seed in range(_SAMPLES if cost < limit else 1):
            recipe = Recipe(dict.fromkeys(old.inputs, ordinary), seed, independent=True)
            if (inputs := candidates.build(recipe, sizes)) is None:
                continue
            before = reference.replay(old, inputs, sizes, matmul=quick_matmul)
            if before.failures or before.outputs is None:
                continue
            after = reference.replay(new, inputs, sizes, watch=(), matmul=quick_matmul).outputs
            if after is None or not all(_agree(x, after[name]) for name, x in before.outputs.items()):
                return False
    return True


def _agree(old: Array, new: Array) -> bool:
    if not (dtype := DType.of(old)).is_float:
        return np.array_equal(old, new)
    old, new = old.astype(np.float64), new.astype(np.float64)
    finite = np.isfinite(old)
    allowed = _ROUNDINGS * 2.0**-dtype.precision * np.abs(old[finite]).max(initial=0)
    return bool((np.abs(old[finite] - new[finite]) <= allowed).all())
