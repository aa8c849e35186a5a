"""A depthwise convolution. Vectors run along the channels, and the epilogue has a row for each place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from opplanner.backends.native.codegen.evaluation import Cursor
from opplanner.backends.native.codegen.function import Function, Index, Local, word
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.execution.pool import aligned_bytes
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
from opplanner.schedule.matmul_layout import Matrices, Runs
from opplanner.schedule.steps import DepthwiseStep
from opplanner.schedule.views import View, quotient_of
from opplanner.shapes import Size, evaluate_shape

_PLACES = 7  # at a time: independent sums that share each weight, and fit the registers beside a window's row
_SUMS = 1 << 12  # of a block, which stays in the first-level cache
_TASK_SUMS = 1 << 15  # of a task that needs no block
_COST = 2  # of a multiply-add, beside one in a matrix product
_CHANNELS = 1 << 10  # of a block


class Window(NamedTuple):
    """A row of a window has `width` taps, and the next place's lies `stride` taps on, so they share loads.

    Windows that do not overlap in that way count as rows of one tap.
    """

    width: int
    stride: int
    rows: Runs
    tap_step: Size  # in the image

    @classmethod
    def of(cls, windows: Matrices) -> Window:
        (_, place_step), (width, tap_step) = _last_run(windows.rows), _last_run(windows.columns)
        stride = quotient_of(place_step, tap_step) if tap_step != 0 else None
        if isinstance(width, int) and isinstance(stride, int) and 0 < stride < width <= _PLACES:
            return cls(width, stride, windows.columns[:-1], tap_step)
        return cls(1, 1, windows.columns, place_step)


def _last_run(runs: Runs) -> tuple[Size, Size]:
    return runs[-1] if runs else (1, 0)


def _aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def launch(step: DepthwiseStep, machine: Machine) -> Launch:
    filters = replace(step.right.view, shape=step.right.view.shape[:2], strides=step.right.view.strides[:2])
    filters = filters.transpose((1, 0))
    known, window = machine.constant(filters), Window.of(step.left)
    epilogue = EpilogueSpec.of(step.epilogue, step.result)
    kernel = Depthwise(window.width, window.stride, known is not None, epilogue)
    tile, weights = (
        Tile.of(machine.target, DType.F32),
        filters if known is None else _aligned_copy(known),
    )
    views = (*step.reads, *step.writes)
    return DepthwiseLaunch(kernel, views, step, tile, window, weights, helpers=helpers(DType.F32))


@dataclass(frozen=True, eq=False)
class DepthwiseLaunch(Launch):
    kernel: Depthwise
    step: DepthwiseStep
    tile: Tile
    window: Window
    filters: View | Array  # [taps, channels]

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        step, window, filters = self.step, self.window, self.filters
        _, places, taps, channels = evaluate_shape(step.extent, sizes)
        has_block = not self.kernel.epilogue.suits_registers
        columns = evenly(channels, divide_up(channels, _CHANNELS), self.tile.lanes)
        cuts = divide_up(places * columns, _SUMS if has_block else _TASK_SUMS)
        cuts = max(cuts, wanted_tasks(_COST * places * taps * channels, threads))
        rows, across = evenly(places, cuts, _PLACES), divide_up(channels, columns)
        arguments = Arguments(DType.F32, self.tile, sizes)
        arguments.add(places, channels, rows, columns, across, step.left.view, filters)
        arguments.add(*(filters.strides if isinstance(filters, View) else (channels, 1)))
        arguments.add(_last_run(step.left.rows)[0], taps // window.width, window.tap_step)
        arguments.axes(step.left.rows, rows)
        arguments.axes(window.rows, taps)
        arguments.block(rows * has_block, columns)
        arguments.streams((*step.epilogue.reads, step.result), rows)
        return arguments.work(divide_up(places, rows) * across, places * taps * channels)


@dataclass(frozen=True)
class Depthwise:
    width: int  # as in `Window`
    stride: int
    has_dense_filters: bool
    epilogue: EpilogueSpec

    def emit(self, function: Function) -> None:
        engine = Engine(function, DType.F32)
        places, channels, most_rows, most_columns, across = (function.next_index() for _ in range(5))
        image, filters = function.next_pointer(DType.F32), function.next_pointer(DType.F32)
        tap_stride, channel_stride = function.next_index(), function.next_index()
        line_length, window_rows, tap_step = (function.next_index() for _ in range(3))
        place_axes, row_axes = Axes(engine), Axes(engine)
        block, epilogue = engine.block(), EpilogueCode(engine, self.epilogue)

        row, column = function.task // across * most_rows, function.task % across * most_columns
        rows, columns = (places - row).minimum(most_rows), (channels - column).minimum(most_columns)
        corners, offsets = place_axes.offsets(row, rows), row_axes.offsets(0, window_rows)
        weights = Cursor(filters, 1 if self.has_dense_filters else channel_stride).ahead(column)
        streams_at, lanes = epilogue.streams.of_block(row, rows, column), engine.tile.lanes

        def emit_group(first: Index, count: int) -> None:
            corner, reach = image + column + read(corners + first), (count - 1) * self.stride + self.width
            streams = [streams_at(first + place) for place in range(count)]

            # Only the last rows of the next group's windows are new to the cache. Fetch them end to end.
            fresh = count * self.stride
            following = corner + tap_step * (fresh + self.width - self.stride)
            last_rows = [(window_rows - back).maximum(0) for back in (1, 2)[: self.stride]]
            upcoming = [(following + read(offsets + line), fresh, False) for line in last_rows]
            upcoming.append((streams[0][-1].pointer + channels * count, count, True))

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                for start, length, write in upcoming if count > 1 else ():
                    VectorEmitter(function, length * lanes).prefetch(start + at * length, write)
                sums = [Local(function, emitter.constant(0, DType.F32).value) for _ in range(count)]
                with function.loop(0, window_rows) as line:
                    start, taps = corner + read(offsets + line) + at, weights + line * self.width * tap_stride
                    factors = [
                        (taps + tap_stride * tap).ahead(at).load(emitter, mask) for tap in range(self.width)
                    ]
                    for position in range(reach):
                        x = emitter.load(start + tap_step * position, mask)
                        for place, total in enumerate(sums):
                            if 0 <= (tap := position - place * self.stride) < self.width:
                                total.set(emitter.fma(x, factors[tap], Vector(total.get(), DType.F32)).value)
                for place, total in enumerate(sums):
                    cursors = [block.line(first + place), *streams[place]]
                    epilogue.take(emitter, Vector(total.get(), DType.F32), cursors, at, mask)

            vector_loop(function, columns, Widths(lanes, lanes), body)

        position = Local(function, word(0))
        with function.repeat() as go_on_if:  # over the lines of the image, along which windows slide
            first = Index(function.builder, position.get())
            go_on_if(first < rows)
            end = (first + line_length - (row + first) % line_length).minimum(rows)
            grouped = end - (end - first) % _PLACES
            with function.loop(first, grouped, _PLACES) as place:
                emit_group(place, _PLACES)
            with function.loop(grouped, end) as place:
                emit_group(place, 1)
            position.set(end.value)
        epilogue.finish_taken(block, streams_at, rows, columns)
