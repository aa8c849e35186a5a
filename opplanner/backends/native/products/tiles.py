"""The register tiles of a matrix product, and the loop that covers a block with them.

The right operand comes in panels of `Tile.width` columns, each `depth` rows long. The last panel is only as
wide as its columns, rounded up to whole vectors. The left operand is read where it lies, a row at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer, choose, equal, word
from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.codegen.vector_loop import Widths, vector_loop
from opplanner.backends.native.codegen.vectors import SIGNED, Vector, VectorEmitter
from opplanner.backends.native.products.calls import read
from opplanner.ir import DType, Prim

LINE_BYTES = 64
_BAND = 96  # rows: they stay in the second-level cache while the panels go by
_PAIR_PRODUCTS = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
Count = TypeVar("Count", int, Index)


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    unroll: int

    @classmethod
    def of(cls, target: Target, dtype: DType, in_pairs: bool = False) -> Tile:
        """As many sums as the registers hold beside one row of the panel and one element of the left."""
        lanes, vectors = target.vector_bits // dtype.bits, target.registers // 8
        if in_pairs:  # unrolled, LLVM regroups the sums and spills them
            return cls(6, vectors, lanes, 1)
        if dtype.is_float and target.has_fma:
            # Unrolled further for AArch64, LLVM hoists loads until the sums spill.
            return cls(6, vectors, lanes, 4 if target.is_x86 else 2)
        return cls(4, 2, lanes, 1)  # a step takes several instructions, which need registers too

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def padded(self, columns: Count) -> Count:
        return (columns + (self.lanes - 1)) // self.lanes * self.lanes


class Product(NamedTuple):
    """The arguments of a kernel that computes sums (+)= left · right."""

    left: Pointer
    offsets: Pointer  # of its rows
    rows: Index
    right: Pointer
    columns: Index
    depth: Index  # of a panel
    first_step: Index  # in a panel
    steps: Index
    upcoming: Pointer  # the panel that the next call will start with
    sums: Pointer
    stride: Index  # between their rows
    resume: Index  # if positive, go on from the sums that are there

    @classmethod
    def taken_by(cls, function: Function, dtype: DType) -> Product:
        pointers = {"left": dtype, "offsets": DType.I64, "right": dtype, "upcoming": dtype, "sums": dtype}
        arguments: list[Any] = [
            function.next_pointer(pointers[name]) if name in pointers else function.next_index()
            for name in cls._fields
        ]
        return cls(*arguments)


def multiply_add(emitter: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    if total.dtype.is_float:
        return emitter.fma(a, b, total)
    return emitter.apply(Prim.ADD, total, emitter.apply(Prim.MUL, a, b))


def multiply_add_pairs(emitter: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    halves = VectorEmitter(emitter.function, 2 * emitter.lanes)
    name = f"llvm.x86.{_PAIR_PRODUCTS[emitter.lanes * 32]}"
    operands = (halves.cast(halves.bitcast(x, SIGNED[x.dtype.bits // 2]), DType.I16).value for x in (a, b))
    sums = emitter.function.call(name, total.value.type, *operands)
    return emitter.apply(Prim.ADD, total, Vector(sums, DType.I32))


def _multiply_add_low_halves(emitter: VectorEmitter, a: Vector, b: Vector, total: Vector) -> Vector:
    """x86 has one quick instruction for this product, and none for that of whole i64."""
    a, b = (emitter.cast(emitter.cast(x, DType.I32), DType.I64) for x in (a, b))
    return multiply_add(emitter, a, b, total)


def _fits_32_bits(function: Function, tile: Tile, product: Product) -> Any:
    """Whether all of both i64 operands does, as an LLVM i1. Looking costs little beside multiplying."""
    emitter = VectorEmitter(function, tile.lanes)
    seen = Local(function, emitter.constant(0, DType.I64).value)

    def look(start: Pointer, count: Index) -> None:
        def body(e: VectorEmitter, at: Index, mask: Vector | None) -> None:
            raised = e.apply(Prim.ADD, e.load(start + at, mask), e.constant(2**31, DType.I64))
            seen.set(e.apply(Prim.OR, Vector(seen.get(), DType.I64), raised).value)

        vector_loop(function, count, Widths(tile.lanes, tile.lanes), body)

    look(product.right, product.depth * tile.padded(product.columns))
    with function.loop(0, product.rows) as row:
        look(product.left + read(product.offsets + row), product.steps)
    beyond = emitter.apply(Prim.LE, emitter.constant(2**32, DType.U64), Vector(seen.get(), DType.U64))
    return function.builder.not_(emitter.any(beyond))


MultiplyAdd = Callable[[VectorEmitter, Vector, Vector, Vector], Vector]


@dataclass(frozen=True)
class Multiply:
    """Takes a `Product` whose right operand is in panels."""

    dtype: DType
    # With it, a step is two of k: a left element holds two i16, and a right one, of this dtype, two halves.
    pairs: DType | None = None

    def emit(self, function: Function) -> None:
        product, tile = (
            Product.taken_by(function, self.dtype),
            Tile.of(function.target, self.dtype, bool(self.pairs)),
        )
        if self.pairs:
            product = product._replace(right=product.right.to(self.pairs))
        if self.dtype is DType.I64 and function.target.vector_bits > 128:
            fits = _fits_32_bits(function, tile, product)
            with function.when(fits):
                self._emit_bands(function, tile, product, _multiply_add_low_halves)
            with function.when(function.builder.not_(fits)):
                self._emit_bands(function, tile, product, multiply_add)
        else:
            self._emit_bands(function, tile, product, multiply_add_pairs if self.pairs else multiply_add)

    def _emit_bands(self, function: Function, tile: Tile, product: Product, add: MultiplyAdd) -> None:
        first_panel = product.right + product.first_step * tile.width
        with function.loop(0, product.rows, _BAND) as row:
            rest = product.rows - row
            band = product._replace(
                offsets=product.offsets + row,
                rows=rest.minimum(_BAND),
                upcoming=choose(rest > _BAND, first_panel, product.upcoming),
                sums=product.sums + row * product.stride,
            )
            _emit_band(function, tile, band, add)


def _emit_band(function: Function, tile: Tile, band: Product, add: MultiplyAdd) -> None:
    rows, columns, dtype = band.rows, band.columns, band.right.dtype
    # The tiles of one panel share the work of fetching the next, so that memory is never waited for.
    tiles = (rows + (tile.rows - 1)) // tile.rows
    turn_bytes = tile.unroll * tile.width * dtype.bits // 8
    pace = ((tiles + (turn_bytes - 1)) // tiles).minimum(_lines_ahead(tile, dtype) * LINE_BYTES)
    with function.loop(0, columns, tile.width) as column:
        width = tile.padded(columns - column).minimum(tile.width)
        panel = band.right + column * band.depth + band.first_step * width
        following = band.right + (column + tile.width) * band.depth + band.first_step * tile.width
        ahead = Local(function, choose(columns - column > tile.width, following, band.upcoming).value)
        position = Local(function, word(0))
        with function.repeat() as go_on_if:
            row = Index(function.builder, position.get())
            go_on_if(row < rows)
            # Two halves are quicker than a whole tile and a sliver, whose few sums wait for each other.
            rest = rows - row
            height = choose(rest > tile.rows, ((rest + 1) // 2).minimum(tile.rows), rest)
            sums = band.sums + row * band.stride + column
            place = band._replace(offsets=band.offsets + row, right=panel, sums=sums)
            for vectors, count in itertools.product(range(tile.vectors), range(tile.rows)):
                shape = tile._replace(rows=count + 1, vectors=vectors + 1)
                with function.when(
                    function.builder.and_(equal(height, shape.rows), equal(width, shape.width))
                ):
                    _emit_tile(function, shape, place, ahead, pace, add)
            position.set((row + height).value)


def _lines_ahead(tile: Tile, dtype: DType) -> int:
    """How many lines of the next panel a turn of the loop asks for: about half of those that it reads."""
    return min(max(tile.unroll * tile.width * dtype.bits // (16 * LINE_BYTES), 1), 4)


def _emit_tile(
    function: Function, tile: Tile, place: Product, ahead: Local, pace: Index, add: MultiplyAdd
) -> None:
    dtype, wide = place.sums.dtype, VectorEmitter(function, tile.lanes)
    rows = [place.left + read(place.offsets + row) for row in range(tile.rows)]
    sums = [[Local(function, wide.constant(0, dtype).value) for _ in range(tile.vectors)] for _ in rows]
    homes = [
        (total, place.sums + place.stride * row + vector * tile.lanes)
        for row, totals in enumerate(sums)
        for vector, total in enumerate(totals)
    ]
    with function.when(place.resume > 0):
        for total, home in homes:
            total.set(wide.load(home).value)
    unrolled = place.steps // tile.unroll * tile.unroll
    with function.loop(0, unrolled, tile.unroll) as k:
        for later in range(tile.unroll):
            emit_step(wide, tile, rows, place.right, k, later, sums, add)
        wanted = Pointer(function.builder, ahead.get(), DType.U8)
        for line in range(_lines_ahead(tile, place.right.dtype)):
            function.prefetch(wanted + line * LINE_BYTES, level=2)
        ahead.set((wanted + pace).value)
    if tile.unroll > 1:
        with function.loop(unrolled, place.steps) as k:
            emit_step(wide, tile, rows, place.right, k, 0, sums, add)
    for total, home in homes:
        wide.store(Vector(total.get(), dtype), home)


def emit_step(
    wide: VectorEmitter,
    tile: Tile,
    rows: Sequence[Pointer],
    panel: Pointer,
    k: Index,
    later: int,
    sums: Sequence[Sequence[Local]],
    add: MultiplyAdd,
) -> None:
    """Takes a tile's sums through step `k + later`. The two parts keep a constant in each address."""
    function, at = wide.function, panel + k * tile.width + later * tile.width
    right = [wide.load(at + vector * tile.lanes) for vector in range(tile.vectors)]
    row_bytes = tile.width * panel.dtype.bits // 8
    if row_bytes > LINE_BYTES:  # such a panel outgrows the first-level cache
        for line in range(0, row_bytes, LINE_BYTES):
            function.prefetch(at.to(DType.U8) + (8 * row_bytes + line))
    for start, totals in zip(rows, sums, strict=True):
        a = wide.splat(VectorEmitter(function, 1).load(start + k + later))
        for b, total in zip(right, totals, strict=True):
            total.set(add(wide, a, b, Vector(total.get(), start.dtype)).value)
