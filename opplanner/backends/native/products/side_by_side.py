"""A product of up to three rows by packed weights, which takes as long as reading them does.

One core reads memory a third faster in several streams than in one, so several panels go side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, equal, word
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.calls import read
from opplanner.backends.native.products.tiles import LINE_BYTES, Product, Tile, multiply_add
from opplanner.ir import DType

_MOST_PANELS = 4
_PREFETCH_BYTES = 1024


def suits_side_by_side(rows: int, tile: Tile) -> bool:
    """Whether the registers hold the sums of two panels."""
    return 2 * rows <= tile.rows


@dataclass(frozen=True)
class MultiplySideBySide:
    """Takes a `Product` as `Multiply` does."""

    dtype: DType

    def emit(self, function: Function) -> None:
        product, tile = Product.taken_by(function, self.dtype), Tile.of(function.target, self.dtype)
        for rows in range(1, tile.rows // 2 + 1):
            with function.when(equal(product.rows, rows)):
                _emit_rows(function, tile._replace(rows=rows), product, min(tile.rows // rows, _MOST_PANELS))


def _emit_rows(function: Function, tile: Tile, product: Product, most: int) -> None:
    whole, done = tile.padded(product.columns) // tile.width, Local(function, word(0))
    with function.repeat() as go_on_if:
        first = Index(function.builder, done.get())
        go_on_if(first < whole)
        rest = whole - first
        count = choose(rest > most, ((rest + 1) // 2).minimum(most), rest)
        column = first * tile.width
        start = product.right + column * product.depth + product.first_step * tile.width
        for panels in range(1, most + 1):
            with function.when(equal(count, panels)):
                starts = [start + product.depth * (panel * tile.width) for panel in range(panels)]
                _emit_panels(function, tile, product, starts, tile.width, column)
        done.set((first + count).value)
    last = whole * tile.width
    width = tile.padded(product.columns) - last
    with function.loop(0, width, tile.lanes) as within:
        start = product.right + last * product.depth + product.first_step * width + within
        _emit_panels(function, tile._replace(vectors=1), product, [start], width, last + within)


def _emit_panels(
    function: Function,
    tile: Tile,
    product: Product,
    starts: Sequence[Pointer],
    pitch: Index | int,
    column: Index,
) -> None:
    dtype, wide, single = product.sums.dtype, VectorEmitter(function, tile.lanes), VectorEmitter(function, 1)
    rows = [product.left + read(product.offsets + row) for row in range(tile.rows)]
    vectors = [start + within for start in starts for within in range(0, tile.width, tile.lanes)]
    homes = {
        (row, vector): product.sums + product.stride * row + column + vector * tile.lanes
        for row, vector in itertools.product(range(len(rows)), range(len(vectors)))
    }
    sums = {key: Local(function, wide.constant(0, dtype).value) for key in homes}
    with function.when(product.resume > 0):
        for key, home in homes.items():
            sums[key].set(wide.load(home).value)
    with function.loop(0, product.steps) as step:
        left = [wide.splat(single.load(start + step)) for start in rows]
        for vector, start in enumerate(vectors):
            at = start + step * pitch
            if not function.target.reads_ahead and vector * tile.lanes * dtype.bits % (8 * LINE_BYTES) == 0:
                function.prefetch(at.to(DType.U8) + _PREFETCH_BYTES)
            b = wide.load(at)
            for row, a in enumerate(left):
                total = sums[row, vector]
                total.set(multiply_add(wide, a, b, Vector(total.get(), dtype)).value)
    for key, home in homes.items():
        wide.store(Vector(sums[key].get(), dtype), home)
