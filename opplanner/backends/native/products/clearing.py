"""Writes zeros to the rows of a product's result that it leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opplanner.backends.native.codegen.function import Function, Index, equal
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import UNSIGNED, Vector, VectorEmitter
from opplanner.backends.native.launch import Launch, Work, task_count
from opplanner.backends.native.products.calls import read
from opplanner.ir import DType
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.views import View
from opplanner.shapes import Size, evaluate


@dataclass(frozen=True, eq=False)
class ClearLaunch(Launch):
    result: Matrices
    rows: View  # a table: how many there are, and where each starts
    most_rows: Size
    columns: Size

    def work(self, sizes: Mapping[str, int], threads: int) -> Work:
        result, cost = self.result, evaluate(self.most_rows * self.columns, sizes) // 8
        tasks = task_count(cost, threads)
        return Work([result.view, self.rows, self.columns, result.column_stride or 0, tasks], tasks, 0, cost)


@dataclass(frozen=True)
class Clear:
    bits: int  # of an element

    def emit(self, function: Function) -> None:
        dtype, lanes = UNSIGNED[self.bits], function.target.vector_bits // self.bits
        result, table = function.next_pointer(dtype), function.next_pointer(DType.I64)
        columns, stride, tasks = (function.next_index() for _ in range(3))
        count, single = read(table), VectorEmitter(function, 1)
        with function.loop(count * function.task // tasks, count * (function.task + 1) // tasks) as row:
            start, is_dense = result + read(table + 1 + row), equal(stride, 1)

            def body(emitter: VectorEmitter, at: Index, mask: Vector | None) -> None:
                emitter.store(emitter.constant(0, dtype), start + at, mask)

            with function.when(is_dense):
                vector_loop(function, columns, Widths(lanes, lanes), body)
            with function.when(function.builder.not_(is_dense)), function.loop(0, columns) as column:
                single.store(single.constant(0, dtype), start + column * stride)
