"""Turns what is proved, and the mask of one run, into the rows and keys that each step computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from opplanner.backends import reference
from opplanner.backends.native import Executable
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.sparse import Choice, SparseProgram
from opplanner.ir import Array, Var
from opplanner.planner.masks import Mask
from opplanner.runtime.interpreting import ieee_mode
from opplanner.schedule.steps import Extent
from opplanner.shapes import evaluate, evaluate_shape
from opplanner.support.errors import GuardError

if TYPE_CHECKING:
    from opplanner.planner.skips import Lookup, PaddedStep, Padding

Outcome: TypeAlias = tuple[list[Array], bool]


def padded_run(
    executable: Executable, target: Target, sizes: Mapping[str, int], mask: Mask, padding: Padding
) -> Callable[[Sequence[Array]], Outcome | None]:
    """The run gives None where the proof does not cover it."""
    kinds = list(dict.fromkeys(padding.steps.values()))
    groups = {var: kinds.index(step) for var, step in padding.steps.items()}
    program, place = SparseProgram(executable, sizes, groups, target), executable.inputs.index(mask.var)
    choosers = [_chooser(step, mask, sizes) for step in kinds]
    needed = [(_spread(lookup, mask, sizes), indices) for lookup, indices in padding.needed]
    names, has_shown_zero = [var.name for var in executable.inputs], False

    def run(inputs: Sequence[Array]) -> Outcome | None:
        nonlocal has_shown_zero
        live, by_name = inputs[place].ravel() != mask.padded, dict(zip(names, inputs, strict=True))
        if has_shown_zero or not mask.fits(inputs[place]):
            return None
        for places, indices in needed:
            try:
                with ieee_mode():
                    picked = places[tuple(reference.evaluate(indices, by_name, sizes))] if indices else places
            except (GuardError, IndexError):  # the plain run will tell what is wrong
                return None
            if not live[picked].all():
                return None
        outputs, is_flagged = program(inputs, [choose(live) for choose in choosers])
        if not is_flagged and any((outputs[x] == 0).any() for x in padding.signed):
            has_shown_zero = True  # as later runs may well do, and each would be done twice
            return None
        return outputs, is_flagged

    return run


def causal_run(
    executable: Executable, target: Target, sizes: Mapping[str, int], causal: Mapping[Var, Mask | None]
) -> Callable[[Sequence[Array]], Outcome]:
    steps = {var: (mask, evaluate_shape(Extent.of(var)[:3], sizes)) for var, mask in causal.items()}
    kinds = list(dict.fromkeys(steps.values()))
    program = SparseProgram(executable, sizes, {var: kinds.index(x) for var, x in steps.items()}, target)

    def choice(inputs: Sequence[Array], mask: Mask | None, batch: int, m: int, n: int) -> Choice:
        is_cut = np.full((batch, m), mask is None)
        if mask:
            x = inputs[executable.inputs.index(mask.var)]
            if x.shape[1] == n >= m and x.size and mask.fits(x):
                is_cut = (x[:, n - m :] != mask.padded).repeat(batch // len(x), axis=0)
        return Choice(key_ends=np.where(is_cut, _causal_ends(m, n), n).ravel())

    return lambda inputs: program(inputs, [choice(inputs, mask, *extent) for mask, extent in kinds])


def _causal_ends(m: int, n: int) -> Array:
    own = np.arange(n - m, n)
    return np.where(own >= 0, own + 1, n)


def _spread(lookup: Lookup, mask: Mask, sizes: Mapping[str, int]) -> Array:
    return np.broadcast_to(lookup.places(mask, sizes), evaluate_shape(lookup.shape, sizes))


def _chooser(step: PaddedStep, mask: Mask, sizes: Mapping[str, int]) -> Callable[[Array], Choice]:
    """From the flat positions that are not padded."""
    rows, m, n = (
        _spread(step.rows, mask, sizes).ravel(),
        evaluate(step.rows.shape[-1], sizes),
        evaluate(step.length, sizes),
    )
    if not (n and rows.size):
        return lambda live: Choice(live[rows])
    ends = np.tile(_causal_ends(m, n), len(rows) // m) if step.is_causal else np.full(len(rows), n)
    if step.keys is None:
        return lambda live: Choice(live[rows], key_ends=ends)
    keys = _spread(step.keys, mask, sizes).reshape(-1, n)

    def choose(live: Array) -> Choice:
        first, after_last = live[keys].argmax(1), n - live[keys[:, ::-1]].argmax(1)
        return Choice(live[rows], first, np.minimum(ends, after_last.repeat(m)))

    return choose
