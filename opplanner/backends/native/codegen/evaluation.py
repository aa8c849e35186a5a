"""Writes the code of instructions for one vector of elements."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

from opplanner.backends.native.codegen import guards
from opplanner.backends.native.codegen.function import Index, Pointer, word
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import POINTWISE
from opplanner.numerics.elementary.definitions import exp_of_nonpositive
from opplanner.schedule.instructions import ACCESSES, EFFECTS, Instruction, Op

NEAR_STEPS = (-1, 0, 1, 2, 4)
"""The strides along a vector that need no gather."""

_TESTS = EFFECTS - {Op.STORE}


def needed_instrs(instrs: Sequence[Instruction], roots: Iterable[int], known: Container[int]) -> list[int]:
    """`roots` and what they are computed from, in order, short of what is `known`."""
    stack = [root for root in roots if root not in known]
    seen = set(stack)
    while stack:
        for operand in inputs_of(instrs, stack.pop()):
            if operand not in seen and operand not in known:
                seen.add(operand)
                stack.append(operand)
    # A test follows its operands at once, so that they need not stay in registers.
    return sorted(
        seen, key=lambda place: (max(instrs[place].operands) if instrs[place].op in _TESTS else place, place)
    )


def inputs_of(instrs: Sequence[Instruction], place: int) -> tuple[int, ...]:
    """A hazard's test looks at the operands of what it tests too."""
    instr = instrs[place]
    if instr.op is Op.TEST_HAZARD and (tested := instrs[instr.operands[0]]).op in POINTWISE:
        return instr.operands + tested.operands
    return instr.operands


def effects_of(instrs: Sequence[Instruction]) -> list[int]:
    """Stores and tests, but for the tests of reductions that a merge finishes."""
    merged = {place for place, instr in enumerate(instrs) if instr.leaves_states}
    return [
        place
        for place, instr in enumerate(instrs)
        if instr.op is Op.POSITION or (instr.op in EFFECTS and instr.operands[0] not in merged)
    ]


def _canonical(e: VectorEmitter, x: Vector) -> Vector:
    """LLVM takes one NaN for as good as another and would drop the choice, so the constant is hidden."""
    is_nan = e.apply(Prim.IS_NAN, e.cast(x, DType.F32) if x.dtype.is_half else x)
    return e.apply(Prim.SELECT, is_nan, e.hidden(float("nan"), x.dtype), x)


def _positive_part(e: VectorEmitter, x: Vector) -> Vector:
    """max(x, +0) in two quick instructions. LLVM's own takes three, to keep NaN and the sign of zero."""
    zero = e.constant(0, x.dtype)
    return e.apply(Prim.SELECT, e.apply(Prim.LE, x, zero), zero, x)


@dataclass(frozen=True)
class Cursor:
    """Where a view is, as an address or an offset, and how far apart the lanes of a vector lie in it."""

    start: Pointer | Index
    step: Index | int

    def __add__(self, elements: Index | int) -> Cursor:
        return Cursor(self.start + elements, self.step)

    def ahead(self, lanes: Index | int) -> Cursor:
        return self if self.step == 0 else self + lanes * self.step

    @property
    def pointer(self) -> Pointer:
        assert isinstance(self.start, Pointer)
        return self.start

    def load(self, e: VectorEmitter, mask: Vector | None) -> Vector:
        if self.step == 0 or e.lanes == 1:
            single = e.lanes == 1
            return e.splat(VectorEmitter(e.function, 1).load(self.pointer, mask if single else None))
        if self.step == 1:
            return e.load(self.pointer, mask)
        if isinstance(self.step, int) and self.step in NEAR_STEPS:
            return e.load_spaced(self.pointer, self.step, mask)
        return e.load_apart(self.pointer, self.step, mask)

    def store(self, e: VectorEmitter, x: Vector, mask: Vector | None) -> None:
        if self.step == 1 or e.lanes == 1:
            e.store(x, self.pointer, mask)
        else:
            e.scatter(x, self.pointer, e.lane_offsets(self.step), mask)


