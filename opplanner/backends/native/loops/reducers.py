"""Reductions in the order of `numerics.order`: lanes, their fold, and the tree between tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from opplanner.backends.native.codegen import guards
from opplanner.backends.native.codegen.function import Function, Index, Local, Pointer
from opplanner.backends.native.codegen.vectors import SIGNED, UNSIGNED, Vector, VectorEmitter
from opplanner.ir import DType, Prim
from opplanner.numerics.order import LANES
from opplanner.schedule.dataflow import identity_of
from opplanner.schedule.instructions import Instruction, Op
from opplanner.schedule.steps import fields_of, tile_of

COMBINERS = {
    **dict.fromkeys([Prim.REDUCE_SUM, Prim.REDUCE_M2, Prim.CUMSUM], Prim.ADD),
    Prim.REDUCE_PROD: Prim.MUL,
    Prim.REDUCE_MAX: Prim.MAX,
    Prim.REDUCE_MIN: Prim.MIN,
}


@dataclass(frozen=True)
class Reducer:
    prim: Prim
    dtype: DType
    is_guarded: bool  # against integer overflow, of which it flags every partial one

    @classmethod
    def of(cls, instrs: Sequence[Instruction], place: int) -> Reducer:
        instr = instrs[place]
        assert isinstance(instr.op, Prim)
        is_guarded = any(test.op is Op.TEST_HAZARD and test.operands[0] == place for test in instrs)
        return cls(instr.op, instr.dtype, is_guarded)

    @property
    def is_ordered(self) -> bool:
        """Whether lanes and tiles decide its bits."""
        return self.dtype.is_float and self.prim in (Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_M2)

    @property
    def tile(self) -> int:
        return tile_of(self.prim)

    @property
    def fields(self) -> int:
        return fields_of(self.prim)

    def identity(self, e: VectorEmitter) -> Vector:
        return e.constant(identity_of(self.prim, self.dtype), self.dtype)

    def masked(self, e: VectorEmitter, x: Vector, mask: Vector | None) -> Vector:
        return e.apply(Prim.SELECT, mask, x, self.identity(e)) if mask else x

    def combine(self, e: VectorEmitter, a: Vector, b: Vector) -> Vector:
        e, step = VectorEmitter(e.function, a.lanes), COMBINERS[self.prim]
        result = e.apply(step, a, b)
        if self.is_guarded:
            guards.flag(e, guards.hazard_lanes(e, step, result, [a, b]), bits=self.dtype.bits)
        return result

    def add_by_fma(self, e: VectorEmitter, total: Vector, x: Vector) -> Vector:
        """`combine`, with a float sum as x·1 + total, for where the adders are busy widening loads."""
        target = e.function.target
        if not (self.is_ordered and self.prim is not Prim.REDUCE_PROD and target.has_fma and target.is_x86):
            return self.combine(e, total, x)
        e = VectorEmitter(e.function, x.lanes)
        return e.fma(x, e.hidden(1, x.dtype), total)

    def fold(self, e: VectorEmitter, x: Vector) -> Vector:
        while x.lanes > 1:
            x = self.combine(e, *e.pieces(x, x.lanes // 2))
        return x

    def merge_tiles(
        self, e: VectorEmitter, states: Pointer, pitch: Index | int, tiles: Index, mask: Vector | None = None
    ) -> Vector:
        """Fold [tiles, fields] vectors, `pitch` apart, into the first, and give its result."""
        function = e.function

        def load(tile: Index | int) -> list[Vector]:
            return [
                e.load(states + (tile * self.fields + field) * pitch, mask) for field in range(self.fields)
            ]

        distance = Local(function, function.index(1).value)
        with function.repeat() as go_on_if:
            apart = Index(function.builder, distance.get())
            go_on_if(apart < tiles)
            with function.loop(0, tiles - apart, apart * 2) as left:
                for field, x in enumerate(self._merge(e, load(left), load(left + apart))):
                    e.store(x, states + (left * self.fields + field) * pitch, mask)
            distance.set((apart * 2).value)
        return e.load(states, mask)

    def _merge(self, e: VectorEmitter, left: list[Vector], right: list[Vector]) -> list[Vector]:
        if self.prim is not Prim.REDUCE_M2:
            return [self.combine(e, *left, *right)]
        add, mul = partial(e.apply, Prim.ADD), partial(e.apply, Prim.MUL)
        (left_m2, left_mean, left_count), (right_m2, right_mean, right_count) = left, right
        count = add(left_count, right_count)
        share, delta = e.apply(Prim.DIV, right_count, count), e.apply(Prim.SUB, right_mean, left_mean)
        m2 = add(add(left_m2, right_m2), mul(mul(delta, delta), mul(left_count, share)))
        return [m2, add(left_mean, mul(delta, share)), count]


def squared_distance(e: VectorEmitter, x: Vector, mean: Vector) -> Vector:
    distance = e.apply(Prim.SUB, x, e.splat(mean))
    return e.apply(Prim.MUL, distance, distance)


class Accumulator:
    """The lanes of one reduction along a row. It takes vectors of its own width, or a multiple of it."""

    def __init__(self, e: VectorEmitter, reducer: Reducer, by_fma: bool = False) -> None:
        e = VectorEmitter(e.function, min(e.lanes, LANES)) if reducer.is_ordered else e
        self._emitter, self._reducer, self._by_fma = e, reducer, by_fma
        self._lanes = Local(e.function, reducer.identity(e).value)

    def add(self, e: VectorEmitter, x: Vector, mask: Vector | None) -> None:
        reducer, lanes = self._reducer, Vector(self._lanes.get(), x.dtype)
        pieces = e.pieces(reducer.masked(e, x, mask), lanes.lanes)
        chain = [lanes, *pieces] if reducer.is_ordered else [*pieces, lanes]
        self._lanes.set(
            reduce(partial(reducer.add_by_fma if self._by_fma else reducer.combine, e), chain).value
        )

    def result(self) -> Vector:
        return self._reducer.fold(self._emitter, Vector(self._lanes.get(), self._reducer.dtype))


class Scanner:
    """The running sum along a row."""

    def __init__(self, function: Function, reducer: Reducer) -> None:
        self._reducer = reducer
        self._carry = Local(function, reducer.identity(VectorEmitter(function, 1)).value)

    def advance(self, e: VectorEmitter, x: Vector, mask: Vector | None) -> Vector:
        reducer, carry = self._reducer, Vector(self._carry.get(), x.dtype)
        x, totals = reducer.masked(e, x, mask), []
        # Floats are added strictly in order. Integers are summed within a register by doubling.
        lanes = 1 if x.dtype.is_float else e.function.target.vector_bits // x.dtype.bits
        for piece in e.pieces(x, lanes):
            e = VectorEmitter(e.function, piece.lanes)
            for level in range(e.lanes.bit_length() - 1):
                start = e.lanes - (1 << level)
                moved = e.shuffle(reducer.identity(e), piece, range(start, start + e.lanes))
                piece = reducer.combine(e, piece, moved)
            totals.append(reducer.combine(e, e.splat(carry), piece))
            carry = e.shuffle(totals[-1], totals[-1], [e.lanes - 1])
        self._carry.set(carry.value)
        return e.joined(totals)


class Extreme:
    """The maximum or minimum of floats, from three integer extremes of their bits.

    That takes fewer and quicker steps than a float maximum that minds NaN and the signs of zeros, and it
    shows whether any element was not finite.
    """

    def __init__(self, e: VectorEmitter, reducer: Reducer, must_be_finite: bool) -> None:
        self._emitter, self._dtype, self._must_be_finite = e, reducer.dtype, must_be_finite
        self._is_maximum = reducer.prim is Prim.REDUCE_MAX
        signed, unsigned = SIGNED[reducer.dtype.bits], UNSIGNED[reducer.dtype.bits]
        self._dtypes = signed, unsigned, unsigned
        parts = zip((Prim.REDUCE_MAX, Prim.REDUCE_MAX, Prim.REDUCE_MIN), self._dtypes, strict=True)
        self._parts = [Accumulator(e, Reducer(prim, dtype, False)) for prim, dtype in parts]

    def add(self, e: VectorEmitter, x: Vector, mask: Vector | None) -> None:
        for part, dtype in zip(self._parts, self._dtypes, strict=True):
            part.add(e, e.bitcast(x, dtype), mask)

    def result(self) -> Vector:
        e, dtype = VectorEmitter(self._emitter.function, 1), self._dtype
        apply, signed = e.apply, self._dtypes[0]
        # The largest with its sign clear and with it set, if there are such, and the least bits of all.
        positive, negative, least = (e.bitcast(part.result(), dtype) for part in self._parts)
        if self._must_be_finite:
            guards.flag_unless_finite(e, positive)
            guards.flag_unless_finite(e, negative)
        has_sign = [apply(Prim.LT, e.bitcast(x, signed), e.constant(0, signed)) for x in (positive, negative)]
        if self._is_maximum:
            result = apply(Prim.SELECT, has_sign[0], least, positive)
        else:
            result = apply(Prim.SELECT, has_sign[1], negative, least)
        for x in (positive, negative):
            result = apply(Prim.SELECT, apply(Prim.IS_NAN, x), x, result)
        is_empty = apply(Prim.LT, *(e.bitcast(x, self._dtypes[1]) for x in (negative, least)))
        return apply(
            Prim.SELECT, is_empty, e.constant(float("-inf" if self._is_maximum else "inf"), dtype), result
        )
