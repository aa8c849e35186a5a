"""A product of so few rows that packing would not pay. It reads the right operand where it lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from opplanner.backends.native.codegen.evaluation import Evaluation, effects_of
from opplanner.backends.native.codegen.function import Function, Index
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.packing import gathered, transposed
from opplanner.backends.native.products.tiles import LINE_BYTES, Product, Tile, multiply_add
from opplanner.ir import DType
from opplanner.schedule.instructions import Instruction

_DEPTH = 8  # steps between the load of a sum and its store
_STRIP = 16  # columns that are read side by side
_Tester = Callable[[VectorEmitter, list[Vector], Vector | None], list[Vector]]


@dataclass(frozen=True)
class MultiplyInPlace:
    """Takes a `Product` whose `depth` is the stride of the rows, or of the columns if transposed."""

    dtype: DType
    is_transposed: bool
    tests: tuple[Instruction, ...] = ()  # of each element of the right operand, which the first one loads

    def emit(self, function: Function) -> None:
        product = Product.taken_by(function, self.dtype)
        emitter = VectorEmitter(function, Tile.of(function.target, self.dtype).lanes)
        with (
            function.when(product.resume < 1),
            function.loop(0, product.rows) as row,
            function.loop(0, product.columns, emitter.lanes) as column,
        ):
            emitter.store(emitter.constant(0, self.dtype), product.sums + row * product.stride + column)
        (_along_columns if self.is_transposed else _along_rows)(emitter, product, self._tested)

    def _tested(self, emitter: VectorEmitter, vectors: list[Vector], mask: Vector | None) -> list[Vector]:
        for x in vectors:
            Evaluation(emitter, self.tests, (), mask=mask, known={0: x}).run(effects_of(self.tests))
        return vectors


def _along_rows(emitter: VectorEmitter, product: Product, tested: _Tester) -> None:
    function, whole = emitter.function, product.steps - product.steps % _DEPTH

    def advance(step: Index, count: int) -> None:
        starts = [product.right + (step + later) * product.depth for later in range(count)]

        def body(emitter: VectorEmitter, column: Index, mask: Vector | None) -> None:
            right = [emitter.load(start + column, mask) for start in starts]
            _add(emitter, product, step, column, tested(emitter, right, mask))

        vector_loop(function, product.columns, Widths(emitter.lanes, emitter.lanes), body)

    with function.loop(0, whole, _DEPTH) as step:
        advance(step, _DEPTH)
    with function.loop(whole, product.steps) as step:
        advance(step, 1)


def _along_columns(emitter: VectorEmitter, product: Product, tested: _Tester) -> None:
    function, lanes, line = emitter.function, emitter.lanes, LINE_BYTES * 8 // product.right.dtype.bits
    whole, last = product.steps - product.steps % line, product.columns - 1
    with function.loop(0, product.columns, _STRIP) as first:
        starts = [product.right + (first + column).minimum(last) * product.depth for column in range(_STRIP)]
        groups = {column: starts[column : column + lanes] for column in range(0, _STRIP, lanes)}
        upcoming = starts[0] + product.depth * _STRIP
        # Each line is used up at once, since those of a strip may all fall in one set of the cache.
        with function.loop(0, whole, line) as step:
            for column, group in groups.items():
                with function.when(first + column < product.columns):
                    for lane in range(column, column + lanes):
                        function.prefetch(upcoming + (step * _STRIP + lane * line))
                    for later in range(0, line, _DEPTH):
                        right = transposed(emitter, [start + step + later for start in group], _DEPTH)
                        _add(emitter, product, step + later, first + column, tested(emitter, right, None))
        with function.loop(whole, product.steps) as step:
            for column, group in groups.items():
                with function.when(first + column < product.columns):
                    right = [gathered(emitter, [start + step for start in group])]
                    _add(emitter, product, step, first + column, tested(emitter, right, None))


def _add(emitter: VectorEmitter, product: Product, step: Index, column: Index, right: list[Vector]) -> None:
    """Takes one vector of sums in every row through these consecutive steps."""
    single = VectorEmitter(emitter.function, 1)
    with emitter.function.loop(0, product.rows) as row:
        left = product.left + read(product.offsets + row) + step
        home = product.sums + row * product.stride + column
        total = emitter.load(home)
        for later, b in enumerate(right):
            total = multiply_add(emitter, emitter.splat(single.load(left + later)), b, total)
        emitter.store(total, home)
