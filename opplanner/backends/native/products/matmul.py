"""The MATMUL primitive. A task sums one block in scratch memory, then runs the epilogue on it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose
from opplanner.backends.native.codegen.vectors import UNSIGNED, Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.products.blocks import Source, blocks_of, goes_down_first, strips_pay
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.operands import (
    Arguments,
    Axes,
    Engine,
    EpilogueCode,
    EpilogueSpec,
    InPlace,
    Left,
    Panels,
    Right,
    helpers,
)
from opplanner.backends.native.products.packing import packed
from opplanner.backends.native.products.pairs import PairedRows, fits_half_words, paired
from opplanner.backends.native.products.side_by_side import MultiplySideBySide, suits_side_by_side
from opplanner.backends.native.products.strips import Strips, StripShape, add_strip_arguments
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import Array, DType, Prim
from opplanner.ir.mapped import release_pages
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import FEW_ROWS, MatmulStep
from opplanner.schedule.views import View, count_of, dense_strides
from opplanner.shapes import evaluate_shape

_RUN_UNIT = 64  # steps: a shallower block would not repay the loading and storing of its sums
_packed_weights: weakref.WeakValueDictionary[tuple[View, int, int, Tile], Array] = (
    weakref.WeakValueDictionary()
)


def launch(step: MatmulStep, machine: Machine) -> Launch:
    dtype = step.left.view.dtype
    in_pairs = dtype is DType.I32 and machine.target.is_x86 and not step.guards_overflow
    in_pairs = in_pairs and fits_half_words(step.left.view.base)
    weights = _weights(step, machine, in_pairs) if dtype.is_float or in_pairs else None
    pairs = DType.of(weights[0]) if in_pairs and weights else None
    walks_runs = bool(weights) and dtype.is_float and _long_run(step.left) is not None
    kernel = Matmul(
        dtype,
        packs_left=(step.left.column_stride != 1 and not walks_runs) or step.guards_overflow,
        packs_right=weights is None,
        guards_overflow=step.guards_overflow,
        epilogue=EpilogueSpec.of(step.epilogue, step.result),
        strips=StripShape.of(step, machine.target) if weights else None,
        pairs=pairs,
        walks_runs=walks_runs,
    )
    in_place = None if weights or step.guards_overflow else InPlace.of(step.right, step.right_tests)
    views = [
        x.view for x in (step.left, *step.epilogue.reads, step.result, *[step.right] * kernel.packs_right)
    ]
    tile, called = Tile.of(machine.target, dtype, bool(pairs)), helpers(dtype, in_place, pairs=pairs)
    if weights and not pairs:
        called += (MultiplySideBySide(dtype),)
    return MatmulLaunch(kernel, views, step, tile, weights, in_place, helpers=called)


@dataclass(frozen=True, eq=False)
class MatmulLaunch(Launch):
    kernel: Matmul
    step: MatmulStep
    tile: Tile
    weights: tuple[Array, Matrices] | None  # as `_weights` gives them
    in_place: InPlace | None

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        kernel, step, tile, weights, in_place = self.kernel, self.step, self.tile, self.weights, self.in_place
        batch, m, k, n = evaluate_shape(step.extent, sizes)
        if step.right.is_shared:
            batch, m = 1, batch * m
        source = (
            Source.WEIGHTS if weights else Source.IN_PLACE if in_place and m <= FEW_ROWS else Source.SCRATCH
        )
        if kernel.strips and strips_pay(m, k, tile):
            source = Source.STRIPS
        assert source is Source.IN_PLACE or not step.right_tests
        blocks = blocks_of(batch, m, divide_up(k, kernel.steps_in_word), n, tile, threads, source)
        blocks = blocks._replace(depth=blocks.depth * kernel.steps_in_word)
        if kernel.walks_runs and (run := _long_run(step.left)):
            blocks = blocks._replace(depth=_depth_within(run, blocks.depth))
        down, across = divide_up(m, blocks.rows), divide_up(n, blocks.columns)
        *called, multiply = helpers(kernel.dtype, pairs=kernel.pairs)
        if weights and not kernel.pairs and suits_side_by_side(m, tile):
            multiply = MultiplySideBySide(kernel.dtype)
        arguments = Arguments(kernel.dtype, tile, sizes, (*called, multiply))
        arguments.add(m, k, n, *blocks, down, across)
        arguments.add(*((1, down) if goes_down_first(m, k, n) else (across, 1)))
        blocked_rows = 2 * tile.rows if source is Source.STRIPS else blocks.rows
        arguments.left(step.left, kernel.packs_left, blocked_rows, blocks.depth)
        if kernel.walks_runs:
            arguments.axes(step.left.columns, 1)
        if kernel.pairs:
            arguments.room(blocks.rows * tile.padded(blocks.depth), DType.I16)
        if weights is None:
            arguments.right(
                step.right, blocks.depth, blocks.columns, in_place if source is Source.IN_PLACE else None
            )
        else:
            arguments.add(weights[0])
            arguments.axes(weights[1].batch, 1)
        arguments.block(blocked_rows, blocks.columns)
        arguments.streams((*step.epilogue.reads, step.result), blocks.rows)
        if kernel.strips:
            add_strip_arguments(arguments, step.left, blocks.rows, source is Source.STRIPS)
        return arguments.work(batch * down * across, batch * m * k * n)


def _long_run(left: Matrices) -> int | None:
    """The length of the runs of adjoining elements, as in a window, where blocks can be read inside them."""
    *outer, (length, stride) = left.columns or ((1, 1),)
    return length if outer and stride == 1 and isinstance(length, int) and length % _RUN_UNIT == 0 else None


def _depth_within(run: int, most: int) -> int:
    return max(depth for depth in range(_RUN_UNIT, max(most, _RUN_UNIT) + 1, _RUN_UNIT) if run % depth == 0)


def _weights(step: MatmulStep, machine: Machine, in_pairs: bool) -> tuple[Array, Matrices] | None:
    """A constant right operand as panels, and where in them each matrix of the batch starts."""
    right, (_, _, k, n) = step.right, step.extent
    tile = Tile.of(machine.target, right.view.dtype, in_pairs)
    stack = tuple((size if stride != 0 else 1, stride) for size, stride in right.batch)
    runs = (*stack, *right.rows, *right.columns)
    view = replace(
        right.view, shape=tuple(size for size, _ in runs), strides=tuple(stride for _, stride in runs)
    )
    count, stored = count_of(tuple(size for size, _ in stack)), count_of(view.base.shape)
    if not (isinstance(count, int) and isinstance(k, int) and isinstance(n, int) and isinstance(stored, int)):
        return None
    matrix = divide_up(k, 2 if in_pairs else 1) * tile.padded(n)
    if count * matrix > max(2 * stored, 1 << 16):  # mostly padding, or a view that repeats its elements
        return None
    if (panels := _packed_weights.get(key := (view, k, n, tile))) is None:
        if (elements := machine.constant(view)) is None or (in_pairs and not fits_half_words(elements)):
            return None
        matrices = elements.reshape(count, k, n)
        panels = _packed_weights[key] = packed(paired(matrices) if in_pairs else matrices, tile)
        if view.base.prim is Prim.CONSTANT:
            release_pages(view.base.array)
    strides = dense_strides(view.shape[: len(stack)])
    batch = tuple(
        (size, 0 if old == 0 else new * matrix) for (size, old), new in zip(right.batch, strides, strict=True)
    )
    return panels, replace(right, batch=batch)


@dataclass(frozen=True)
class Matmul:
    dtype: DType
    packs_left: bool
    packs_right: bool  # or else it was packed when the plan was made
    guards_overflow: bool
    epilogue: EpilogueSpec
    strips: StripShape | None = None  # with it, only few rows and those that strips leave go by blocks
    pairs: DType | None = None  # of the weights, where each word holds two steps
    walks_runs: bool = False  # each block of the left operand lies in one run, and is read there

    @property
    def steps_in_word(self) -> int:
        return 2 if self.pairs else 1

    def emit(self, function: Function) -> None:
        engine = Engine(function, self.dtype, bool(self.pairs))
        m, k, n, most_rows, most_steps, most_columns, down, across = (function.next_index() for _ in range(8))
        row_pitch, column_pitch = function.next_index(), function.next_index()  # in tasks
        left = Left(engine, self.packs_left)
        runs = Axes(engine) if self.walks_runs else None
        pairs = PairedRows(engine) if self.pairs else None
        if self.packs_right:
            right = Right(engine)
        else:
            weights, stack = function.next_pointer(self.pairs or self.dtype), Axes(engine)
        block, epilogue = engine.block(), EpilogueCode(engine, self.epilogue)
        strips = Strips(engine, self.strips, block, epilogue) if self.strips else None
        bound = _SumBound(engine) if self.guards_overflow else None

        item, top = function.task // across // down, function.task // row_pitch % down * most_rows
        row, rows = item * m + top, (m - top).minimum(most_rows)
        column = function.task // column_pitch % across * most_columns
        columns = (n - column).minimum(most_columns)
        if self.packs_right:
            right.seek(item, column, columns)
        else:
            matrix = weights + read(stack.offsets(item, 1))
        if strips:
            next_weights = matrix + (function.task + 1) // column_pitch % across * most_columns * k
            done = strips.finish(matrix + column * k, next_weights, row, rows, column, columns)
            row, rows = row + done, rows - done
        with function.loop(0, k.maximum(1), most_steps) as step:
            steps = (k - step).minimum(most_steps)
            a = left.rows(row, rows, read(runs.offsets(step, 1)) if runs else step, steps)
            if self.packs_right:
                panels = right.panels(step, steps)
            else:
                a = pairs.of(a, steps) if pairs else a
                depth, first, words = ((x + 1) // 2 if pairs else x for x in (k, step, steps))
                start = matrix + column * depth
                deeper = start + (first + words) * engine.tile.width
                beside = matrix + (function.task + 1) // column_pitch % across * most_columns * depth
                upcoming = choose(step + steps < k, deeper, beside)
                panels = Panels(engine.multiply, start, columns, depth, first, words, upcoming)
            panels.product(a, block, resume=step)
            if bound:
                padded = engine.tile.padded
                bound.add(a.start, rows * padded(steps), panels.start, steps * padded(columns), steps)
        epilogue.finish(block, row, rows, column, columns)


class _SumBound:
    """Raises the flag unless Σ max|a|·max|b| shows that no sum of integers in the block wrapped."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._scalar = engine, VectorEmitter(engine.function, 1)
        self._total = Local(engine.function, self._scalar.constant(0, DType.F64).value)

    def add(self, a: Pointer, a_count: Index, b: Pointer, b_count: Index, steps: Index) -> None:
        scalar = self._scalar
        instr = scalar.apply(Prim.MUL, self._largest(a, a_count), self._largest(b, b_count))
        instr = scalar.apply(Prim.MUL, instr, scalar.cast(scalar.splat(steps), DType.F64))
        total = scalar.apply(Prim.ADD, Vector(self._total.get(), DType.F64), instr)
        self._total.set(total.value)
        limit = scalar.constant(self._engine.dtype.highest * (1 - 2.0**-10), DType.F64)  # room for rounding
        self._engine.function.fault_if(scalar.any(scalar.apply(Prim.LT, limit, total)))

    def _largest(self, start: Pointer, count: Index) -> Vector:
        function, unsigned = self._engine.function, UNSIGNED[start.dtype.bits]
        emitter = VectorEmitter(function, self._engine.tile.lanes)
        top = Local(function, emitter.constant(0, unsigned).value)
        with function.loop(0, count, emitter.lanes) as at:
            size = emitter.bitcast(emitter.apply(Prim.ABS, emitter.load(start + at)), unsigned)
            top.set(emitter.apply(Prim.MAX, Vector(top.get(), unsigned), size).value)
        first, *others = emitter.pieces(Vector(top.get(), unsigned), 1)
        for other in others:
            first = self._scalar.apply(Prim.MAX, first, other)
        return self._scalar.cast(first, DType.F64)
