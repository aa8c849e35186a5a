"""A product of so few rows that packing would not pay. It reads the right operand where it lies."""

from __future__ import annotations

from dataclasses import dataclass

from opplanner.backends.native.codegen.function import Function, Index
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.packing import gathered, transposed
from opplanner.backends.native.products.tiles import LINE_BYTES, Product, Tile, multiply_add
from opplanner.ir import DType

_DEPTH = 8  # steps between the load of a sum and its store
_STRIP = 16  # columns that are read side by side


@dataclass(frozen=True)
class MultiplyInPlace:
    """Takes a `Product` whose `depth` is the stride of the rows, or of the columns if transposed."""

    dtype: DType
    is_transposed: bool

    def emit(self, function: Function) -> None:
        product = Product.taken_by(function, self.dtype)
        emitter = VectorEmitter(function, Tile.of(function.target, self.dtype).lanes)
        with (
            function.when(product.resume < 1),
            function.loop(0, product.rows) as row,
            function.loop(0, product.columns, emitter.lanes) as column,
        ):
            emitter.store(emitter.constant(0, self.dtype), product.sums + row * product.stride + column)
        (_along_columns if self.is_transposed else _along_rows)(emitter, product)


def _along_rows(emitter: VectorEmitter, product: Product) -> None:
    function, whole = emitter.function, product.steps - product.steps % _DEPTH

    def advance(step: Index, count: int) -> None:
        starts = [product.right + (step + later) * product.depth for later in range(count)]

        def body(emitter: VectorEmitter, column: Index, mask: Vector | None) -> None:
            _add(emitter, product, step, column, [emitter.load(start + column, mask) for start in starts])

        vector_loop(function, product.columns, Widths(emitter.lanes, emitter.lanes), body)

    with function.loop(0, whole, _DEPTH) as step:
        advance(step, _DEPTH)
    with function.loop(whole, product.steps) as step:
        advance(step, 1)


def _along_columns(emitter: VectorEmitter, product: Product) -> None:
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
                        _add(emitter, product, step + later, first + column, right)
        with function.loop(whole, product.steps) as step:
            for column, group in groups.items():
                with function.when(first + column < product.columns):
                    right = [gathered(emitter, [start + step for start in group])]
                    _add(emitter, product, step, first + column, right)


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
