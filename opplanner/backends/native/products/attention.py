"""Two products with row reductions between them, a few rows at a time, so that scores stay in cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from opplanner.backends.native.codegen.function import Function
from opplanner.backends.native.codegen.vector_loop import lanes_for
from opplanner.backends.native.launch import Launch, Machine, Work, divide_up
from opplanner.backends.native.loops.row_plan import RowPlan
from opplanner.backends.native.loops.rows import Row, RowCode
from opplanner.backends.native.products.blocks import evenly, wanted_tasks
from opplanner.backends.native.products.calls import write
from opplanner.backends.native.products.operands import (
    Arguments,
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
from opplanner.ir import DType
from opplanner.numerics.order import TILE
from opplanner.schedule.steps import FEW_ROWS, AttentionStep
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
        lines, row_code = engine.room(DType.I64), RowCode(function, self.plan, n, engine.room(DType.U8))
        streams, epilogue = Streams(engine, self.rows), EpilogueCode(engine, self.epilogue)

        item, top = function.task // cuts, function.task % cuts * share
        end = item * m + (top + share).minimum(m)
        keys.seek(item, 0, n)
        values.seek(item, 0, width)
        key_panels, value_panels = keys.panels(0, k), values.panels(0, n)
        with function.loop(0, most_rows) as line:
            write(lines + line, line * weights.stride)
        with function.loop(item * m + top, end, most_rows) as row:
            rows = (end - row).minimum(most_rows)
            key_panels.product(queries.rows(row, rows, 0, k), scores)
            streams_at = streams.of_block(row, rows, 0)
            with function.loop(0, rows, _ROWS_TOGETHER) as first:
                together = [(first + later).minimum(rows - 1) for later in range(_ROWS_TOGETHER)]
                row_code.run_together(
                    [Row([scores.line(line), *streams_at(line), weights.line(line)], {}) for line in together]
                )
            value_panels.product(Rows(weights.start, lines, rows), mixed)
            epilogue.finish(mixed, row, rows, 0, width)
