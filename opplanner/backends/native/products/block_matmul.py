"""A product by weights of four bits. At most a part of one panel of them exists in f32 at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.products.blocks import Source, blocks_of
from opplanner.backends.native.products.calls import Helper
from opplanner.backends.native.products.nibbles import (
    MOST_ROWS,
    Format,
    MultiplyNibbles,
    Unpack,
    packed,
    panels_together,
)
from opplanner.backends.native.products.operands import (
    Arguments,
    Engine,
    EpilogueCode,
    EpilogueSpec,
    Left,
    Panels,
    helpers,
)
from opplanner.backends.native.products.plain_constants import values_of
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import Array, DType
from opplanner.schedule.block_weights import BlockWeights
from opplanner.schedule.steps import MatmulStep
from opplanner.shapes import evaluate_shape

_SHORT = 48  # rows: up to here, weights are used too seldom to be worth a trip to the second-level cache
_FIRST_LEVEL = 4096  # weights that stay in the first
# Another schedule of the same program shares their panels.
_launches: WeakValueDictionary[tuple[BlockWeights, Tile], BlockMatmulLaunch] = WeakValueDictionary()


def launch(step: MatmulStep, weights: BlockWeights, machine: Machine) -> Launch:
    tile = Tile.of(machine.target, DType.F32)
    if (earlier := _launches.get(key := (weights, tile))) is None:
        codes, zeros, scales = values_of(weights)
        form, panels = packed(codes, zeros, scales, tile.width)
    else:
        form, panels = earlier.form, earlier.panels
    kernel = BlockMatmul(step.left.column_stride != 1, EpilogueSpec.of(step.epilogue, step.result))
    called = (*helpers(DType.F32), MultiplyNibbles(form), Unpack(form))
    result = BlockMatmulLaunch(kernel, (*step.reads, *step.writes), step, tile, form, panels, helpers=called)
    _launches.setdefault(key, result)
    return result


@dataclass(frozen=True, eq=False)
class BlockMatmulLaunch(Launch):
    kernel: BlockMatmul
    step: MatmulStep
    tile: Tile
    form: Format
    panels: Array

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        step, tile, form = self.step, self.tile, self.form
        batch, m, k, n = evaluate_shape(step.extent, sizes)
        m *= batch
        source = Source.IN_PLACE if m <= MOST_ROWS else Source.SCRATCH
        unit = tile._replace(vectors=panels_together(m, tile) * tile.vectors)
        rows, depth, columns = blocks_of(1, m, k, n, unit, threads, source)
        if MOST_ROWS < m <= _SHORT:
            depth = min(depth, _FIRST_LEVEL // tile.width)
        depth = divide_up(depth, form.block) * form.block
        down, across = divide_up(m, rows), divide_up(n, columns)
        arguments = Arguments(DType.F32, tile, sizes)
        arguments.add(m, k, n, rows, depth, columns, across, self.panels, self.panels[0].size)
        arguments.add(MultiplyNibbles(form), Unpack(form))
        arguments.room(depth * tile.width)
        arguments.left(step.left, self.kernel.packs_left, rows, depth)
        arguments.block(rows, columns)  # whole panels
        arguments.streams((*step.epilogue.reads, step.result), rows)
        return arguments.work(down * across, m * k * n)


@dataclass(frozen=True)
class BlockMatmul:
    packs_left: bool
    epilogue: EpilogueSpec

    def emit(self, function: Function) -> None:
        engine = Engine(function, DType.F32)
        m, k, n, most_rows, most_steps, most_columns, across = (function.next_index() for _ in range(7))
        weights, panel_words = function.next_pointer(DType.U32), function.next_index()
        multiply_few, unpack, room = Helper(function), Helper(function), engine.room()
        left, block = Left(engine, self.packs_left), engine.block()
        epilogue, width = EpilogueCode(engine, self.epilogue), function.index(engine.tile.width)

        row, column = function.task // across * most_rows, function.task % across * most_columns
        rows, columns = (m - row).minimum(most_rows), (n - column).minimum(most_columns)
        with function.loop(0, k, most_steps) as step:
            steps = (k - step).minimum(most_steps)
            a = left.rows(row, rows, step, steps)
            start = weights + column // width * panel_words
            with function.when(rows < MOST_ROWS + 1):
                Panels(multiply_few, start, columns, panel_words, step, steps, start).product(
                    a, block, resume=step
                )
            with function.when(rows > MOST_ROWS), function.loop(0, columns, width) as within:
                unpack(start + within // width * panel_words, step, steps, room)
                sums = block._replace(start=block.start + within)
                Panels(engine.multiply, room, width, steps, 0, steps, room).product(a, sums, resume=step)
        epilogue.finish(block, row, rows, column, columns)
