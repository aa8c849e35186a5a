"""Looks for a batch in which a row has other bits than when it is run alone."""

import itertools
from collections.abc import Mapping

import numpy as np

from opplanner.analysis.ties import row_counts
from opplanner.backends import reference
from opplanner.ir import Array, Program, Property
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.witnesses.candidates import Candidates, Inputs, Witness
from opplanner.search.witnesses.sizes import SECOND, Sizes, SizeSpace
from opplanner.shapes import symbol, symbols_of

_BUDGET = SECOND
_FEWEST_BATCHES = 6


def dependent_batch(program: Program, claim: Property) -> Witness | None:
    candidates = Candidates(program)
    counts = row_counts(program, claim.dim)
    fewest = max(1, *(program.bounds.range_of(name)[0] for name in counts))
    choices = _batch_sizes(candidates.sizes, counts, fewest)
    plain = candidates.plain_recipes()
    mixtures = itertools.islice(candidates.recipes(), len(plain), None)
    recipes = itertools.chain(itertools.islice(mixtures, 30), plain, mixtures)
    spent = 0
    for tries, (recipe, sizes) in enumerate(zip(recipes, itertools.cycle(choices))):
        if spent > _BUDGET and tries >= _FEWEST_BATCHES:
            break
        spent += 3 * candidates.sizes.cost(sizes)
        inputs = candidates.build(recipe, sizes)
        if inputs is None or (together := _result(program, claim, inputs, sizes)) is None:
            continue
        for row in (0, sizes[claim.dim] - 1):
            single = _row_of(program, inputs, counts, [row] * fewest)
            alone = _result(program, claim, single, sizes | dict.fromkeys(counts, fewest))
            if alone is not None and (difference := _difference(claim, counts, together, alone, row)):
                company = "alone" if fewest == 1 else f"in a batch of {fewest} copies of itself"
                return Witness(inputs, f"row {row} along {claim.dim} {difference} when it is run {company}.")
    return None


def _batch_sizes(space: SizeSpace, counts: set[str], fewest: int) -> list[Sizes]:
    starts = [sizes for sizes in space.small() if all(sizes.values())]
    choices = [
        start | dict.fromkeys(counts, fewest + more) for more in (1, 2, 7) for start in reversed(starts)
    ]
    choices += [sizes for sizes in space.notable() if sizes[min(counts)] > fewest + 7]
    return [sizes for sizes in choices if space.fits(sizes)]


def _result(program: Program, claim: Property, inputs: Inputs, sizes: Mapping[str, int]) -> Array | None:
    """None where a checked run would refuse."""
    replay = reference.replay(program, inputs, sizes, also=[claim.var], matmul=quick_matmul)
    return None if replay.failures else np.asarray(replay.values[claim.var])


def _row_of(program: Program, inputs: Inputs, counts: set[str], rows: list[int]) -> Inputs:
    single = dict(inputs)
    for name, var in program.inputs.items():
        for axis, size in enumerate(var.shape):
            if size in [symbol(name) for name in counts]:
                single[name] = np.take(single[name], rows, axis)
    return single


def _difference(claim: Property, counts: set[str], together: Array, alone: Array, row: int) -> str | None:
    axes = [axis for axis, size in enumerate(claim.var.shape) if counts & symbols_of(size)]
    if len(axes) > 1 or (axes and claim.var.shape[axes[0]] not in [symbol(name) for name in counts]):
        # Where a row lies in such a result is unknown, but each of its values must be somewhere.
        missing = alone[~np.isin(_bits(alone), _bits(together))]
        return f"has nowhere in {claim.value} the value {missing[0]!s} that it has" if missing.size else None
    if axes:
        together, alone = np.take(together, row, axes[0]), np.take(alone, 0, axes[0])
    differing = np.argwhere(_bits(together) != _bits(alone))
    if not len(differing):
        return None
    place = tuple(differing[0])
    where = f" at position {differing[0].tolist()}" if place else ""
    return f"gives {claim.value} = {together[place]!s}{where} in this batch, and {alone[place]!s}"


def _bits(x: Array) -> Array:
    canonical = reference.canonical(x)
    return canonical.view(f"u{canonical.itemsize}")
