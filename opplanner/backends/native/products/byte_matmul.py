"""A quantized product: bytes less a zero point, by constant weights.

The instructions take operands of one signedness and size, so a byte a is read as a + s, and a weight is kept
as w − c, with one c for each column. Then, with sums over k and modulo 2³²,

    Σ (a − zero)·w = Σ (a + s)·(w − c) − (zero + s)·Σ (w − c) + c·Σ (a − zero)
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

import numpy as np

from opplanner.backends.native.codegen.function import Function, Index, Pointer, choose
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import SIGNED, Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up, viewed
from opplanner.backends.native.loops.reducers import Accumulator, Reducer
from opplanner.backends.native.products.blocks import Source, blocks_of
from opplanner.backends.native.products.byte_dots import MOST_STEPS, PITCH, Dot, MultiplyBytes
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.operands import (
    Arguments,
    Axes,
    Block,
    Engine,
    EpilogueCode,
    EpilogueSpec,
)
from opplanner.backends.native.products.packing import Offsets, packed
from opplanner.backends.native.products.plain_constants import values_of
from opplanner.backends.native.products.short_quads import are_quick, grades_of
from opplanner.backends.native.products.tiles import Tile, multiply_add
from opplanner.ir import Array, DType, Prim
from opplanner.schedule.steps import ByteStep
from opplanner.schedule.views import View
from opplanner.shapes import evaluate_shape

_MOST_TILES = 32  # down a block, each row of which takes `PITCH` words of scratch memory
_NO_ZERO = np.zeros(1, np.int32)


@dataclass(frozen=True, eq=False)
class Weights:
    dot: Dot
    panels: Array  # [panels, depth, width] words
    grades: Array
    column_sums: Array  # this and the next in i32, for whole panels
    centres: Array


_packed_weights: WeakValueDictionary[tuple[View, Target], Weights] = WeakValueDictionary()


def launch(step: ByteStep, machine: Machine) -> Launch:
    view = step.right.view
    if (weights := _packed_weights.get(key := (view, machine.target))) is None:
        last_axes = replace(view, shape=view.shape[-2:], strides=view.strides[-2:])
        matrix = viewed(values_of([view.base])[0], last_axes)
        assert matrix is not None
        weights = _packed_weights[key] = _weights(matrix, machine.target)
    pack = PackBytes(step.left.view.dtype, weights.dot.left_dtype(machine.target))
    multiply = MultiplyBytes(weights.dot, DType.of(weights.panels))
    kernel = ByteMatmul(
        pack, multiply, bool(weights.centres.any()), EpilogueSpec.of(step.epilogue, step.result)
    )
    views, called = (*step.reads, *step.writes), (Offsets(), pack, multiply)
    return ByteMatmulLaunch(kernel, views, step, weights.dot.tile(machine.target), weights, helpers=called)


def _weights(matrix: Array, target: Target) -> Weights:
    """For the quickest way that takes them."""
    lows, highs = matrix.min(0).astype(np.int64), matrix.max(0).astype(np.int64)
    spread = (highs - lows).max()
    dots = (x for x in Dot.choices(target) if spread <= x.weight_range[1] - x.weight_range[0])
    return next(x for dot in dots if are_quick((x := _packed(matrix, lows, highs, dot, target)).grades))


def _packed(matrix: Array, lows: Array, highs: Array, dot: Dot, target: Target) -> Weights:
    lowest, highest = dot.weight_range
    (k, n), tile, steps = matrix.shape, dot.tile(target), 32 // dot.left_dtype(target).bits
    depth, width = divide_up(k, steps * tile.unroll) * tile.unroll, divide_up(n, tile.width) * tile.width
    centres = np.zeros(width, np.int32)
    centres[:n] = np.clip(0, highs - highest, lows - lowest)  # as near to zero as can be
    least, most = (lows - centres[:n]).min(), (highs - centres[:n]).max()
    dtype = next(x for x in SIGNED.values() if x.lowest <= least and most <= x.highest)
    rows = np.zeros((depth * steps, width), dtype.numpy)
    np.subtract(matrix, centres[:n], out=rows[:k, :n], casting="unsafe")
    words = np.stack([rows[step::steps] for step in range(steps)], -1).view(SIGNED[dtype.bits * steps].numpy)
    panels = packed(words[..., 0], tile).reshape(-1, depth, tile.width)
    grades = grades_of(panels) if dot is Dot.SHORT_QUADS else np.zeros(1, np.uint8)
    return Weights(dot, panels, grades, rows.sum(0, dtype=np.int32), centres)


@dataclass(frozen=True, eq=False)
class ByteMatmulLaunch(Launch):
    kernel: ByteMatmul
    step: ByteStep
    tile: Tile
    weights: Weights

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        step, tile, weights = self.step, self.tile, self.weights
        arrays = weights.panels, weights.grades, weights.column_sums, weights.centres
        depth = weights.panels.shape[1]
        batch, m, k, n = evaluate_shape(step.extent, sizes)
        m *= batch
        rows, words, columns = blocks_of(1, m, depth, n, tile, threads, Source.WEIGHTS)
        rows, words = min(rows, _MOST_TILES * tile.rows), min(words, MOST_STEPS)
        down, across = divide_up(m, rows), divide_up(n, columns)
        arguments = Arguments(DType.I32, tile, sizes, called=self.helpers)
        arguments.add(m, k, n, depth, rows, words, columns, across, *arrays, step.zero or _NO_ZERO)
        arguments.left(step.left, False, rows, words)
        arguments.room(rows * PITCH)
        arguments.block(rows, columns)  # whole panels
        arguments.room(columns)
        arguments.streams((*step.epilogue.reads, step.result), rows)
        return arguments.work(down * across, m * depth * n)


@dataclass(frozen=True)
class PackBytes:
    """Copies rows into words, `PITCH` apart. Arguments: source, row offsets, rows, their length, room."""

    source: DType
    dtype: DType

    @property
    def shift(self) -> int:
        """What it adds to each byte, to change its signedness."""
        return int(self.dtype.lowest - self.source.lowest) if self.dtype.bits == 8 else 0

    def emit(self, function: Function) -> None:
        source, offsets = function.next_pointer(self.source), function.next_pointer(DType.I64)
        rows, count, room = function.next_index(), function.next_index(), function.next_pointer(DType.I32)
        lanes = function.target.vector_bits // self.dtype.bits
        with function.loop(0, rows) as line:
            start, target = source + read(offsets + line), (room + line * PITCH).to(self.dtype)

            def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
                """Whatever lies beyond the row meets weights of zero."""
                x = e.cast(e.load(start + at, mask), self.dtype)
                e.store(e.apply(Prim.ADD, x, e.from_bits(self.shift % 256, self.dtype)), target + at)

            vector_loop(function, count, Widths(lanes, lanes), body)


@dataclass(frozen=True)
class ByteMatmul:
    pack: PackBytes
    multiply: MultiplyBytes
    is_centred: bool  # whether any c is not zero
    epilogue: EpilogueSpec

    def emit(self, function: Function) -> None:
        engine, tile = Engine(function, DType.I32), self.multiply.dot.tile(function.target)
        m, k, n, depth, most_rows, most_words, most_columns, across = (
            function.next_index() for _ in range(8)
        )
        weights, grades = function.next_pointer(self.multiply.weights), function.next_pointer(DType.U8)
        column_sums, centres, zero_point = (function.next_pointer(DType.I32) for _ in range(3))
        left, left_rows, room = function.next_pointer(self.pack.source), Axes(engine), engine.room()
        block, first_sums, epilogue = engine.block(), engine.room(), EpilogueCode(engine, self.epilogue)

        row, column = function.task // across * most_rows, function.task % across * most_columns
        rows, columns = (m - row).minimum(most_rows), (n - column).minimum(most_columns)
        offsets, in_word = left_rows.offsets(row, rows), 32 // self.pack.dtype.bits
        e, single = VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
        zero = single.load(zero_point)
        lowered = e.splat(single.apply(Prim.SUB, single.constant(-self.pack.shift, DType.I32), zero))
        with function.loop(0, columns, e.lanes) as at:
            e.store(e.apply(Prim.MUL, lowered, e.load(column_sums + column + at)), first_sums + at)
        starts = Block(first_sums, function.index(0))
        if self.is_centred:
            starts = block
            with function.loop(0, rows) as line:
                total = e.splat(_row_sum(e, left + read(offsets + line), k, zero))
                with function.loop(0, columns, e.lanes) as at:
                    start = multiply_add(e, total, e.load(centres + column + at), e.load(first_sums + at))
                    e.store(start, block.start + line * block.stride + at)

        with function.loop(0, depth, most_words) as first:
            words, step = (depth - first).minimum(most_words), first * in_word
            engine.pack(left + step, offsets, rows, (k - step).minimum(words * in_word), room)
            panel, resumes = weights + column * depth + first * tile.width, first > 0
            so_far = choose(resumes, block.start, starts.start), choose(resumes, block.stride, starts.stride)
            graded = grades + (column // tile.width * depth + first) // tile.unroll
            engine.multiply(room, rows, panel, graded, columns, depth, words, *so_far, *block)
        epilogue.finish(block, row, rows, column, columns)


def _row_sum(e: VectorEmitter, start: Pointer, count: Index, zero: Vector) -> Vector:
    """Σ (a − zero)."""
    total = Accumulator(e, Reducer(Prim.REDUCE_SUM, DType.I32, is_guarded=False))

    def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
        total.add(e, e.apply(Prim.SUB, e.cast(e.load(start + at, mask), DType.I32), e.splat(zero)), mask)

    vector_loop(e.function, count, Widths(e.lanes, e.lanes), body)
    return total.result()
