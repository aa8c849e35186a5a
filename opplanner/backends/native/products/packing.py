"""Brings operands of any layout into the form that the register tiles read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from opplanner.backends.native.codegen.function import I1, Function, Index, Local, Pointer, equal, word
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.execution.pool import aligned_bytes
from opplanner.backends.native.products.calls import read, write
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import Array, DType, Prim
from opplanner.schedule.matmul_layout import Runs
from opplanner.schedule.views import View
from opplanner.shapes import evaluate

OFFSET_LANES = 4
"""`Offsets` writes this many at a time, so its list needs that much room to spare."""

LISTED = 0
"""In place of the count of axes: the table goes on with the offsets themselves."""

_MOST_AXES = 64
_PREFETCH_BYTES = 256


def listed_runs(count: int, table: View) -> Runs:
    """An axis that has no stride, but a table that each run fills in. Only `axes_table` can read it."""
    return cast(Runs, ((count, table),))


def axes_table(runs: Runs, sizes: Mapping[str, int]) -> Array | View:
    """What `Offsets` reads: the count of axes, then the size and stride of each, innermost first."""
    if runs and isinstance(table := cast(object, runs[0][1]), View):
        return table
    return _table(tuple(evaluate(part, sizes) for run in reversed(runs or ((1, 0),)) for part in run))


@lru_cache(maxsize=1024)
def _table(words: tuple[int, ...]) -> Array:
    assert len(words) <= 2 * _MOST_AXES
    return np.array([len(words) // 2, *words], np.int64)


@dataclass(frozen=True)
class Offsets:
    """Lists where consecutive elements of several strided axes lie. Arguments: axes, first, count, list."""

    def emit(self, function: Function) -> None:
        builder, table = function.builder, function.next_pointer(DType.I64)
        first, count, out = function.next_index(), function.next_index(), function.next_pointer(DType.I64)
        room = function.entry.alloca(word(0).type, _MOST_AXES)
        room.type = table.value.type
        digits, axes = Pointer(builder, room, DType.I64), read(table)
        rest, offset = Local(function, first.value), Local(function, word(0))

        def get(cell: Local) -> Index:
            return Index(builder, cell.get())

        with function.when(equal(axes, LISTED)), function.loop(0, count) as place:
            write(out + place, read(table + 1 + first + place))
        with function.when(builder.and_(count > 0, axes > LISTED)):
            with function.loop(0, axes) as axis:
                size, stride = read(table + 1 + axis * 2), read(table + 2 + axis * 2)
                write(digits + axis, digit := get(rest) % size)
                offset.set((get(offset) + digit * stride).value)
                rest.set((get(rest) // size).value)
            inner_size, inner_stride = read(table + 1), read(table + 2)
            inner = Local(function, read(digits).value)
            done, emitter = Local(function, word(0)), VectorEmitter(function, OFFSET_LANES)
            steps = emitter.lane_offsets(inner_stride)
            with function.repeat() as more_if:
                more_if(get(done) < count)
                length = (count - get(done)).minimum(inner_size - get(inner))
                with function.loop(0, length, emitter.lanes) as place:
                    first_offsets = emitter.splat(get(offset) + place * inner_stride)
                    emitter.store(emitter.apply(Prim.ADD, first_offsets, steps), out + get(done) + place)
                done.set((get(done) + length).value)
                offset.set((get(offset) + length * inner_stride).value)
                inner.set((get(inner) + length).value)
                with function.when(equal(get(inner), inner_size)):
                    inner.set(word(0))
                    offset.set((get(offset) - inner_size * inner_stride).value)
                    carried = Local(function, word(1))
                    with function.repeat() as go_on_if:
                        axis = get(carried)
                        go_on_if(axis < axes)
                        size, stride = read(table + 1 + axis * 2), read(table + 2 + axis * 2)
                        write(digits + axis, digit := read(digits + axis) + 1)
                        offset.set((get(offset) + stride).value)
                        go_on_if(equal(digit, size))
                        write(digits + axis, 0)
                        offset.set((get(offset) - size * stride).value)
                        carried.set((axis + 1).value)


@dataclass(frozen=True)
class Pack:
    """Copies source[row offset + column offset] into panels, and fills the last vector of a row with zeros.

    Arguments: source, row offsets, rows, column offsets, columns, panels, the width of a panel. The list of
    column offsets has room for a whole number of vectors.
    """

    dtype: DType

    def emit(self, function: Function) -> None:
        builder, tile = function.builder, Tile.of(function.target, self.dtype)
        source, row_offsets = function.next_pointer(self.dtype), function.next_pointer(DType.I64)
        rows, column_offsets = function.next_index(), function.next_pointer(DType.I64)
        columns, panels = function.next_index(), function.next_pointer(self.dtype)
        width = function.next_index()
        lanes, emitter = tile.lanes, VectorEmitter(function, tile.lanes)

        def fetch(at: Pointer) -> Vector:
            function.prefetch(at.to(DType.U8) + _PREFETCH_BYTES)
            return emitter.load(at)

        # A few rows at a time, each from end to end: that is the order in which memory is quick to read.
        with function.loop(0, rows, lanes) as row:
            height = (rows - row).minimum(lanes)
            starts = row_offsets + row
            rows_adjoin = Local(function, equal(height, lanes))
            with function.when(rows_adjoin.get()):
                rows_adjoin.set(_adjoin(emitter, starts))
            with function.loop(0, columns, width) as first:
                stride = tile.padded(columns - first).minimum(width)
                with function.loop(0, stride, lanes) as within:
                    column = first + within
                    out = panels + first * rows + row * stride + within
                    places, present = column_offsets + column, columns - column
                    whole = present > lanes - 1
                    direct = builder.and_(whole, _adjoin(emitter, places))
                    turned = builder.and_(builder.and_(whole, rows_adjoin.get()), builder.not_(direct))
                    with function.when(direct):
                        start = source + read(places)
                        with function.loop(0, height) as line:
                            emitter.store(fetch(start + read(starts + line)), out + line * stride)
                    with function.when(turned):
                        start = source + read(starts)
                        runs = [start + read(places + lane) for lane in range(lanes)]
                        for run in runs:
                            function.prefetch(run.to(DType.U8) + _PREFETCH_BYTES)
                        for number, vector in enumerate(transposed(emitter, runs, lanes)):
                            emitter.store(vector, out + stride * number)
                    with function.when(builder.not_(builder.or_(direct, turned))):
                        _pack_singly(emitter, source, starts, height, places, present, out, stride)


def _adjoin(emitter: VectorEmitter, offsets: Pointer) -> object:
    """Whether a vector's worth of offsets counts up by one."""
    wanted = emitter.apply(Prim.ADD, emitter.splat(read(offsets)), emitter.lane_numbers())
    same = emitter.apply(Prim.EQ, emitter.load(offsets), wanted)
    return emitter.function.call(f"llvm.vector.reduce.and.v{emitter.lanes}i1", I1, same.value)


