"""Two products with row reductions between them, a few rows at a time, so that scores stay in cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opplanner.backends.native.codegen.function import Function, Index, Local, choose, equal, word
from opplanner.backends.native.codegen.vector_loop import lanes_for
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.loops.row_plan import RowPlan
from opplanner.backends.native.loops.rows import Row, RowCode
from opplanner.backends.native.products.blocks import evenly, wanted_tasks
from opplanner.backends.native.products.calls import read, write
from opplanner.backends.native.products.operands import (
    Arguments,
    Block,
    Engine,
    EpilogueCode,
    EpilogueSpec,
    InPlace,
    Left,
    Right,
    Rows,
    Streams,
    helpers,
)
from opplanner.backends.native.products.tiles import Tile
from opplanner.ir import DType, Prim
from opplanner.numerics.order import LANES, TILE
from opplanner.schedule.steps import FEW_ROWS, AttentionStep
from opplanner.schedule.views import View
from opplanner.shapes import MAX_ELEMENTS, evaluate_shape

_LONGEST_TASK = 1 << 31  # multiply-adds
_ROWS_TOGETHER = 2  # so that one row's reductions end while the other's work goes on
_SCORES = 1 << 12  # at a time: with their weights they fit the first-level cache
_FEWEST_TILES, _MOST_TILES = 4, 16  # of rows at a time


def launch(step: AttentionStep, machine: Machine) -> Launch:
    kernel = Attention(
        packs_queries=step.queries.column_stride != 1,
        rows=EpilogueSpec.of(step.rows),
        longest=MAX_ELEMENTS if step.longest > TILE else lanes_for(step.longest),
        epilogue=EpilogueSpec.of(step.epilogue, step.result),
    )
    called = helpers(DType.F32, InPlace.of(step.keys), InPlace.of(step.values))
    tile = Tile.of(machine.target, DType.F32)
    return AttentionLaunch(kernel, (*step.reads, *step.writes), step, tile, helpers=called)


@dataclass(frozen=True, eq=False)
class AttentionLaunch(Launch):
    kernel: Attention
    step: AttentionStep
    tile: Tile
    # Tables that a run may give. The keys that they leave out must add nothing but zeros to any sum.
    item_starts: View | None = None  # where the rows are listed: the first of each item, and then their count
    first_keys: View | None = None  # for each item
    key_ends: View | None = None  # for each row

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        kernel, step, tile = self.kernel, self.step, self.tile
        batch, m, k, n, width = evaluate_shape((*step.extent, step.width), sizes)
        # Each task packs its keys and values, so an item of the batch is cut only for idle threads or Ctrl-C.
        item = m * n * (k + width)
        cuts = max(divide_up(wanted_tasks(batch * item, threads), max(batch, 1)), item // _LONGEST_TASK)
        share = evenly(m, cuts, _FEWEST_TILES * tile.rows)
        rows = min(max(_SCORES // max(n, 1) // tile.rows, _FEWEST_TILES), _MOST_TILES) * tile.rows
        rows = evenly(min(m, share), divide_up(min(m, share), rows), tile.rows)
        arguments = Arguments(DType.F32, tile, sizes)
        arguments.add(m, k, n, width, share, rows, divide_up(m, share))
        arguments.left(step.queries, kernel.packs_queries, rows, k)
        arguments.right(step.keys, k, n, InPlace.of(step.keys) if m <= FEW_ROWS else None)
        arguments.right(step.values, n, width, InPlace.of(step.values) if m <= FEW_ROWS else None)
        for columns in (n, n, width):
            arguments.block(rows, columns)
        arguments.room(rows, DType.I64)
        arguments.room(kernel.plan.scratch_bytes(n) * _ROWS_TOGETHER, DType.U8)
        arguments.streams(step.rows.reads, rows)
        arguments.streams((*step.epilogue.reads, step.result), rows)
        first_keys = self.first_keys if m > FEW_ROWS and n <= TILE else None  # or keys would change tiles
        for table in (self.item_starts, first_keys, self.key_ends if m > FEW_ROWS else None):
            arguments.add(*((1, table) if table else (0, 0)))
        return arguments.work(batch * divide_up(m, share), batch * item)


@dataclass(frozen=True)
class Attention:
    packs_queries: bool
    rows: EpilogueSpec
    longest: int  # of a row of scores
    epilogue: EpilogueSpec

    @cached_property
    def plan(self) -> RowPlan:
        return RowPlan(self.rows.instrs, [1, *self.rows.steps, 1], self.longest)

    def emit(self, function: Function) -> None:
        engine = Engine(function, DType.F32)
        m, k, n, width, share, most_rows, cuts = (function.next_index() for _ in range(7))
        queries, keys, values = Left(engine, self.packs_queries), Right(engine), Right(engine)
        scores, weights, mixed = engine.block(), engine.block(), engine.block()
        lines, row_scratch = engine.room(DType.I64), engine.room(DType.U8)
        streams, epilogue = Streams(engine, self.rows), EpilogueCode(engine, self.epilogue)
        item_starts, first_keys, key_ends = _Table(function), _Table(function), _Table(function)
        unit = max(engine.tile.width, LANES)  # so that each key keeps its panel and its lane

        def key_count(first_key: Index, row: Index, end: Index, is_cut: Any) -> Index:
            most = Local(function, choose(is_cut, first_key + 1, n).value)
            with function.when(is_cut), function.loop(row, end) as each:
                most.set(Index(function.builder, most.get()).maximum(key_ends.entry(each, n)).value)
            return ((Index(function.builder, most.get()) + (unit - 1)) // unit * unit).minimum(n) - first_key

        item, top = function.task // cuts, function.task % cuts * share
        start = item_starts.entry(item, item * m) + top
        end = item_starts.entry(item + 1, (item + 1) * m).minimum(start + share)
        with function.loop(0, most_rows) as line:
            write(lines + line, line * weights.stride)
        # A sum that has underflowed to −0 may still be changed by the zeros left out. Then all is done again.
        attempts = Local(function, choose(start < end, function.index(1), function.index(0)).value)
        with function.loop(0, 2) as attempt, function.when(attempt < Index(function.builder, attempts.get())):
            first_key = first_keys.entry(item, function.index(0)) // unit * unit
            is_cut = function.builder.and_(key_ends.is_given, equal(attempt, 0))
            packed = key_count(first_key, start, end, is_cut)
            keys.seek(item, first_key, packed)
            values.seek(item, 0, width)
            key_panels, value_panels = keys.panels(0, k), values.panels(first_key, packed)
            with function.loop(start, end, most_rows) as row:
                rows = (end - row).minimum(most_rows)
                count = key_count(first_key, row, row + rows, is_cut)
                key_panels._replace(columns=count).product(queries.rows(row, rows, 0, k), scores)
                streams_at = streams.of_block(row, rows, first_key)
                row_code = RowCode(function, self.plan, count, row_scratch)
                with function.loop(0, rows, _ROWS_TOGETHER) as first:
                    together = [(first + later).minimum(rows - 1) for later in range(_ROWS_TOGETHER)]
                    row_code.run_together(
                        [
                            Row([scores.line(line), *streams_at(line), weights.line(line)], {})
                            for line in together
                        ]
                    )
                value_panels._replace(steps=count).product(Rows(weights.start, lines, rows), mixed)
                with (
                    function.when(first_key + count < n),
                    function.when(_holds_negative_zero(engine, mixed, rows, width)),
                ):
                    attempts.set(word(2))
                epilogue.finish(mixed, row, rows, 0, width)


class _Table:
    """Two arguments: whether a run gives it, and its address."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.is_given, self._entries = function.next_index() > 0, function.next_pointer(DType.I64)

    def entry(self, place: Index, otherwise: Index) -> Index:
        found = Local(self._function, otherwise.value)
        with self._function.when(self.is_given):
            found.set(read(self._entries + place).value)
        return Index(self._function.builder, found.get())


def _holds_negative_zero(engine: Engine, block: Block, rows: Index, columns: Index) -> Any:
    """As an LLVM i1. The lanes that fill a row up count too, which can only cost time."""
    function, emitter = engine.function, VectorEmitter(engine.function, engine.tile.lanes)
    least = Local(function, emitter.constant(0, DType.I32).value)
    with function.loop(0, rows) as line, function.loop(0, columns, emitter.lanes) as at:
        bits = emitter.load((block.start + line * block.stride + at).to(DType.I32))
        least.set(emitter.apply(Prim.MIN, Vector(least.get(), DType.I32), bits).value)
    negative_zero = emitter.constant(DType.I32.lowest, DType.I32)
    return emitter.any(emitter.apply(Prim.EQ, Vector(least.get(), DType.I32), negative_zero))
