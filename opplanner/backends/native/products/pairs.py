"""Products of i32 operands that fit 16 bits, as those of quantized models do: two steps of k in each word.

One x86 instruction multiplies both halves of two words and adds the products, exactly. Integer sums are the
same in any order, so no bit changes.
"""

from __future__ import annotations

import numpy as np

from opplanner.backends.native.codegen.function import Index
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import SIGNED, Vector, VectorEmitter
from opplanner.backends.native.products.calls import read, write
from opplanner.backends.native.products.operands import Engine, Rows
from opplanner.ir import Array, DType, Prim, Var
from opplanner.schedule.views import STRIDED

_DEEPEST = 8  # primitives to look back through


def fits_half_words(values: Var | Array) -> bool:
    lowest, highest = _limits(values, _DEEPEST) if isinstance(values, Var) else _extremes(values)
    return DType.I16.lowest <= lowest and highest <= DType.I16.highest


def _extremes(array: Array) -> tuple[int, int]:
    return int(array.min(initial=0)), int(array.max(initial=0))


def _limits(var: Var, depth: int) -> tuple[int, int]:
    """From dtypes and constants alone, so they also hold for an unchecked run outside the domain."""
    lowest, highest = own = int(var.dtype.lowest), int(var.dtype.highest)
    if var.prim is Prim.CONSTANT:
        return _extremes(var.array)
    if depth == 0 or not all(operand.dtype.is_integer for operand in var.operands):
        return own
    if var.prim in STRIDED or var.prim is Prim.CAST:
        lowest, highest = _limits(var.operands[0], depth - 1)
    elif var.prim in (Prim.CONCAT, Prim.ADD, Prim.SUB, Prim.MIN, Prim.MAX):
        lows, highs = zip(*(_limits(operand, depth - 1) for operand in var.operands), strict=True)
        lowest, highest = {
            Prim.CONCAT: (min(lows), max(highs)),
            Prim.ADD: (sum(lows), sum(highs)),
            Prim.SUB: (lows[0] - highs[-1], highs[0] - lows[-1]),
            Prim.MIN: (min(lows), min(highs)),
            Prim.MAX: (max(lows), max(highs)),
        }[var.prim]
    return (lowest, highest) if own[0] <= lowest and highest <= own[1] else own  # or else it may wrap


def paired(matrices: Array) -> Array:
    """[count, k, n] as [count, ⌈k / 2⌉, n] words of two i8 or two i16, with an even row in the low halves."""
    count, k, n = matrices.shape
    lowest, highest = _extremes(matrices)
    half = DType.I8 if DType.I8.lowest <= lowest and highest <= DType.I8.highest else DType.I16
    halves = np.zeros((count, (k + 1) // 2, n, 2), half.numpy)
    halves[..., 0], halves[:, : k // 2, :, 1] = matrices[:, ::2], matrices[:, 1::2]
    return halves.view(SIGNED[2 * half.bits].numpy)[..., 0]


class PairedRows:
    """Narrows a block of the left operand. Its argument is room for that block in i16."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._room = engine, engine.room(DType.I16)

    def of(self, block: Rows, steps: Index) -> Rows:
        function, tile = self._engine.function, self._engine.tile
        width = tile.padded(steps)
        with function.loop(0, block.height) as line:
            source, target = block.start + read(block.offsets + line), self._room + line * width

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                emitter.store(emitter.cast(emitter.load(source + at, mask), DType.I16), target + at)

            vector_loop(function, steps, Widths(4 * tile.lanes, tile.lanes), body)
            write(block.offsets + line, line * width // 2)
        return block._replace(start=self._room.to(DType.I32))