class Evaluation:
    """The vector `at` lanes after each cursor. `known` values may have one lane; masked lanes do nothing."""

    def __init__(
        self,
        emitter: VectorEmitter,
        instrs: Sequence[Instruction],
        cursors: Sequence[Cursor],
        at: Index | int = 0,
        mask: Vector | None = None,
        known: Mapping[int, Vector] | None = None,
    ) -> None:
        self.emitter, self.instrs, self.mask = emitter, instrs, mask
        self.values = dict(known or {})
        self._cursors, self._at = cursors, at
        self._done = set(self.values)

    def run(self, roots: Iterable[int]) -> None:
        for place in needed_instrs(self.instrs, roots, self._done):
            self._done.add(place)
            if (instr := self.instrs[place]).op in EFFECTS:
                self._act(instr)
            else:
                self.values[place] = self._compute(instr)

    def value(self, place: int) -> Vector:
        if place not in self._done:
            self.run([place])
        return self.emitter.splat(self.values[place])

    def set(self, place: int, value: Vector) -> None:
        self.values[place] = value
        self._done.add(place)

    def branch(self) -> Self:
        """A copy for code that may not run, whose values must not be used after it."""
        other = copy(self)
        other.values, other._done = dict(self.values), set(self._done)
        return other

    def skip(self, places: Iterable[int]) -> None:
        """Another evaluation has run these."""
        self._done.update(places)

    def _compute(self, instr: Instruction) -> Vector:
        e, source = self.emitter, self.instrs[instr.operands[0]] if instr.operands else instr
        if (instr.op, instr.dtype, source.op) == (Prim.CAST, DType.F64, Op.LOAD):
            return e.cast(self.load_again(instr.operands[0]), instr.dtype)
        if instr.op in ACCESSES:
            return self._read(instr, self._cursors[instr.slot].ahead(self._at))
        operands = [self.value(place) for place in instr.operands]
        match instr.op:
            case Op.POSITION:
                return self._position(*operands)
            case Op.NUMBER:
                return e.from_bits(instr.bits, instr.dtype)
            case Op.EXP_NONPOSITIVE:
                return exp_of_nonpositive(e, *operands)
            case Op.CANONICAL:
                return _canonical(e, *operands)
            case Prim.CAST:
                return e.cast(operands[0], instr.dtype)
            case Prim.MAX if instr.dtype.is_float and e.function.target.is_x86:
                for place, x in zip(instr.operands, reversed(operands), strict=True):
                    if self.instrs[place].op is Op.NUMBER and self.instrs[place].bits == 0:
                        return _positive_part(e, x)
        assert isinstance(instr.op, Prim)
        return e.apply(instr.op, *operands)

    def _read(self, instr: Instruction, cursor: Cursor) -> Vector:
        e = self.emitter
        if instr.op is Op.LOAD:
            return cursor.load(e, self.mask)
        if isinstance(cursor.start, Index):
            return e.apply(Prim.ADD, e.splat(cursor.start), e.lane_offsets(cursor.step))
        offset = self.values[instr.operands[0]]
        if offset.lanes > 1:
            return e.gather(cursor.pointer, e.apply(Prim.ADD, offset, e.lane_offsets(cursor.step)), self.mask)
        moved = cursor + Index(e.builder, e.builder.extract_element(offset.value, word(0)))
        return moved.load(e, self.mask)

    def load_again(self, place: int) -> Vector:
        """A load that LLVM cannot share: x86 widens from memory twice as fast as from a register."""
        cursor = self._cursors[self.instrs[place].slot]
        if cursor.step != 1:
            return self.value(place)
        return (cursor + self.emitter.function.opaque_zero()).ahead(self._at).load(self.emitter, self.mask)

    def _position(self, index: Vector, size: Vector) -> Vector:
        e = self.emitter
        from_end = e.apply(Prim.LT, index, e.constant(0, DType.I64))
        position = e.apply(Prim.SELECT, from_end, e.apply(Prim.ADD, index, size), index)
        outside = e.apply(Prim.LE, e.bitcast(size, DType.U64), e.bitcast(position, DType.U64))
        e.function.fault_if(e.any(e.apply(Prim.AND, outside, self.mask) if self.mask else outside))
        return position

    def _act(self, instr: Instruction) -> None:
        e, mask = self.emitter, self.mask
        if instr.op is Op.STORE:
            self._cursors[instr.slot].ahead(self._at).store(e, self.value(*instr.operands), mask)
            return
        x, *conditions = (self.value(place) for place in instr.operands)
        tested = self.instrs[instr.operands[0]]
        for condition in conditions:
            mask = e.apply(Prim.AND, mask, condition) if mask else condition
        bits = self.instrs[tested.operands[0]].dtype.bits if tested.operands else x.dtype.bits
        match instr.op:
            case Op.TEST_FINITE:
                guards.flag_unless_finite(e, x, mask)
            case Op.TEST_TRUE:
                guards.flag(e, e.apply(Prim.NOT, x), mask, bits)
            case Op.TEST_RANGE if instr.range:
                guards.flag(e, guards.is_outside(e, x, instr.range), mask, x.dtype.bits)
            case Op.TEST_DIVISOR:
                guards.flag(e, e.apply(Prim.EQ, x, e.constant(0, x.dtype)), mask, x.dtype.bits)
            case Op.TEST_HAZARD if isinstance(tested.op, Prim) and tested.op in POINTWISE:
                # A reduction tests its own partial results.
                operands = [self.value(place) for place in tested.operands]
                guards.flag(e, guards.hazard_lanes(e, tested.op, x, operands), mask, bits)
