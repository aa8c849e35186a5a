"""Moves inputs, a few elements at a time, towards the failure of one obligation."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from opplanner.ir import Array, Prim
from opplanner.ir.program import needed_for
from opplanner.search.ordinals import ordinal_ends
from opplanner.search.witnesses.candidates import Inputs
from opplanner.search.witnesses.gradients import InputGradient
from opplanner.search.witnesses.margins import Margin
from opplanner.search.witnesses.trials import Trials

_ELEMENTS_A_ROUND = 6
_CORNERS_A_ROUND = 256
_STRIDE = 4
_GRADIENT_STEPS = 12
_GRADIENT_COST = 4  # in replays
_REACHES = (1, 0.3, 0.05, 0.005)  # shares of the way to the corner that a gradient points at


class Descent:
    def __init__(
        self, trials: Trials, target: str, margin: Margin, sizes: Mapping[str, int], share: float
    ) -> None:
        self._trials, self._target, self._margin, self._sizes, self._share = (
            trials,
            target,
            margin,
            sizes,
            share,
        )
        self._names = [var.name for var in needed_for(margin.needs) if var.prim is Prim.INPUT]
        self._slots = {name: trials.candidates.slot(name, sizes) for name in self._names}
        self._rng = np.random.default_rng(0)
        self._inputs: Inputs = {}
        self._distances = np.array(np.inf)
        self._best = np.inf
        self._lead = np.array(0)

    def run(self, start: Inputs) -> None:
        """Until the target is refuted, a round gains nothing, or the share of the budget is spent."""
        self._inputs, self._best = start, np.inf
        self._improves(start)
        slopes = InputGradient(self._trials.program, self._margin.lead)
        while self._should_continue():
            before = self._best
            for _ in range(_GRADIENT_STEPS if slopes else 0):
                if not self._should_continue() or not any(map(self._improves, self._gradient_moves(slopes))):
                    break
            for name in self._names:
                self._line_search(name, np.ones(self._slots[name].shape, bool))
            for name in self._names:
                for moved in self._corner_moves(name):
                    self._improves(self._inputs | {name: moved})
            for name in self._names:
                for mask in self._single_elements(name, _ELEMENTS_A_ROUND):
                    self._line_search(name, mask)
            if self._best >= before:
                return

    def _should_continue(self) -> bool:
        return self._target not in self._trials.witnesses and self._trials.should_continue(self._share)

    def _improves(self, inputs: Inputs) -> bool:
        if not self._should_continue():
            return False
        inputs = inputs | {name: slot.inside(inputs[name]) for name, slot in self._slots.items()}
        found, values = self._trials.run(inputs, self._sizes, self._margin.needs)
        self._trials.record(found)
        distances = self._margin.by_element(values)
        if not distances.min(initial=np.inf) < self._best:
            return False
        self._inputs, self._distances, self._best = inputs, distances, distances.min()
        self._lead = values[self._margin.lead]
        return True

    def _gradient_moves(self, slopes: InputGradient) -> Iterator[Inputs]:
        if self._distances.shape != self._lead.shape or self._best == np.inf:
            return
        element = np.arange(self._lead.size).reshape(self._lead.shape) == self._distances.argmin()
        self._trials.spent += _GRADIENT_COST * self._trials.candidates.sizes.cost(self._sizes)
        gradients = slopes.of(element, self._inputs, self._sizes)
        for reach, sign in itertools.product(_REACHES, (1, -1)):
            moved = dict(self._inputs)
            for name, slope in gradients.items():
                slot, x = self._slots[name], np.nan_to_num(self._inputs[name].astype(np.float64))
                corner = np.where(slope == 0, x, np.where(sign * slope > 0, slot.allowed.hi, slot.allowed.lo))
                moved[name] = slot.near(x * (1 - reach) + corner * reach)
            yield moved

    def _line_search(self, name: str, mask: Array) -> None:
        """Steps through the floats in order, so that it can land on a single one."""
        slot = self._slots[name]
        lo, hi = ordinal_ends(slot.allowed, slot.dtype)
        step, direction = 1 << (hi - lo).bit_length(), 1
        while step and self._should_continue():
            for _ in range(2):
                x = self._inputs[name]
                moved = np.where(mask, slot.stepped(x, direction * min(step, 1 << 62)), x)
                if not np.array_equal(moved, x) and self._improves(self._inputs | {name: moved}):
                    break
                direction = -direction
            else:
                step = step // _STRIDE if step > _STRIDE else step // 2

    def _corner_moves(self, name: str) -> Iterator[Array]:
        for mask in self._single_elements(name, _CORNERS_A_ROUND):
            for end in self._slots[name].ends:
                if self._should_continue() and (self._inputs[name][mask] != end).any():
                    yield np.where(mask, end, self._inputs[name])

    def _single_elements(self, name: str, count: int) -> Iterator[Array]:
        """The element that lines up with the nearest failure, then others at random."""
        shape = self._slots[name].shape
        size = int(np.prod(shape))
        nearest = [int(self._distances.argmin())] if self._distances.size == size else []
        for element in (
            dict.fromkeys([*nearest, *self._rng.permutation(size)[:count].tolist()]) if size > 1 else ()
        ):
            yield np.arange(size).reshape(shape) == element
