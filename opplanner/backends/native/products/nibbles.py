"""Weights of four bits, as they are stored for a run, and the kernels that read them.

A panel of `Tile.width` columns holds its blocks in turn. A block has a row of scales, a row of zeros
unless all are equal, and then rows of words, each with the codes of eight steps of k from its low bits up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, equal
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.execution.pool import aligned_bytes
from opplanner.backends.native.launch import divide_up
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.tiles import LINE_BYTES, Product, Tile
from opplanner.ir import Array, DType, Prim
from opplanner.schedule.block_weights import CODE_BITS, CODES_IN_WORD

MOST_ROWS = 4  # whose sums fit the registers beside the codes
_CODES = 2**CODE_BITS
_MANTISSA_BITS = 23
_PREFETCH_WORDS = 512


@dataclass(frozen=True)
class Format:
    block: int
    zero: float | None  # if it is the same for all

    @property
    def header_rows(self) -> int:
        return 2 if self.zero is None else 1

    @property
    def rows(self) -> int:
        return self.header_rows + self.block // CODES_IN_WORD


def packed(codes: Array, zeros: Array, scales: Array, width: int) -> tuple[Format, Array]:
    """From the values of a `BlockWeights`, to [panels, blocks, rows, width]."""
    n, blocks, block = codes.shape
    form = Format(block, float(zeros.flat[0]) if (zeros == zeros.flat[0]).all() else None)
    columns = np.zeros((divide_up(n, width) * width, blocks, form.rows), np.uint32)
    for row, header in enumerate((scales, zeros)[: form.header_rows]):
        columns[:n, :, row : row + 1] = header.view(np.uint32)
    codes = codes.astype(np.uint8, copy=False)
    both = np.ascontiguousarray(codes[..., ::2] | codes[..., 1::2] << CODE_BITS)
    columns[:n, :, form.header_rows :] = both.view(np.uint32)
    panels = aligned_bytes(columns.nbytes).view(np.uint32).reshape(-1, blocks, form.rows, width)
    panels[...] = columns.reshape(-1, width, blocks, form.rows).transpose(0, 2, 3, 1)
    return form, panels


def panels_together(rows: int, tile: Tile) -> int:
    """Fewer than four sums would wait for each other."""
    return 2 if rows * tile.vectors < 4 else 1


@dataclass(frozen=True)
class Unpack:
    """Writes steps of a panel in f32. Arguments: the panel, the first step of a block, steps, where to."""

    form: Format

    def emit(self, function: Function) -> None:
        panel, first, steps = function.next_pointer(DType.U32), function.next_index(), function.next_index()
        out, tile = function.next_pointer(DType.F32), Tile.of(function.target, DType.F32)
        emitter = VectorEmitter(function, tile.lanes)

        def store(step: Index, weights: list[Vector]) -> None:
            for vector, x in enumerate(weights):
                emitter.store(x, out + step * tile.width + vector * tile.lanes)

        _each_step(emitter, self.form, [panel], _PREFETCH_WORDS, first, steps, store)


@dataclass(frozen=True)
class MultiplyNibbles:
    """Takes a `Product` of a few rows by whole panels, `depth` words apart. No weight is stored in f32."""

    form: Format

    def emit(self, function: Function) -> None:
        product, tile = Product.taken_by(function, DType.F32), Tile.of(function.target, DType.F32)
        width = tile.width
        last = (product.columns - 1) // width * width
        for rows in range(1, MOST_ROWS + 1):
            together = panels_together(rows, tile)  # of which an odd one is done twice
            with (
                function.when(equal(product.rows, rows)),
                function.loop(0, product.columns, together * width) as at,
            ):
                self._emit_rows(
                    function, product, rows, [(at + width * x).minimum(last) for x in range(together)]
                )

    def _emit_rows(self, function: Function, product: Product, rows: int, columns: Sequence[Index]) -> None:
        tile = Tile.of(function.target, DType.F32)
        wide, single = VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
        starts = [product.left + read(product.offsets + row) for row in range(rows)]
        vectors = [column + within for column in columns for within in range(0, tile.width, tile.lanes)]
        homes = {
            (row, vector): product.sums + product.stride * row + vectors[vector]
            for row, vector in np.ndindex(rows, len(vectors))
        }
        sums = {key: Local(function, wide.constant(0, DType.F32).value) for key in homes}
        with function.when(product.resume > 0):
            for key, home in homes.items():
                sums[key].set(wide.load(home).value)

        def add(step: Index, weights: list[Vector]) -> None:
            left = [wide.splat(single.load(start + step)) for start in starts]
            for (row, vector), total in sums.items():
                total.set(wide.fma(left[row], weights[vector], Vector(total.get(), DType.F32)).value)

        panels = [product.right.to(DType.U32) + column // tile.width * product.depth for column in columns]
        _each_step(
            wide, self.form, panels, product.depth * len(panels), product.first_step, product.steps, add
        )
        for key, home in homes.items():
            wide.store(Vector(sums[key].get(), DType.F32), home)


def _each_step(
    e: VectorEmitter,
    form: Format,
    panels: Sequence[Pointer],
    ahead: Index | int,
    first: Index,
    steps: Index,
    use: Callable[[Index, list[Vector]], None],
) -> None:
    """Call `use(step, weights)` in the order of k. Steps count from `first`. It fetches `ahead` words on."""
    function, width = e.function, Tile.of(e.function.target, DType.F32).width

    def row_at(row: Index, dtype: DType) -> list[Vector]:
        starts = [(panel + row * width).to(dtype) for panel in panels]
        for start in starts:
            for line in range(0, width * 4, LINE_BYTES):
                function.prefetch((start + ahead).to(DType.U8) + line, level=2)
        return [e.load(start + column) for start in starts for column in range(0, width, e.lanes)]

    header = Local(function, (first // form.block * form.rows).value)
    with function.loop(0, steps, form.block) as top:
        block = Index(function.builder, header.get())
        header.set((block + form.rows).value)
        scales = row_at(block, DType.F32)
        zeros: Sequence[Vector | float] = (
            row_at(block + 1, DType.F32) if form.zero is None else [form.zero] * len(scales)
        )
        with function.loop(0, (steps - top).minimum(form.block) // CODES_IN_WORD) as row:
            words = row_at(block + row + form.header_rows, DType.U32)
            for place in range(CODES_IN_WORD):
                weights = [
                    e.apply(Prim.MUL, _centred(e, word, place, zero), scale)
                    for word, zero, scale in zip(words, zeros, scales, strict=True)
                ]
                use(top + row * CODES_IN_WORD + place, weights)


def _centred(e: VectorEmitter, words: Vector, place: int, zero: Vector | float) -> Vector:
    """f32(code) − zero, rounded once, for the code at that place in each word."""
    function, shift = e.function, place * CODE_BITS
    lowered = e.apply(Prim.SHIFT_RIGHT, words, e.constant(shift, DType.U32))
    if not isinstance(zero, Vector):
        if function.target.is_x86 and e.lanes == _CODES:  # a register holds every result, picked by four bits
            results = np.arange(_CODES, dtype=np.float32) - np.float32(zero)
            table = Vector(ir.Constant(words.value.type, results.view(np.uint32).tolist()), DType.U32)
            picked = function.call(
                "llvm.x86.avx512.permvar.si.512", words.value.type, table.value, lowered.value
            )
            return e.bitcast(Vector(picked, DType.U32), DType.F32)
        if zero in range(_CODES):
            return _centred_in_mantissa(e, words, place, zero)
        zero = e.constant(zero, DType.F32)
    if not function.target.has_fma or place == CODES_IN_WORD - 1:  # the top code would reach the sign
        words, shift = lowered, 0
    masked = e.apply(Prim.AND, words, e.constant((_CODES - 1) << shift, DType.U32))
    code = e.cast(e.bitcast(masked, DType.I32), DType.F32)
    if not shift:
        return e.apply(Prim.SUB, code, zero)
    return e.fma(code, e.constant(2.0**-shift, DType.F32), e.apply(Prim.NEG, zero))  # the product is exact


def _centred_in_mantissa(e: VectorEmitter, words: Vector, place: int, zero: float) -> Vector:
    """Without a conversion: one mask keeps the code, and the exponent at which its last bit is worth 1."""
    half, shift = divmod(place * CODE_BITS, 16)
    offset = 2.0 ** (_MANTISSA_BITS - shift)
    lowered = e.apply(Prim.SHIFT_RIGHT, words, e.constant(16 * half, DType.U32))
    filled = e.apply(Prim.OR, lowered, e.hidden(0xFFFF0000, DType.U32))  # or LLVM would do this for each code
    mask = int(np.float32(offset).view(np.uint32)) | (_CODES - 1) << shift
    raised = e.bitcast(e.apply(Prim.AND, filled, e.constant(mask, DType.U32)), DType.F32)
    return e.apply(Prim.SUB, raised, e.constant(offset + zero, DType.F32))
