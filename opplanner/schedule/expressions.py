"""What a kernel computes, without names, sizes or addresses: equal kernels have equal terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from opplanner.ir import DType, Prim, Range, Var
from opplanner.schedule.views import View, count_of

if TYPE_CHECKING:
    from opplanner.schedule.flow import Flow


class Op(StrEnum):
    """The terms that are not primitives. Those from STORE on have no value."""

    LOAD = auto()  # from view `slot`
    NUMBER = auto()  # `bits` in every lane
    OFFSET = auto()  # where a load from view `slot` would read: an IOTA's value
    POSITION = auto()  # (index, size): counted from the front; out of range is a fault
    FETCH = auto()  # (offset) further on than a load from view `slot`
    EXP_NONPOSITIVE = auto()  # EXP of what is at most 0, or NaN
    CANONICAL = auto()  # with the one NaN that outputs hold
    STORE = auto()  # (value) to view `slot`
    TEST_FINITE = auto()
    TEST_TRUE = auto()
    TEST_RANGE = auto()  # (value) lies in `range`
    TEST_DIVISOR = auto()  # (value) is not zero
    TEST_HAZARD = auto()  # (result, *conditions): nothing went wrong where all the conditions hold


EFFECTS = frozenset({Op.STORE, Op.TEST_FINITE, Op.TEST_TRUE, Op.TEST_RANGE, Op.TEST_DIVISOR, Op.TEST_HAZARD})
ACCESSES = frozenset({Op.LOAD, Op.OFFSET, Op.FETCH, Op.STORE})

_WEIGHTS: dict[Prim | Op, int] = {
    **dict.fromkeys([Prim.DIV, Prim.FLOOR_DIV, Prim.FLOOR_MOD, Prim.SQRT, Prim.GATHER, Op.FETCH], 4),
    **dict.fromkeys(
        [Prim.EXP, Prim.LOG, Prim.TANH, Prim.ERF, Prim.SIGMOID, Prim.ISQRT, Op.EXP_NONPOSITIVE], 20
    ),
    **dict.fromkeys([Prim.SIN, Prim.COS, Prim.POW, Prim.REM], 80),
    Op.NUMBER: 0,
}


def is_number(var: Var) -> bool:
    """Whether it is written into the code, and not loaded."""
    return var.prim is Prim.CONSTANT and count_of(var.shape) == 1


def weight_of(op: Prim | Op) -> int:
    """Roughly how many instructions it takes."""
    return _WEIGHTS.get(op, 1)


class Term(NamedTuple):
    op: Prim | Op
    dtype: DType
    operands: tuple[int, ...] = ()  # places of earlier terms
    slot: int = -1
    bits: int = 0
    range: Range | None = None


def before_widening(terms: Sequence[Term], place: int) -> int:
    """The term that this one is a wider copy of, or else itself."""
    term = terms[place]
    widens = term.op is Prim.CAST and term.dtype.bits > terms[term.operands[0]].dtype.bits
    return term.operands[0] if widens else place


@dataclass(frozen=True)
class Chain:
    """Terms whose first slots are values at hand, and whose other slots are `reads`."""

    terms: tuple[Term, ...]
    reads: tuple[View, ...]
    result: int


def chain_of(flow: Flow, given: Iterable[Var], chain: Iterable[Var]) -> Chain:
    """The vars of `chain` and all the guards, for a kernel that has the vars `given` at hand.

    Each var is pointwise or a reduction along the last axis; views between them are left out. The result is
    the last var, made canonical if it is an output.
    """
    writer = TermWriter(flow, addressed=False)
    given = list(given)
    for var in given:
        writer.places[var] = writer.add(Term(Op.LOAD, var.dtype, slot=writer.slot(View.of(var))))
    members = [*given, *chain]
    for var in members[len(given) :]:
        views = flow.reads(var)
        writer.compute(
            var, [writer.places[v.base] if v.base in writer.places else writer.load(v) for v in views]
        )
    for var in members:
        writer.guard(var)
    result = writer.stored_form(members[-1], members[-1])
    return Chain(tuple(writer.terms), tuple(writer.views)[len(given) :], result)


class TermWriter:
    """Collects terms, each once."""

    def __init__(self, flow: Flow, addressed: bool = True) -> None:
        self.flow = flow
        self.terms: dict[Term, int] = {}
        self.views: dict[View, int] = {}
        self.places: dict[Var, int] = {}
        self._addressed = addressed  # whether the kernel can compute OFFSET

    def add(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def slot(self, view: View) -> int:
        return self.views.setdefault(view, len(self.views))

    def load(self, view: View) -> int:
        base = view.base
        if is_number(base):
            bits = base.array.astype(base.dtype.numpy).reshape(1).view(f"u{base.dtype.bits // 8}")
            return self.add(Term(Op.NUMBER, base.dtype, bits=int(bits[0])))
        op = Op.OFFSET if base.prim is Prim.IOTA and self._addressed else Op.LOAD
        return self.add(Term(op, base.dtype, slot=self.slot(view)))

    def compute(self, var: Var, operands: list[int]) -> None:
        if var.prim is Prim.RESHAPE:
            self.places[var] = operands[0]
            return
        op = Op.EXP_NONPOSITIVE if self.flow.is_exp_of_nonpositive(var) else var.prim
        self.places[var] = self.add(Term(op, var.dtype, tuple(operands)))
        if var.dtype.is_integer and var.prim in (Prim.DIV, Prim.REM, Prim.FLOOR_DIV, Prim.FLOOR_MOD):
            self.add(Term(Op.TEST_DIVISOR, var.dtype, (operands[1],)))

    def guard(self, var: Var) -> None:
        for test in self.flow.tests.get(var, ()):
            conditions = []
            for condition, holds in test.only_where:
                if (place := self.places.get(condition)) is not None:
                    conditions.append(place if holds else self.add(Term(Prim.NOT, DType.BOOL, (place,))))
            self.add(Term(test.op, var.dtype, (self.places[var], *conditions), range=test.range))

    def stored_form(self, var: Var, destination: Var) -> int:
        place = self.places[var]
        if destination not in self.flow.canonical:
            return place
        if Term(Op.TEST_FINITE, var.dtype, (place,)) in self.terms:
            return place  # a NaN raises the flag, and then the outputs are not used
        return self.add(Term(Op.CANONICAL, var.dtype, (place,)))