def transposed(emitter: VectorEmitter, starts: Sequence[Pointer], count: int) -> list[Vector]:
    """Vector i has element i of each start. Loads do the work across 128 bits, where shuffles are slow."""
    side = 128 // starts[0].dtype.bits
    piece, vectors = VectorEmitter(emitter.function, side), []
    zip_low = [
        lane // side * side + lane % side // 2 + lane % 2 * emitter.lanes for lane in range(emitter.lanes)
    ]
    zips = zip_low, [lane + side // 2 for lane in zip_low]
    for first in range(0, count, side):
        square = [emitter.joined([piece.load(at + first) for at in starts[row::side]]) for row in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(square[: side // 2], square[side // 2 :], strict=True)
            square = [emitter.shuffle(a, b, order) for a, b in pairs for order in zips]
        vectors += square
    return vectors


def gathered(emitter: VectorEmitter, places: Sequence[Pointer]) -> Vector:
    return emitter.joined(list(map(VectorEmitter(emitter.function, 1).load, places)))


def _pack_singly(
    emitter: VectorEmitter,
    source: Pointer,
    starts: Pointer,
    height: Index,
    places: Pointer,
    present: Index,
    out: Pointer,
    stride: Index,
) -> None:
    function, zero = emitter.function, emitter.constant(0, source.dtype)
    wanted = emitter.first(present)
    offsets = [read(places + (present - 1).minimum(lane)) for lane in range(emitter.lanes)]
    with function.loop(0, height) as line:
        start = source + read(starts + line)
        found = gathered(emitter, [start + offset for offset in offsets])
        emitter.store(emitter.apply(Prim.SELECT, wanted, found, zero), out + line * stride)


def packed(matrices: Array, tile: Tile) -> Array:
    """[..., k, n] as the panels that `Pack` would make of each matrix."""
    *batch, k, n = matrices.shape
    whole, padded = n // tile.width * tile.width, tile.padded(n)
    count = int(np.prod(batch, dtype=np.int64))
    panels = aligned_bytes(count * k * padded * matrices.itemsize).view(matrices.dtype).reshape(count, -1)
    for out, matrix in zip(panels, matrices.reshape(count, k, n), strict=True):
        split = matrix[:, :whole].reshape(k, whole // tile.width, tile.width).transpose(1, 0, 2)
        out[: k * whole].reshape(split.shape)[...] = split
        out[k * whole :].reshape(k, padded - whole)[:, : n - whole] = matrix[:, whole:]
    return panels
