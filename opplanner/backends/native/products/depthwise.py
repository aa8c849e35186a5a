"""A depthwise convolution. Vectors run along the channels, and the epilogue has a row for each place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opplanner.backends.native.codegen.evaluation import Cursor
from opplanner.backends.native.codegen.function import Function, Index, Local
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.products.blocks import evenly, wanted_tasks
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.operands import (
    Arguments,
    Axes,
    Engine,
    EpilogueCode,
    EpilogueSpec,
    helpers,
)
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import Array, DType
from opplanner.schedule.steps import DepthwiseStep
from opplanner.schedule.views import View
from opplanner.shapes import evaluate_shape

_PLACES = 7  # at a time: independent sums that share each weight, and whose addresses fit the registers
_SUMS = 1 << 12  # of a block, which stays in the first-level cache
_CHANNELS = 1 << 10  # of a block


def launch(step: DepthwiseStep, machine: Machine) -> Launch:
    filters = replace(step.right.view, shape=step.right.view.shape[:2], strides=step.right.view.strides[:2])
    filters = filters.transpose((1, 0))
    known = machine.constant(filters)
    kernel = Depthwise(known is not None, EpilogueSpec.of(step.epilogue, step.result))
    tile, weights = (
        Tile.of(machine.target, DType.F32),
        filters if known is None else np.array(known, order="C"),
    )
    return DepthwiseLaunch(
        kernel, (*step.reads, *step.writes), step, tile, weights, helpers=helpers(DType.F32)
    )


@dataclass(frozen=True, eq=False)
class DepthwiseLaunch(Launch):
    step: DepthwiseStep
    tile: Tile
    filters: View | Array  # [taps, channels]

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        step, filters = self.step, self.filters
        _, places, taps, channels = evaluate_shape(step.extent, sizes)
        columns = evenly(channels, divide_up(channels, _CHANNELS), self.tile.lanes)
        cuts = max(divide_up(places * columns, _SUMS), wanted_tasks(places * taps * channels, threads))
        rows, across = evenly(places, cuts, _PLACES), divide_up(channels, columns)
        arguments = Arguments(DType.F32, self.tile, sizes)
        arguments.add(places, taps, channels, rows, columns, across, step.left.view, filters)
        arguments.add(*(filters.strides if isinstance(filters, View) else (channels, 1)))
        arguments.axes(step.left.rows, rows)
        arguments.axes(step.left.columns, taps)
        arguments.block(rows, columns)
        arguments.streams((*step.epilogue.reads, step.result), rows)
        return arguments.work(divide_up(places, rows) * across, places * taps * channels)


@dataclass(frozen=True)
class Depthwise:
    has_dense_filters: bool
    epilogue: EpilogueSpec

    def emit(self, function: Function) -> None:
        engine = Engine(function, DType.F32)
        places, taps, channels, most_rows, most_columns, across = (function.next_index() for _ in range(6))
        image, filters = function.next_pointer(DType.F32), function.next_pointer(DType.F32)
        tap_stride, channel_stride = function.next_index(), function.next_index()
        place_axes, tap_axes = Axes(engine), Axes(engine)
        block, epilogue = engine.block(), EpilogueCode(engine, self.epilogue)

        row, column = function.task // across * most_rows, function.task % across * most_columns
        rows, columns = (places - row).minimum(most_rows), (channels - column).minimum(most_columns)
        corners, offsets = place_axes.offsets(row, rows), tap_axes.offsets(0, taps)
        weights = Cursor(filters, 1 if self.has_dense_filters else channel_stride).ahead(column)
        streams_at = epilogue.streams.of_block(row, rows, column)
        with function.loop(0, rows, _PLACES) as first:
            # The block has room for whole groups of places, and the last group repeats its last place.
            lines = [first + later for later in range(_PLACES)]
            starts = [image + column + read(corners + line.minimum(rows - 1)) for line in lines]
            results = [streams_at(line.minimum(rows - 1))[-1] for line in lines]
            # Only a window's last tap is new to the cache. The next group's lies about this far on.
            upcoming = (
                read(offsets + (taps - 1)) + (read(corners + (rows - 1).minimum(1)) - read(corners)) * _PLACES
            )

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                for start, result in zip(starts, results, strict=True):
                    emitter.prefetch(start + upcoming + at)
                    emitter.prefetch(result.ahead(at).pointer, write=True)
                sums = [Local(function, emitter.constant(0, DType.F32).value) for _ in lines]
                with function.loop(0, taps) as tap:
                    weight = (weights + tap * tap_stride).ahead(at).load(emitter, mask)
                    offset = read(offsets + tap) + at
                    for start, total in zip(starts, sums, strict=True):
                        x = emitter.load(start + offset, mask)
                        total.set(emitter.fma(x, weight, Vector(total.get(), DType.F32)).value)
                for line, total in zip(lines, sums, strict=True):
                    emitter.store(Vector(total.get(), DType.F32), block.line(line).pointer + at)

            lanes = engine.tile.lanes
            vector_loop(function, columns, Widths(lanes * function.target.registers // 16, lanes), body)
        epilogue.finish_at(block, streams_at, rows, columns)
