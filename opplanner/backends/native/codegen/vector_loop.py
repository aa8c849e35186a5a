"""The loop along a kernel's vector axis, and how wide its vectors are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opplanner.backends.native.codegen.function import Function, Index
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.ir import Prim
from opplanner.ir.primitives import REDUCTIONS
from opplanner.schedule.instructions import ACCESSES, WEIGHTS, Instruction

LIGHT, _HEAVY = 12, 96  # instructions for one register of elements
_MOST_LANES = 64


class Widths(NamedTuple):
    wide: int  # lanes in the main loop
    narrow: int  # in what is left


def widths_for(target: Target, instrs: Iterable[Instruction], longest: int, at_least: int = 1) -> Widths:
    """Several registers at a time give the CPU independent chains. No vector is wider than a row."""
    instrs = list(instrs)
    weight = sum(WEIGHTS[instr.op] for instr in instrs)
    # A cast is left out: widening for a sum does not make the rest of the work wide.
    bits = max([instr.dtype.bits for instr in instrs if instr.op is not Prim.CAST], default=32)
    register = target.vector_bits // bits
    registers = 4 if weight <= _HEAVY else 2 if weight <= 2 * _HEAVY else 1
    useful = min(lanes_for(longest), _MOST_LANES)
    return Widths(*(min(max(lanes, at_least), useful) for lanes in (register * registers, register)))


def vector_loop(
    function: Function,
    length: Index | int,
    widths: Widths,
    body: Callable[[VectorEmitter, Index, Vector | None], None],
) -> None:
    """Call `body(emitter, first element, mask)` for vectors that cover `length` elements."""
    wide, narrow = (VectorEmitter(function, lanes) for lanes in widths)
    whole = length - length % wide.lanes
    if whole != 0:
        with function.loop(0, whole, wide.lanes) as at:
            body(wide, at, None)
    if wide.lanes == 1 or whole == length:
        return
    if isinstance(length, int) or wide.lanes == narrow.lanes:
        # No loop, so that LLVM spills here rather than in the main loop.
        left = length - whole
        last = (
            VectorEmitter(function, max(lanes_for(left), narrow.lanes)) if isinstance(left, int) else narrow
        )
        with function.when(function.index(whole) < length):
            body(last, function.index(whole), None if left == last.lanes else last.first(left))
        return
    with function.loop(whole, length, narrow.lanes) as at:
        body(narrow, at, narrow.first(length - at))


def lanes_for(count: int) -> int:
    """The least power of two that holds them."""
    return 1 << max(count - 1, 0).bit_length()


def varying_instrs(instrs: Sequence[Instruction], steps: Sequence[object], along_rows: bool) -> set[int]:
    """Those that differ between the lanes of a vector. The others are computed once, on one lane."""
    varying: set[int] = set()
    for place, instr in enumerate(instrs):
        if instr.op in REDUCTIONS or instr.op is Prim.CUMSUM:
            varies = not along_rows or instr.op is Prim.CUMSUM
        else:
            is_strided = instr.op in ACCESSES and steps[instr.slot] != 0
            varies = is_strided or not varying.isdisjoint(instr.operands)
        if varies:
            varying.add(place)
    return varying
