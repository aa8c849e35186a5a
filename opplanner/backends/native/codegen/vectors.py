"""The pointwise primitives, loads and stores as LLVM vector code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from opplanner.backends.native.codegen.function import (
    I1,
    I32,
    I64,
    POINTER,
    Function,
    Index,
    Pointer,
    element_type,
    word,
)
from opplanner.ir import DType, Prim
from opplanner.numerics.elementary import definitions

_ARITHMETIC = {Prim.ADD: "add", Prim.SUB: "sub", Prim.MUL: "mul", Prim.NEG: "neg"}
_INTEGER_INSTRUCTIONS = _ARITHMETIC | {Prim.AND: "and_", Prim.OR: "or_", Prim.XOR: "xor", Prim.NOT: "not_"}
_FLOAT_INSTRUCTIONS = {prim: f"f{name}" for prim, name in _ARITHMETIC.items()} | {Prim.DIV: "fdiv"}
_FLOAT_INTRINSICS = {
    Prim.ABS: "fabs",
    Prim.SQRT: "sqrt",
    Prim.MIN: "minimum",
    Prim.MAX: "maximum",
    Prim.FLOOR: "floor",
    Prim.CEIL: "ceil",
    Prim.ROUND: "roundeven",
}
_SIGNS = {Prim.EQ: "==", Prim.LT: "<", Prim.LE: "<="}
_SHIFTS = (Prim.SHIFT_LEFT, Prim.SHIFT_RIGHT)
_DIVISIONS = (Prim.DIV, Prim.REM, Prim.FLOOR_DIV, Prim.FLOOR_MOD)
EMITTED = frozenset({Prim.SELECT, Prim.IS_NAN, Prim.CAST, *_SIGNS, *_SHIFTS, *_DIVISIONS}).union(
    _FLOAT_INSTRUCTIONS, _FLOAT_INTRINSICS, _INTEGER_INSTRUCTIONS, (p for p, _ in definitions.DEFINITIONS)
)
_LINE_BITS = 512
SIGNED = {8: DType.I8, 16: DType.I16, 32: DType.I32, 64: DType.I64}
UNSIGNED = {8: DType.U8, 16: DType.U16, 32: DType.U32, 64: DType.U64}


@dataclass(frozen=True, eq=False)
class Vector:
    """An LLVM vector, perhaps of one lane. A bool is an i1, and a half type is its bits."""

    value: Any
    dtype: DType

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)


class _Literal(ir.Value):  # type: ignore[misc]
    """A constant as LLVM spells it. llvmlite's own repeat every lane, and cannot keep a NaN's bits."""

    def __init__(self, kind: Any, text: str) -> None:
        self.type, self._text = kind, text

    def get_reference(self) -> str:
        return self._text

    def __str__(self) -> str:
        return f"{self.type} {self._text}"


@dataclass(frozen=True, eq=False)
class _Prefix(Vector):
    """A mask whose first `count` lanes are set."""

    count: int


@lru_cache(maxsize=1024)
def _order(lanes: tuple[int, ...]) -> Any:
    """llvmlite is slow to make and to print such a constant, and a kernel has thousands."""
    return ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))


def suffix(kind: Any) -> str:
    """How the name of an intrinsic spells a vector type."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


