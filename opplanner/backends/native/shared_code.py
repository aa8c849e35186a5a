"""Lets steps that differ only in float constants, as a quantized model's layers do, share one kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from opplanner.ir import Prim, Var
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import Loop, MatmulStep, Step
from opplanner.schedule.views import View

_MOST_VARIANTS = 2  # up to here, each keeps its numbers in its code


def sharing_code(steps: Sequence[Step]) -> list[Step]:
    """The same steps, in which the numbers that vary among many look-alikes are loaded from memory."""
    alike: dict[Hashable, list[Step]] = defaultdict(list)
    for step in steps:
        form = (x._replace(bits=0) if x.op is Op.NUMBER and x.dtype.is_float else x for x in _instrs(step))
        alike[step.kind, *form].append(step)
    changed: dict[Step, Step] = {}
    for group in alike.values():
        if len(variants := set(map(_instrs, group))) > _MOST_VARIANTS:
            places = [place for place, found in enumerate(zip(*variants, strict=True)) if len(set(found)) > 1]
            changed.update((step, _loading(step, places)) for step in group)
    return [changed.get(step, step) for step in steps]


def _instrs(step: Step) -> tuple[Instruction, ...]:
    return (
        step.instrs
        if isinstance(step, Loop)
        else step.epilogue.instrs
        if isinstance(step, MatmulStep)
        else ()
    )


def _loading(step: Step, places: Sequence[int]) -> Step:
    assert isinstance(step, Loop | MatmulStep)
    instrs, numbers = list(_instrs(step)), []
    first_slot = len(step.views) if isinstance(step, Loop) else 1 + len(step.epilogue.reads)
    axes = step.outer + step.along + step.inner if isinstance(step, Loop) else ()
    for slot, place in enumerate(places, first_slot):
        dtype = instrs[place].dtype
        data = np.array(instrs[place].bits, f"u{dtype.bits // 8}").view(dtype.numpy)
        numbers.append(
            View(Var(0, Prim.CONSTANT, (), dtype, (), "", True, data=data), axes, (0,) * len(axes))
        )
        instrs[place] = Instruction(Op.LOAD, dtype, slot=slot)
    step = replace(step, reads=(*step.reads, *numbers))
    if isinstance(step, Loop):
        return replace(step, instrs=tuple(instrs), views=(*step.views, *numbers))
    batch, m, _, n = step.extent
    streams = (Matrices(view, (), ((batch * m, 0),), ((n, 0),)) for view in numbers)
    epilogue = replace(step.epilogue, instrs=tuple(instrs), reads=(*step.epilogue.reads, *streams))
    return replace(step, epilogue=epilogue)
