"""Decides, in each run, whether work is left out. A proof is tried once a run could gain by it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from opplanner.backends.native import Executable
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.sparse import sparse_steps
from opplanner.ir import Array, Var
from opplanner.planner.masks import Mask, possible_masks, shows_padding
from opplanner.planner.obligations import Assessment
from opplanner.runtime.interpreting import ieee_mode
from opplanner.runtime.sparse_runs import Outcome, causal_run, padded_run
from opplanner.schedule.guards import Guards
from opplanner.schedule.steps import AttentionStep
from opplanner.shapes import element_count, evaluate

if TYPE_CHECKING:
    from opplanner.planner.skips import Padding, Skips

LEAST_WORK = 1 << 26  # multiply-adds in a run: beside these, a look at the masks costs nothing
LEAST_PADDING = 1 / 16  # of the positions
LEAST_QUERIES = 64  # with fewer, a few blocks of rows each need nearly all the keys
_KEPT_SHAPES = 8


class Skipper:
    """For checked runs: outside the domain, nothing is proved."""

    def __init__(
        self, assessment: Assessment, guards: Guards, executable: Executable, cpu: str | None
    ) -> None:
        self._executable, steps = executable, sparse_steps(executable)
        proofs = self._proofs = _Proofs(assessment, guards, executable)
        self._work = sum(element_count(step.extent) for step in steps)
        self._queries = {step.extent.m for step in steps if isinstance(step, AttentionStep)}
        rows, outputs = {x.extent.batch * x.extent.m for x in steps}, assessment.program.outputs.values()
        self._masks = [
            mask
            for mask in proofs.masks
            if element_count(mask.var.shape) in rows and not any(shows_padding(y, mask) for y in outputs)
        ]
        target = host_target(cpu)

        @lru_cache(_KEPT_SHAPES)
        def bound(mask: Mask | None, /, **sizes: int) -> Callable[[Sequence[Array]], Outcome | None]:
            if mask and (padding := proofs.padding(mask)):
                return padded_run(executable, target, sizes, mask, padding)
            return causal_run(executable, target, sizes, proofs.causal)

        self._sparse_run = bound

    def bind(self, sizes: Mapping[str, int]) -> Callable[[Sequence[Array]], Outcome]:
        executable, proofs = self._executable, self._proofs
        is_long = any(evaluate(count, sizes) >= LEAST_QUERIES for count in self._queries)
        if not (is_long or self._masks) or evaluate(self._work, sizes) < LEAST_WORK:
            return executable.bind(sizes)
        plain = cache(partial(executable.bind, sizes))
        masks = [(mask, executable.inputs.index(mask.var)) for mask in self._masks]

        def run(inputs: Sequence[Array]) -> Outcome:
            for mask, place in masks:
                x = inputs[place]
                is_worth_it = x.size * LEAST_PADDING <= np.count_nonzero(x == mask.padded) < x.size
                if (
                    is_worth_it
                    and proofs.padding(mask)
                    and (outcome := self._sparse_run(mask, **sizes)(inputs))
                ):
                    return outcome
            outcome = self._sparse_run(None, **sizes)(inputs) if is_long and proofs.causal else None
            return outcome or plain()(inputs)

        return run


class _Proofs:
    """Each is tried when it is first asked for."""

    def __init__(self, assessment: Assessment, guards: Guards, executable: Executable) -> None:
        self._assessment, self._guards, self._executable = assessment, guards, executable
        self.masks = possible_masks(assessment.program)
        self._paddings: dict[Mask, Padding | None] = {}

    def padding(self, mask: Mask) -> Padding | None:
        if mask not in self._paddings:
            with ieee_mode():
                self._paddings[mask] = self._skips.padding(mask)
        return self._paddings[mask]

    @cached_property
    def causal(self) -> dict[Var, Mask | None]:
        with ieee_mode():
            return self._skips.causal(self.masks)

    @cached_property
    def _skips(self) -> Skips:
        from opplanner.planner.skips import Skips

        assessment = self._assessment
        return Skips(assessment.program, assessment.ranges, self._guards, sparse_steps(self._executable))