class VectorEmitter:
    """An `Emitter` on vectors of `lanes` elements. LLVM splits those that are wider than a register."""

    def __init__(self, function: Function, lanes: int) -> None:
        self.function, self.builder, self.lanes = function, function.builder, lanes

    def type_of(self, dtype: DType) -> Any:
        return ir.VectorType(I1 if dtype is DType.BOOL else element_type(dtype), self.lanes)

    def constant(self, value: float, dtype: DType) -> Vector:
        with np.errstate(over="ignore"):
            bits = np.asarray(value, dtype.numpy).view(UNSIGNED[dtype.bits].numpy)
        return self.from_bits(int(bits), dtype)

    def from_bits(self, bits: int, dtype: DType) -> Vector:
        kind = self.type_of(dtype)
        if dtype is DType.F32:
            text = f"bitcast (i32 {bits} to float)"
        else:
            text = f"0x{bits:016X}" if dtype is DType.F64 else str(bits)
        return Vector(_Literal(kind, f"splat ({kind.element} {text})"), dtype)

    def hidden(self, value: float, dtype: DType) -> Vector:
        """A constant that LLVM cannot see, and so cannot fold."""
        words = UNSIGNED[dtype.bits]
        zero = self.cast(self.splat(self.function.opaque_zero()), words)
        return self.bitcast(
            self.apply(Prim.XOR, self.bitcast(self.constant(value, dtype), words), zero), dtype
        )

    def splat(self, x: Vector | Index) -> Vector:
        """A vector of one lane, or an index, in every lane."""
        if isinstance(x, Index):
            single = ir.Constant(ir.VectorType(I64, 1), None)
            x = Vector(self.builder.insert_element(single, x.value, word(0)), DType.I64)
        return x if x.lanes == self.lanes else self.shuffle(x, x, [0] * self.lanes)

    def shuffle(self, a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
        """These lanes of `a` followed by `b`."""
        return Vector(self.builder.shuffle_vector(a.value, b.value, _order(tuple(lanes))), a.dtype)

    def pieces(self, x: Vector, lanes: int) -> list[Vector]:
        """`x` cut into vectors of at most that many lanes."""
        if x.lanes <= lanes:
            return [x]
        return [self.shuffle(x, x, range(start, start + lanes)) for start in range(0, x.lanes, lanes)]

    def joined(self, pieces: Sequence[Vector]) -> Vector:
        """The inverse of `pieces`."""
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
        return pieces[0]

    def lane_numbers(self, dtype: DType = DType.I64) -> Vector:
        return Vector(ir.Constant(self.type_of(dtype), list(range(self.lanes))), dtype)

    def lane_offsets(self, step: Index | int) -> Vector:
        """Where each lane lies, if they are `step` elements apart."""
        return self.apply(Prim.MUL, self.lane_numbers(), self.splat(self.function.index(step)))

    def first(self, count: Index | int) -> Vector:
        """The mask of the first `count` lanes."""
        if isinstance(count, int):
            lanes = [int(lane < count) for lane in range(self.lanes)]
            return _Prefix(ir.Constant(self.type_of(DType.BOOL), lanes), DType.BOOL, sum(lanes))
        limit = self.cast(self.splat(self.function.index(count).minimum(self.lanes)), DType.I32)
        return self.apply(Prim.LT, self.lane_numbers(DType.I32), limit)

    def any(self, mask: Vector) -> Any:
        """An LLVM i1."""
        return self.function.call(f"llvm.vector.reduce.or.{suffix(mask.value.type)}", I1, mask.value)

    # Memory. A lane outside the mask is not touched, and loads as zero.

    def load(self, pointer: Pointer, mask: Vector | None = None) -> Vector:
        kind = ir.VectorType(element_type(pointer.dtype), self.lanes)
        if mask is None:
            value = self.builder.load(pointer.value, typ=kind, align=pointer.dtype.bits // 8)
        else:
            name, zero = f"llvm.masked.load.{suffix(kind)}.p0", ir.Constant(kind, None)
            value = self.function.call(name, kind, pointer.value, mask.value, zero)
        return self._from_memory(value, pointer.dtype)

    def load_spaced(self, pointer: Pointer, step: int, mask: Vector | None = None) -> Vector:
        """Every `step`-th element, for a small step: all that lie between are loaded, and then dropped."""
        span = VectorEmitter(self.function, self.lanes * abs(step))
        reach = (self.lanes - 1) * abs(step)
        picked = [lane * step + reach * (step < 0) for lane in range(self.lanes)]
        if mask is None or (isinstance(mask, _Prefix) and step > 0):
            wanted = span.first((mask.count - 1) * step + 1 if mask else reach + 1)
        else:
            lanes = [picked.index(place) if place in picked else self.lanes for place in range(span.lanes)]
            wanted = self.shuffle(mask, self.constant(0, DType.BOOL), lanes)
        loaded = span.load(pointer + -reach * (step < 0), wanted)
        return self.shuffle(loaded, loaded, picked)

    def load_apart(self, pointer: Pointer, step: Index | int, mask: Vector | None = None) -> Vector:
        """Every `step`-th element. Single loads are quicker than a gather, but need a fixed mask."""
        count = self.lanes if mask is None else mask.count if isinstance(mask, _Prefix) else None
        if count is None:
            return self.gather(pointer, self.lane_offsets(step), mask)
        one = VectorEmitter(self.function, 1)
        loaded = [one.load(pointer + step * lane) for lane in range(count)]
        return self.joined(loaded + [one.constant(0, pointer.dtype)] * (self.lanes - count))

    def prefetch(self, pointer: Pointer, write: bool = False) -> None:
        """Ask for the cache lines of one vector."""
        for lane in range(0, self.lanes, _LINE_BITS // pointer.dtype.bits):
            self.function.prefetch(pointer + lane, write=write)

    def gather(self, pointer: Pointer, offsets: Vector, mask: Vector | None = None) -> Vector:
        """The elements at these i64 offsets from `pointer`."""
        element = element_type(pointer.dtype)
        kind = ir.VectorType(element, self.lanes)
        addresses = self.builder.gep(pointer.value, [offsets.value], source_etype=element)
        addresses.type = ir.VectorType(POINTER, self.lanes)
        mask = mask or self.constant(1, DType.BOOL)
        name = f"llvm.masked.gather.{suffix(kind)}.v{self.lanes}p0"
        value = self.function.call(name, kind, addresses, mask.value, ir.Constant(kind, None))
        return self._from_memory(value, pointer.dtype)

    def store(self, x: Vector, pointer: Pointer, mask: Vector | None = None) -> None:
        value = self._to_memory(x)
        if mask is None:
            self.builder.store(value, pointer.value, align=x.dtype.bits // 8)
        elif isinstance(mask, _Prefix):  # a few plain stores are much quicker than a masked one
            done = 0
            for size in (
                1 << bit for bit in reversed(range(mask.count.bit_length())) if mask.count >> bit & 1
            ):
                part = self.shuffle(x, x, range(done, done + size))
                VectorEmitter(self.function, size).store(part, pointer + done)
                done += size
        else:
            name = f"llvm.masked.store.{suffix(value.type)}.p0"
            self.function.call(name, ir.VoidType(), value, pointer.value, mask.value)

    def scatter(self, x: Vector, pointer: Pointer, offsets: Vector, mask: Vector | None = None) -> None:
        value = self._to_memory(x)
        addresses = self.builder.gep(pointer.value, [offsets.value], source_etype=value.type.element)
        addresses.type = ir.VectorType(POINTER, self.lanes)
        mask = mask or self.constant(1, DType.BOOL)
        name = f"llvm.masked.scatter.{suffix(value.type)}.v{self.lanes}p0"
        self.function.call(name, ir.VoidType(), value, addresses, mask.value)

    def _from_memory(self, value: Any, dtype: DType) -> Vector:
        return self.cast(Vector(value, DType.U8), dtype) if dtype is DType.BOOL else Vector(value, dtype)

    def _to_memory(self, x: Vector) -> Any:
        return (self.cast(x, DType.U8) if x.dtype is DType.BOOL else x).value

    # Arithmetic.

    def apply(self, prim: Prim, *operands: Vector) -> Vector:
        """Any pointwise primitive but CAST. An integer divided by zero gives some number."""
        builder, dtype, values = self.builder, operands[-1].dtype, [x.value for x in operands]
        if definition := definitions.DEFINITIONS.get((prim, dtype)):
            result: Vector = definition(self, *operands)
            return result
        if prim is Prim.SELECT:
            return Vector(builder.select(*values), dtype)
        if prim is Prim.IS_NAN:
            return Vector(builder.fcmp_unordered("uno", *values, *values), DType.BOOL)
        if prim in _SIGNS:
            integers = builder.icmp_signed if dtype.is_signed else builder.icmp_unsigned
            return Vector(
                (builder.fcmp_ordered if dtype.is_float else integers)(_SIGNS[prim], *values), DType.BOOL
            )
        if instruction := (_FLOAT_INSTRUCTIONS if dtype.is_float else _INTEGER_INSTRUCTIONS).get(prim):
            return Vector(getattr(builder, instruction)(*values), dtype)
        if not dtype.is_float:
            return self._apply_to_integers(prim, *operands)
        target = self.function.target
        if prim in (Prim.FLOOR, Prim.CEIL, Prim.ROUND) and target.is_x86 and target.vector_bits == 128:
            return self._round_by_adding(prim, *operands)
        return self.intrinsic(_FLOAT_INTRINSICS[prim], *operands)

    def intrinsic(self, name: str, *operands: Vector) -> Vector:
        kind = operands[0].value.type
        value = self.function.call(f"llvm.{name}.{suffix(kind)}", kind, *(x.value for x in operands))
        return Vector(value, operands[0].dtype)

    def fma(self, a: Vector, b: Vector, c: Vector) -> Vector:
        if self.function.target.has_fma:
            return self.intrinsic("fma", a, b, c)
        return definitions.emulated_fma(self, a, b, c)

    def bitcast(self, x: Vector, dtype: DType) -> Vector:
        return Vector(self.builder.bitcast(x.value, self.type_of(dtype)), dtype)

    def cast(self, x: Vector, dtype: DType) -> Vector:
        builder, source, kind = self.builder, x.dtype, self.type_of(dtype)
        if source is dtype:
            return x
        if source.is_half:
            return definitions.widen_half(self, Vector(x.value, DType.U16), source)
        if dtype.is_half:
            return Vector(definitions.narrow_half(self, x, dtype).value, dtype)
        if dtype is DType.BOOL:
            return self.apply(Prim.NOT, self.apply(Prim.EQ, x, self.constant(0, source)))
        if source.is_float and not dtype.is_float:
            return self._saturate(x, dtype)
        if source.is_float:
            convert = builder.fpext if dtype.bits > source.bits else builder.fptrunc
        elif dtype.is_float:
            convert = builder.sitofp if source.is_signed else builder.uitofp
        elif dtype.bits > source.bits or source is DType.BOOL:
            convert = builder.sext if source.is_signed else builder.zext
        else:
            convert = builder.trunc if dtype.bits < source.bits else builder.bitcast
        return Vector(convert(x.value, kind), dtype)

    def _saturate(self, x: Vector, dtype: DType) -> Vector:
        """Only values that fit are converted, so there is no poison. x86 runs `fptosi.sat` lane by lane."""
        apply, lowest, beyond = self.apply, dtype.lowest, int(dtype.highest) + 1
        if dtype.bits < 32:  # both ends are floats, and a choice like these is one instruction
            low, high = (self.constant(end, x.dtype) for end in (lowest, dtype.highest))
            if dtype.is_signed:
                x = apply(Prim.SELECT, apply(Prim.IS_NAN, x), self.constant(0, x.dtype), x)
            x = apply(Prim.SELECT, apply(Prim.LT, low, x), x, low)
            x = apply(Prim.SELECT, apply(Prim.LT, x, high), x, high)
            return self.cast(Vector(self.builder.fptosi(x.value, self.type_of(DType.I32)), DType.I32), dtype)
        too_low = apply(Prim.LT, x, self.constant(lowest, x.dtype))
        too_high = apply(Prim.LE, self.constant(float(beyond), x.dtype), x)
        unfit = apply(Prim.OR, apply(Prim.OR, too_low, too_high), apply(Prim.IS_NAN, x))
        fitting = apply(Prim.SELECT, unfit, self.constant(0, x.dtype), x)
        convert = self.builder.fptosi if dtype.is_signed else self.builder.fptoui
        result = Vector(convert(fitting.value, self.type_of(dtype)), dtype)
        result = apply(Prim.SELECT, too_low, self.constant(lowest, dtype), result)
        return apply(Prim.SELECT, too_high, self.constant(dtype.highest, dtype), result)

    def _round_by_adding(self, prim: Prim, x: Vector) -> Vector:
        """SSE2 has no rounding instruction, and LLVM would call libm."""
        apply, dtype = self.apply, x.dtype
        size, whole = apply(Prim.ABS, x), self.constant(2.0 ** (dtype.precision - 1), dtype)
        near = self.intrinsic("copysign", apply(Prim.SUB, apply(Prim.ADD, size, whole), whole), x)
        if prim is not Prim.ROUND:
            passed = apply(Prim.LT, x, near) if prim is Prim.FLOOR else apply(Prim.LT, near, x)
            back = apply(Prim.ADD, near, self.constant(-1 if prim is Prim.FLOOR else 1, dtype))
            near = self.intrinsic("copysign", apply(Prim.SELECT, passed, back, near), x)
        return apply(Prim.SELECT, apply(Prim.LT, size, whole), near, x)

    def _apply_to_integers(self, prim: Prim, x: Vector, y: Vector | None = None) -> Vector:
        dtype, builder = x.dtype, self.builder
        if y is None:
            assert prim is Prim.ABS
            return self.intrinsic("smax", x, self.apply(Prim.NEG, x)) if dtype.is_signed else x
        if prim in (Prim.MIN, Prim.MAX):
            return self.intrinsic(f"{'s' if dtype.is_signed else 'u'}{prim}", x, y)
        if prim in _SHIFTS:
            amount = self.apply(Prim.MAX, y, self.constant(0, dtype))
            amount = self.apply(Prim.MIN, amount, self.constant(dtype.bits - 1, dtype))
            right = builder.ashr if dtype.is_signed else builder.lshr
            return Vector((builder.shl if prim is Prim.SHIFT_LEFT else right)(x.value, amount.value), dtype)
        assert prim in _DIVISIONS, prim
        return self._divide(prim, x, y)

    def _divide(self, prim: Prim, x: Vector, y: Vector) -> Vector:
        apply, dtype = self.apply, x.dtype
        zero, one = self.constant(0, dtype), self.constant(1, dtype)
        traps = apply(Prim.EQ, y, zero)
        if dtype.is_signed:
            lowest = apply(Prim.EQ, x, self.constant(dtype.lowest, dtype))
            traps = apply(
                Prim.OR, traps, apply(Prim.AND, lowest, apply(Prim.EQ, y, self.constant(-1, dtype)))
            )
        y = apply(Prim.SELECT, traps, one, y)  # the lowest value over 1 is what it wraps to over -1
        quotient = Vector(
            (self.builder.sdiv if dtype.is_signed else self.builder.udiv)(x.value, y.value), dtype
        )
        rest = apply(Prim.SUB, x, apply(Prim.MUL, quotient, y))
        if prim in (Prim.FLOOR_DIV, Prim.FLOOR_MOD) and dtype.is_signed:
            above = apply(
                Prim.SELECT, apply(Prim.LT, y, zero), apply(Prim.LT, zero, rest), apply(Prim.LT, rest, zero)
            )
            quotient = apply(Prim.SUB, quotient, self.cast(above, dtype))
            rest = apply(Prim.ADD, rest, apply(Prim.SELECT, above, y, zero))
        return quotient if prim in (Prim.DIV, Prim.FLOOR_DIV) else rest
