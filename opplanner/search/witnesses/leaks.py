"""Looks for two inputs that refute `ignores` or `causal`. They differ in one element."""

import itertools
from collections.abc import Iterator

import numpy as np

from opplanner.backends import reference
from opplanner.ir import Array, Program, Property
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.witnesses.candidates import Candidates, Inputs, Recipe, Witness
from opplanner.search.witnesses.patterns import corners, ordinary, uniform
from opplanner.search.witnesses.sizes import SECOND, Sizes

_BUDGET = 2 * SECOND
_FEWEST_TRIES, _MOST_TRIES = 8, 150


def leaking_pair(program: Program, claim: Property) -> Witness | None:
    """The witness holds the first input, and its message names the element that the second changes."""
    assert claim.source is not None
    candidates, name = Candidates(program), claim.source.name
    choices = [sizes for sizes in reversed(candidates.sizes.small()) if all(sizes.values())]
    choices = [*choices[:3], *choices[:1], *candidates.sizes.notable()[:3]]
    rng, spent = np.random.default_rng(0), 0
    attempts = zip(itertools.pairwise(_recipes(candidates)), itertools.cycle(choices))
    for tries, (recipes, sizes) in enumerate(itertools.islice(attempts, _MOST_TRIES)):
        if (cost := 2 * candidates.sizes.cost(sizes)) + spent > _BUDGET and tries >= _FEWEST_TRIES:
            break
        if cost > _BUDGET and sizes not in choices[:3]:
            continue
        spent += cost
        first, other = (candidates.build(recipe, sizes) for recipe in recipes)
        if first and other and (found := _Pair(program, claim, first, sizes, rng).witness(other[name])):
            return found
    return None


def _recipes(candidates: Candidates) -> Iterator[Recipe]:
    names = candidates.program.inputs
    for seed, pattern in enumerate([uniform, uniform, corners, uniform, ordinary, corners] * 2):
        yield Recipe(dict.fromkeys(names, pattern), seed, independent=True)
    mixtures = itertools.islice(candidates.recipes(), len(plain := candidates.plain_recipes()), None)
    yield from itertools.chain.from_iterable(zip(mixtures, itertools.cycle(plain)))


class _Pair:
    """One input, and copies of it that differ in the claim's source."""

    def __init__(
        self, program: Program, claim: Property, inputs: Inputs, sizes: Sizes, rng: np.random.Generator
    ) -> None:
        assert claim.source is not None
        self._program, self._claim, self._inputs, self._sizes = program, claim, inputs, sizes
        self._name = claim.source.name
        length = 0 if claim.condition else inputs[self._name].shape[claim.axis]
        self._now = int(rng.integers(max(length - 1, 1)))

    def witness(self, other: Array) -> Witness | None:
        claim, x = self._claim, self._inputs[self._name]
        if (replayed := self._replay(x)) is None:
            return None
        y, free = replayed
        changed = np.flatnonzero(free & _differs(x, other))
        if not len(changed) or (last := self._replay(_with(x, other, changed))) is None:
            return None
        if not _differs(y, z := last[0]).any():
            return None
        # Change the elements one by one. y moves at some step, which bisection finds.
        lo, hi = 0, len(changed)
        while hi - lo > 1:
            if (halfway := self._replay(_with(x, other, changed[: (middle := (lo + hi) // 2)]))) is None:
                return None
            if _differs(y, halfway[0]).any():
                hi, z = middle, halfway[0]
            else:
                lo = middle
        at = np.unravel_index(changed[lo], x.shape)
        seen = tuple(np.argwhere(_differs(y, z))[0])
        message = (
            f"{_element(claim.value, seen)} is {y[seen]!s}, and {z[seen]!s} once "
            f"{_element(self._name, at)} is changed from {x[at]!s} to {other[at]!s}."
        )
        return Witness(self._inputs | {self._name: _with(x, other, changed[:lo])}, message)

    def _replay(self, x: Array) -> tuple[Array, Array] | None:
        """What must not change of y, and where x may. None where a checked run would refuse."""
        claim, inputs = self._claim, self._inputs | {self._name: x}
        replay = reference.replay(self._program, inputs, self._sizes, also=claim.roots, matmul=quick_matmul)
        if replay.failures:
            return None
        values = replay.values
        y = np.asarray(values[claim.var])
        if claim.condition:
            return y, np.broadcast_to(values[claim.condition], x.shape)
        past = np.arange(min(self._now + 1, y.shape[claim.axis]))
        later = np.asarray(np.indices(x.shape, sparse=True)[claim.axis] > self._now)
        return np.take(y, past, claim.axis), later


def _differs(a: Array, b: Array) -> Array:
    """−0 is +0, and one NaN is like another."""
    with np.errstate(invalid="ignore"):
        return np.asarray((a != b) & ((a == a) | (b == b)))


def _with(x: Array, other: Array, elements: Array) -> Array:
    result = x.copy()
    result.flat[elements] = other.flat[elements]
    return result


def _element(name: str, index: tuple[np.intp, ...]) -> str:
    return f"{name}{[int(i) for i in index]}" if index else name
