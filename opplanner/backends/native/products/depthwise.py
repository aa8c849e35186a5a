"""Many short products of a vector and a matrix, whose batch lies innermost: a depthwise convolution.

Vectors run along the batch, and each block of sums is then turned, so that the epilogue sees its usual rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opplanner.backends.native.codegen.function import Function, Index, Local
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.products.blocks import evenly, wanted_tasks
from opplanner.backends.native.products.calls import read, write
from opplanner.backends.native.products.operands import (
    Arguments,
    Axes,
    Block,
    Engine,
    EpilogueCode,
    EpilogueSpec,
    Right,
    helpers,
)
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import DType
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import MatmulStep
from opplanner.shapes import evaluate_shape

_MOST_TAPS = 256
_ITEMS, _PLACES = 64, 128  # of a block


def fits(step: MatmulStep) -> bool:
    taps, strides = step.extent.k, [stride for _, stride in step.right.batch]
    is_short = isinstance(taps, int) and taps <= _MOST_TAPS
    return step.left.view.dtype is DType.F32 and step.extent.m == 1 and is_short and strides == [1]


def launch(step: MatmulStep, machine: Machine) -> Launch:
    kernel, tile = Depthwise(EpilogueSpec.of(step.epilogue, step.result)), Tile.of(machine.target, DType.F32)
    return DepthwiseLaunch(kernel, (*step.reads, *step.writes), step, tile, helpers=helpers(DType.F32))


@dataclass(frozen=True, eq=False)
class DepthwiseLaunch(Launch):
    step: MatmulStep
    tile: Tile

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        step, tile, data = self.step, self.tile, self.step.right
        filters = Matrices(step.left.view, (), step.left.columns, step.left.batch)
        batch, _, k, n = evaluate_shape(step.extent, sizes)
        down = divide_up(batch, _ITEMS)
        cuts = max(divide_up(n, _PLACES), divide_up(wanted_tasks(batch * k * n, threads), max(down, 1)))
        places = evenly(n, cuts, tile.lanes)
        arguments = Arguments(DType.F32, tile, sizes)
        arguments.add(batch, k, n, places, down, data.view)
        arguments.axes(data.rows, k)
        arguments.axes(data.columns, places)
        arguments.right(filters, k, _ITEMS)
        for count in (_ITEMS, places):
            arguments.room(count, DType.I64)
        for _ in range(2):
            arguments.room(_ITEMS * places)
        arguments.streams((*step.epilogue.reads, step.result), _ITEMS)
        return arguments.work(down * divide_up(n, places), batch * k * n)


@dataclass(frozen=True)
class Depthwise:
    epilogue: EpilogueSpec

    def emit(self, function: Function) -> None:
        engine = Engine(function, DType.F32)
        batch, k, n, most_places, down = (function.next_index() for _ in range(5))
        data, tap_axes, place_axes = function.next_pointer(DType.F32), Axes(engine), Axes(engine)
        filters, item_list, place_list = Right(engine), engine.room(DType.I64), engine.room(DType.I64)
        sums, turned, epilogue = engine.room(), engine.room(), EpilogueCode(engine, self.epilogue)

        item, first = function.task % down * _ITEMS, function.task // down * most_places
        items, places = (batch - item).minimum(_ITEMS), (n - first).minimum(most_places)
        taps, starts, lanes = tap_axes.offsets(0, k), place_axes.offsets(first, places), engine.tile.lanes
        filters.seek(0, item, items)
        weights = filters.panels(0, k, width=_ITEMS).start
        with function.loop(0, places) as place:
            corner = data + read(starts + place) + item

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                total = Local(function, emitter.constant(0, DType.F32).value)
                with function.loop(0, k) as tap:
                    weight = emitter.load(weights + tap * engine.tile.padded(items) + at)
                    x = emitter.load(corner + read(taps + tap) + at, mask)
                    total.set(emitter.fma(weight, x, Vector(total.get(), DType.F32)).value)
                emitter.store(Vector(total.get(), DType.F32), sums + place * _ITEMS + at)

            vector_loop(function, items, Widths(4 * lanes, lanes), body)
            write(place_list + place, place * _ITEMS)
        with function.loop(0, items) as line:
            write(item_list + line, line)
        stride = engine.tile.padded(places)
        engine.pack(sums, item_list, items, place_list, places, turned, stride)
        epilogue.finish(Block(turned, stride), item, items, first, places)
