"""Moves inputs, a few elements at a time, towards the failure of one obligation."""

from collections.abc import Iterator, Mapping

import numpy as np

from opplanner.ir import Array, Prim
from opplanner.ir.program import needed_for
from opplanner.search.candidates import Inputs
from opplanner.search.margins import Margin
from opplanner.search.ordinals import ordinal_ends
from opplanner.search.trials import Trials

_ELEMENTS_A_ROUND = 6
_CORNERS_A_ROUND = 256
_STRIDE = 4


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

    def run(self, start: Inputs) -> None:
        """Until the target is refuted, a round gains nothing, or the share of the budget is spent."""
        self._inputs, self._best = start, np.inf
        self._improves(start)
        while self._goes_on():
            before = self._best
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

    def _goes_on(self) -> bool:
        return self._target not in self._trials.witnesses and self._trials.goes_on(self._share)

    def _improves(self, inputs: Inputs) -> bool:
        if not self._goes_on():
            return False
        found, values = self._trials.run(inputs, self._sizes, self._margin.needs)
        self._trials.record(found)
        distances = self._margin.by_element(values)
        if not distances.min(initial=np.inf) < self._best:
            return False
        self._inputs, self._distances, self._best = inputs, distances, distances.min()
        return True

    def _line_search(self, name: str, mask: Array) -> None:
        """Steps through the floats in order, so that it can land on a single one."""
        slot = self._slots[name]
        lo, hi = ordinal_ends(slot.allowed, slot.dtype)
        step, direction = 1 << (hi - lo).bit_length(), 1
        while step and self._goes_on():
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
                if self._goes_on() and (self._inputs[name][mask] != end).any():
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
