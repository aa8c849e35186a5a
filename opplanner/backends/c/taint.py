"""The reference interpreter's taint, as tensors that a program computes beside its values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from opplanner.backends.c.hazards import is_finite, is_nan, went_wrong
from opplanner.backends.c.routine import unsupported
from opplanner.backends.c.tensors import Tensors
from opplanner.backends.reference.hazards import FLOAT_RULES
from opplanner.ir import DType, Hazard, Prim, PrimKind, Var, hazards_of
from opplanner.ir.program import needed_for
from opplanner.numerics.elementary.lanes import Lanes

MARK = DType.U32
FIRST = 2**31 - 1
"""A hazard's mark is this less its error's number, so that the largest of several is their root cause."""

_LIMB_BITS = 16  # 2**29 products of limbs can be added in an i64
_LOG_BITS = 8  # of the fraction of a logarithm


class _Marks(NamedTuple):
    tensor: Lanes  # 0 is clean
    possible: frozenset[int]


_Pair: TypeAlias = tuple[_Marks | None, _Marks | None]
"""Of the hazards that last, and of those that IS_NAN clears."""


Handed: TypeAlias = dict[bool, tuple[Var, frozenset[int]]]
"""A var's marks and their possible values, by whether IS_NAN clears them, for another program to read."""


class Taint:
    def __init__(
        self,
        tensors: Tensors,
        roots: Sequence[Var],
        watched: Collection[Var],
        number: Callable[[Var, Hazard], int],
        arriving: Mapping[Var, Handed],
        leaving: Sequence[Var],
    ) -> None:
        """`number` gives each hazard's error a larger number than those before it."""
        self._tensors = tensors
        self._pairs: dict[Var, _Pair] = {}
        order = needed_for([*roots, *leaving])
        can_be_cleared = set(needed_for([*leaving, *(var for var in order if var.prim is Prim.IS_NAN)]))
        for var in order:
            tensors.node = var.node
            incoming = [self._pairs.get(x, (None, None)) for x in var.operands]
            if var not in can_be_cleared:
                incoming = [(_either(*pair), None) for pair in incoming]
            pair = [self._carried(var, [marks[kind] for marks in incoming]) for kind in (0, 1)]
            for kind, (marks, possible) in arriving.get(var, {}).items():
                pair[kind] = _Marks(tensors.lanes(marks), possible)
            if var.prim is Prim.IS_NAN:
                pair[1] = None
            for hazard, occurs, is_nan_made in (
                self._occurrences(var) if var in watched and hazards_of(var) else ()
            ):
                mark, kind = FIRST - number(var, hazard), is_nan_made and var in can_be_cleared
                own = _Marks(tensors.number(0, MARK).replaced(occurs, mark), frozenset({mark}))
                pair[kind] = _either(pair[kind], own)
            self._pairs[var] = pair[0], pair[1]

    def marks(self, var: Var) -> Lanes | None:
        """None where it is always clean."""
        marks = _either(*self._pairs[var])
        return marks.tensor if marks else None

    def handed(self, var: Var) -> Handed:
        return {bool(kind): (x.tensor.value, x.possible) for kind, x in enumerate(self._pairs[var]) if x}

    def _carried(self, var: Var, marks: Sequence[_Marks | None]) -> _Marks | None:
        tensors = self._tensors
        marks = marks[:1] if var.prim is Prim.GATHER else marks  # a tainted index is a sink
        if not any(marks):
            return None
        possible = frozenset().union(*(x.possible for x in marks if x))
        clean = tensors.number(0, MARK)
        filled = [x.tensor if x else clean for x in marks]
        if var.prim is Prim.SELECT:
            chosen = filled[2].replaced(tensors.lanes(var.operands[0]), filled[1])
            return _Marks(_most(chosen, filled[0]) if marks[0] else chosen, possible)
        if var.prim.kind in (PrimKind.VIEW, PrimKind.CONCAT, PrimKind.GATHER):
            moved = [tensors.spread(x.value, own.shape) for x, own in zip(filled, var.operands, strict=False)]
            return _Marks(tensors.like(var, *moved, *var.operands[len(moved) :]), possible)
        return _Marks(self._spread(var, [x and x.tensor for x in marks], possible), possible)

    def _spread(self, var: Var, marks: Sequence[Lanes | None], possible: Collection[int]) -> Lanes:
        """For each element, the largest mark among those that it is made from."""
        tensors, present = self._tensors, [x for x in marks if x]
        match var.prim.kind:
            case PrimKind.POINTWISE:
                parts = present
            case PrimKind.REDUCTION | PrimKind.SORT:
                parts = [tensors.reduced(Prim.REDUCE_MAX, present[0], var.axis)]
            case PrimKind.SCATTER:
                updates, positions = marks
                parts = [tensors.reduced(Prim.REDUCE_MAX, positions, var.axis)] if positions else []
                if updates:
                    parts.append(tensors.like(var, updates.value, var.operands[1], prim=Prim.SCATTER_MAX))
            case PrimKind.SCAN:
                counts = {
                    x: tensors.like(var, present[0].equals(x).cast(DType.I64).value) for x in sorted(possible)
                }
                parts = [tensors.number(0, MARK).replaced(count > 0, mark) for mark, count in counts.items()]
            case PrimKind.CONTRACTION:
                sides = ((x, len(x.value.shape) - 1 - side) for side, x in enumerate(marks) if x)
                parts = [tensors.reduced(Prim.REDUCE_MAX, x, axis) for x, axis in sides]
            case _:
                raise unsupported(var)
        return tensors.lanes(tensors.spread(reduce(_most, parts).value, var.shape))

    def _occurrences(self, var: Var) -> Iterator[tuple[Hazard, Lanes, bool]]:
        """Each hazard, where it occurs, and whether IS_NAN clears its taint."""
        tensors, possible = self._tensors, hazards_of(var)
        result, operands = tensors.lanes(var), [tensors.lanes(x) for x in var.operands]

        def made_from(test: Callable[[Lanes], Lanes]) -> Lanes:
            marks = [test(x).cast(MARK) if x.dtype.is_float else None for x in operands]
            return self._spread(var, marks, [1]) > 0 if any(marks) else tensors.number(False, DType.BOOL)

        if var.holds_nan:
            yield Hazard.NAN_CONSTANT, is_nan(result), True
        elif var.dtype.is_float:
            from_finite = ~made_from(lambda x: ~is_finite(x))
            made_nan = is_nan(result) & ~made_from(is_nan)
            made_infinite = ~is_finite(result) & ~is_nan(result) & from_finite
            found: Any = FLOAT_RULES[var.prim](
                list(map(_Operand, operands)), made_nan, made_infinite, from_finite
            )
            yield from (item for item in found if item[0] in possible)
        elif var.prim.kind is PrimKind.POINTWISE:
            yield possible[0], went_wrong(var.prim, operands, result), False
        elif var.prim in (Prim.REDUCE_PROD, Prim.SCATTER_PROD):
            yield possible[0], _product_wrapped(tensors, var), False
        elif var.prim in (Prim.REDUCE_SUM, Prim.SCATTER_SUM, Prim.CUMSUM, Prim.MATMUL):
            yield possible[0], _sum_wrapped(tensors, var), False
        else:
            raise unsupported(var)


