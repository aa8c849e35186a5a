"""Seeded inputs that lie in a program's domain, the likeliest troublemakers first."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from opplanner.analysis.element_bounds import input_bounds
from opplanner.backends import reference
from opplanner.ir import Array, Check, Prim, Program, Var
from opplanner.ir.data_sizes import entry_assumptions
from opplanner.ir.program import needed_for
from opplanner.search.witnesses.patterns import HIGH, LOW, PLAIN, RANDOM, ZERO, Pattern, Slot, ordinary
from opplanner.search.witnesses.sizes import SECOND, Sizes, SizeSpace
from opplanner.shapes import evaluate_shape

Inputs: TypeAlias = dict[str, Array]

_MAX_LANDMARKS = 48
_ANCHOR_BUDGET, _FEWEST_ANCHOR_TRIES = SECOND // 20, 6
_PER_INPUT, _PER_ELEMENT, _PER_ASSUMPTION = 80_000, 20, 250_000


@dataclass(frozen=True)
class Witness:
    """Inputs in the domain that were replayed, and what the replay showed."""

    inputs: Mapping[str, Array]
    message: str


@dataclass(frozen=True)
class Recipe:
    """How to fill every input, at any sizes. Inputs that share a pattern get the same random numbers."""

    patterns: Mapping[str, Pattern]
    seed: int = 0
    independent: bool = False


class Candidates:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.landmarks = _landmarks(program)
        self.sizes = SizeSpace(program, self.landmarks)
        self._assumptions = entry_assumptions(program)
        conditions = (check.condition for check in self._assumptions if isinstance(check.condition, Var))
        self._constrained = [var.name for var in needed_for(conditions) if var.prim is Prim.INPUT]
        self._by_element = input_bounds(program)
        self._anchors: dict[tuple[int, ...], Inputs | None] = {}
        self.spent = 0  # steps, on building inputs

    def recipes(self) -> Iterator[Recipe]:
        """Without end: corners and zeros first, then random mixtures."""
        yield from self.plain_recipes()
        names, rng = list(self.program.inputs), np.random.default_rng(0)
        for seed in itertools.count(1):
            if seed % 3 == 1:
                alike = RANDOM[seed // 3 % len(RANDOM)]
                yield Recipe(dict.fromkeys(names, alike), seed, independent=seed % 4 != 0)
            else:
                pool = (*RANDOM, *RANDOM, *PLAIN, *[ordinary] * 6)
                yield Recipe({name: pool[rng.integers(len(pool))] for name in names}, seed, independent=True)

    def plain_recipes(self) -> list[Recipe]:
        names = list(self.program.inputs)
        calm: dict[str, Pattern] = dict.fromkeys(names, ordinary)
        choices = [calm]
        for pattern in PLAIN:
            choices += [*(calm | {name: pattern} for name in names[:16]), dict.fromkeys(names, pattern)]
            if pattern is ZERO:
                corners = itertools.product((HIGH, LOW, ZERO), repeat=len(names))
                choices += [dict(zip(names, c, strict=True)) for c in itertools.islice(corners, 27)]
        return [Recipe(patterns) for patterns in {tuple(c.values()): c for c in choices}.values()]

    def build(self, recipe: Recipe, sizes: Mapping[str, int]) -> Inputs | None:
        """The recipe's inputs, moved as little as it takes to meet the assumptions; None where that fails."""
        inputs = self._filled(recipe, sizes)
        if not (broken := self.broken_assumptions(inputs, sizes)):
            return inputs
        anchor = self.anchor(sizes)
        if anchor is None:
            return None
        repairs = itertools.chain(
            self._patched(inputs, anchor, broken, sizes), self._blended(inputs, anchor, sizes)
        )
        mended = next((x for x in repairs if not self.broken_assumptions(x, sizes)), None)
        return mended or inputs | {name: anchor[name] for name in self._constrained}

    def anchor(self, sizes: Mapping[str, int]) -> Inputs | None:
        """Some inputs that meet the assumptions."""
        key = tuple(sizes.values())
        if key not in self._anchors:
            self._anchors[key], limit = None, self.spent + _ANCHOR_BUDGET
            for tries, recipe in enumerate(self.recipes()):
                if not self.broken_assumptions(inputs := self._filled(recipe, sizes), sizes):
                    self._anchors[key] = inputs
                    break
                if self.spent > limit and tries >= _FEWEST_ANCHOR_TRIES:
                    break
        return self._anchors[key]

    def is_inhabited(self) -> bool:
        """Whether some input is known to lie in the domain."""

        def meets(choices: list[Sizes]) -> bool:
            return any(not self._assumptions or self.anchor(sizes) is not None for sizes in choices)

        return meets(self.sizes.small()) or meets(self.sizes.large(SECOND // 200)[-1:])

    def broken_assumptions(self, inputs: Inputs, sizes: Mapping[str, int]) -> list[Check]:
        self.spent += _PER_ASSUMPTION * len(self._assumptions)
        try:
            failures = reference.value_failures(self._assumptions, inputs, sizes) if self._assumptions else []
        except ValueError:  # one has no meaning at these sizes, as x[1] > 0 has none for a single row
            return self._assumptions
        return [failure.about for failure in failures if isinstance(failure.about, Check)]

    def slot(self, name: str, sizes: Mapping[str, int]) -> Slot:
        var = self.program.inputs[name]
        shape = evaluate_shape(var.shape, sizes)
        return Slot(var.dtype, self.program.ranges[name], shape, self.landmarks, self._by_element.get(name))

    def _filled(self, recipe: Recipe, sizes: Mapping[str, int]) -> Inputs:
        inputs = {}
        for place, (name, pattern) in enumerate(recipe.patterns.items()):
            slot, rng = (
                self.slot(name, sizes),
                np.random.default_rng([recipe.seed, place * recipe.independent]),
            )
            with np.errstate(all="ignore"):
                inputs[name] = np.array(
                    slot.inside(np.broadcast_to(pattern(slot, rng), slot.shape)), order="C"
                )
            self.spent += _PER_INPUT + _PER_ELEMENT * inputs[name].size
        return inputs

    def _patched(
        self, inputs: Inputs, anchor: Inputs, broken: list[Check], sizes: Mapping[str, int]
    ) -> Iterator[Inputs]:
        """The anchor's values where an elementwise assumption fails, then in one slice along each axis."""
        conditions = [check.condition for check in broken if isinstance(check.condition, Var)]
        patched = dict(inputs)
        for holds in reference.trace(conditions, inputs, sizes, watch=()).values.values():
            for name in self._constrained:
                if holds.shape == anchor[name].shape:
                    patched[name] = np.where(holds, patched[name], anchor[name])
        yield patched
        for axis in (-1, 0, 1):
            yield inputs | {
                name: np.where(np.indices(x.shape, sparse=True)[axis] == 0, x, inputs[name])
                for name in self._constrained
                if (x := anchor[name]).ndim > max(axis, 0)
            }

    def _blended(self, inputs: Inputs, anchor: Inputs, sizes: Mapping[str, int]) -> Iterator[Inputs]:
        for share in (0.5, 0.1, 1e-2, 1e-4):
            with np.errstate(all="ignore"):
                blend = {
                    name: np.nan_to_num(
                        inputs[name].astype(np.float64) * share
                        + anchor[name].astype(np.float64) * (1 - share)
                    )
                    for name in self._constrained
                }
            yield inputs | {name: self.slot(name, sizes).near(x) for name, x in blend.items()}


def _landmarks(program: Program) -> list[float]:
    """The small constants of the program, and the sizes that it indexes or slices."""
    found: dict[float, None] = {}
    for var in program.vars:
        if var.prim is Prim.CONSTANT and var.array.size <= 8:
            found |= dict.fromkeys(
                x for x in var.array.astype(np.float64).ravel().tolist() if abs(x) < np.inf
            )
        elif var.prim in (Prim.GATHER, Prim.SLICE):
            found |= dict.fromkeys(size for size in var.operands[0].shape if isinstance(size, int))
    return list(found)[:_MAX_LANDMARKS]