class _Operand:
    """Has the `==` of an array, which the reference's rules use."""

    def __init__(self, x: Lanes) -> None:
        self._x = x

    def __eq__(self, number: Any) -> Any:
        return self._x.equals(number)


def _most(a: Lanes, b: Lanes) -> Lanes:
    return a.apply(Prim.MAX, b)


def _either(a: _Marks | None, b: _Marks | None) -> _Marks | None:
    return _Marks(_most(a.tensor, b.tensor), a.possible | b.possible) if a and b else a or b


def _limbs(x: Lanes) -> list[Lanes]:
    """The digits, lowest first. The last one has the sign."""
    *low, top = ((x >> shift).cast(DType.I64) for shift in range(0, x.dtype.bits, _LIMB_BITS))
    return [*(limb & (2**_LIMB_BITS - 1) for limb in low), top]


def _sum_wrapped(tensors: Tensors, var: Var) -> Lanes:
    """Whether the exact sum, made limb by limb, differs from the result."""
    seconds = [var.operands[1:]]  # a scatter's positions, or nothing
    if var.prim is Prim.MATMUL:
        seconds = [(limb.value,) for limb in _limbs(tensors.lanes(var.operands[1]))]
    differences = {place: -limb for place, limb in enumerate(_limbs(tensors.lanes(var)))}
    for i, a in enumerate(_limbs(tensors.lanes(var.operands[0]))):
        for j, others in enumerate(seconds):
            part = tensors.like(var, a.value, *others)
            differences[i + j] = differences[i + j] + part if i + j in differences else part
    carry = digits = tensors.number(0, DType.I64)
    for difference in differences.values():
        total = difference + carry
        digits, carry = digits | (total & (2**_LIMB_BITS - 1)), total >> _LIMB_BITS
    return ~(digits | carry).equals(0)


def _product_wrapped(tensors: Tensors, var: Var) -> Lanes:
    """A wrap changes the sign of a product or at least halves it, which rough logarithms show."""
    x, result = tensors.lanes(var.operands[0]), tensors.lanes(var)
    total = Prim.REDUCE_SUM if var.prim is Prim.REDUCE_PROD else Prim.SCATTER_SUM
    zeros, negatives, logarithms = (
        tensors.like(var, term.cast(DType.I64).value, *var.operands[1:], prim=total)
        for term in (x.equals(0), x < 0, _log2(x))
    )
    has_shrunk = logarithms - _log2(result) > 2 ** (_LOG_BITS - 1)
    wrapped: Lanes = zeros.equals(0) & (has_shrunk | ((negatives & 1).equals(1) ^ (result < 0)))
    return wrapped


def _log2(x: Lanes) -> Lanes:
    """Of the magnitude, in fixed point: whole bits by halving, then the fraction by squaring."""
    size = (abs(x.cast(DType.I64)) if x.dtype.is_signed else x).cast(DType.U64).at_least(1)
    logarithm = size.like(63)
    for shift in (32, 16, 8, 4, 2, 1):
        is_small = size < 2 ** (64 - shift)
        size, logarithm = (
            size.replaced(is_small, size << shift),
            logarithm.replaced(is_small, logarithm - shift),
        )
    mantissa = size >> 32
    for _ in range(_LOG_BITS):
        square = mantissa * mantissa
        bit = square >> 63
        mantissa, logarithm = square.apply(Prim.SHIFT_RIGHT, bit + 31), (logarithm << 1) + bit
    return logarithm.cast(DType.I64)
