"""A kernel's instructions as C: for one element, or in passes over a row where some of them reduce it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from opplanner.backends.c.hazards import is_finite, is_outside, went_wrong
from opplanner.backends.c.kernel import Kernel
from opplanner.backends.c.scalars import Scalar
from opplanner.ir import DType, Prim
from opplanner.ir.primitives import POINTWISE, REDUCTIONS
from opplanner.numerics.elementary.definitions import exp_of_nonpositive
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.schedule.dataflow import identity_of
from opplanner.schedule.instructions import ACCESSES, EFFECTS, WEIGHTS, Instruction, Op, before_widening
from opplanner.shapes import Size

COMBINERS = {
    **dict.fromkeys([Prim.REDUCE_SUM, Prim.REDUCE_M2, Prim.CUMSUM], Prim.ADD),
    Prim.REDUCE_PROD: Prim.MUL,
    Prim.REDUCE_MAX: Prim.MAX,
    Prim.REDUCE_MIN: Prim.MIN,
}
_COSTLY = 4  # from this weight on, a value is kept for later passes and not computed again


class Slot(NamedTuple):
    """Where the current element of a view lies."""

    pointer: str
    offset: str
    varies: bool = True  # along the row
    is_output: bool = False


class Row(NamedTuple):
    loop: Callable[[], AbstractContextManager[None]]
    position: str
    length: Size


def write_element(kernel: Kernel, instrs: Sequence[Instruction], slots: Sequence[Slot]) -> None:
    _Scope(kernel, instrs, slots, {}).run(_effects(instrs))


def write_row(kernel: Kernel, instrs: Sequence[Instruction], slots: Sequence[Slot], row: Row) -> None:
    """Each pass does what the reductions so far allow. What is the same along the row stays outside."""
    passes: list[int] = []  # the first in which each value can be had
    varies: list[bool] = []
    for instr in instrs:
        reduces = instr.op in REDUCTIONS
        passes.append(max((passes[x] for x in instr.operands), default=0) + reduces)
        moves = instr.op is Prim.CUMSUM or (instr.op in ACCESSES and slots[instr.slot].varies)
        varies.append(not reduces and (moves or any(varies[x] for x in instr.operands)))
    effects = _effects(instrs)
    needed = _needed(instrs, effects, ())
    outside = _Scope(kernel, instrs, slots, {})
    kept: dict[int, str] = {}  # the elements of rows in scratch memory

    def keep(scope: _Scope, place: int) -> None:
        if place not in kept:
            kept[place] = kernel.scratch("row", instrs[place].dtype, row.length)
            kernel.line(f"{kept[place]}[{row.position}] = {scope.value(place).text};")

    for number in range(max(passes, default=0) + 1):
        outside.run(x for x in needed if passes[x] == number and not varies[x])
        reductions = [x for x in needed if instrs[x].op in REDUCTIONS and passes[x] == number + 1]
        scans = [x for x in needed if instrs[x].op is Prim.CUMSUM and passes[x] == number]
        roots = [x for x in effects if passes[x] == number and varies[x]]
        if not (reductions or roots or scans):
            continue
        # Floats are reduced in a fixed order, by a function of the whole row.
        sources = {x: _source(instrs, x) for x in reductions if instrs[x].dtype.is_float}
        totals = {x: _identity(kernel, instrs[x]) for x in (*reductions, *scans) if x not in sources}
        later = _needed(
            instrs, (x for x in effects if passes[x] > number), {*kept, *reductions, *outside.values}
        )
        with row.loop():
            loads = {x: f"{pointer}[{row.position}]" for x, pointer in kept.items()}
            scope = _Scope(kernel, instrs, slots, outside.values, loads, totals)
            scope.run([*roots, *totals, *sources.values()])
            costly = [x for x in later if x in scope.values and varies[x] and _is_costly(instrs[x])]
            for place in (*sources.values(), *costly, *(x for x in scans if x in later)):
                keep(scope, place)
        for place in reductions:
            instr = instrs[place]
            if place in sources:
                function = kernel.library.use(instr.op, instrs[sources[place]].dtype)
                call = f"{function}({kept[sources[place]]}, {kernel.sizes.text(row.length)})"
                totals[place] = kernel.let(instr.dtype, call)
            outside.values[place] = totals[place]


def _is_costly(instr: Instruction) -> bool:
    return instr.op not in EFFECTS and WEIGHTS[instr.op] >= _COSTLY


def _source(instrs: Sequence[Instruction], place: int) -> int:
    """What a float reduction reads. A sum widens its terms itself."""
    (operand,) = instrs[place].operands
    narrow = before_widening(instrs, operand)
    widens = instrs[narrow].dtype is DType.F32 and instrs[place].op not in (Prim.REDUCE_MAX, Prim.REDUCE_MIN)
    return narrow if widens else operand


def _identity(kernel: Kernel, instr: Instruction) -> Scalar:
    assert isinstance(instr.op, Prim)
    start = kernel.constant(identity_of(instr.op, instr.dtype), instr.dtype)
    return kernel.let(instr.dtype, start.text, is_const=False)


def _effects(instrs: Sequence[Instruction]) -> list[int]:
    return [place for place, instr in enumerate(instrs) if instr.op in EFFECTS or instr.op is Op.POSITION]


def _inputs(instrs: Sequence[Instruction], place: int) -> Sequence[int]:
    """A hazard's test looks at the operands of what it tests, and a fetch at the positions in its offset."""
    instr = instrs[place]
    if instr.op is Op.TEST_HAZARD and (tested := instrs[instr.operands[0]]).op in POINTWISE:
        return instr.operands + tested.operands
    inputs = list(instr.operands)
    if instr.op is Op.FETCH:
        total = instrs[inputs[0]]
        while total.op is Prim.ADD:
            total, moved = (instrs[x] for x in total.operands)
            inputs.append(moved.operands[0])
    return inputs


def _needed(instrs: Sequence[Instruction], roots: Iterable[int], known: Container[int]) -> list[int]:
    """`roots` and what they are computed from, in order, short of what is `known`."""
    needed = set(roots)
    for place in reversed(range(len(instrs))):
        if place in needed and place not in known:
            needed.update(_inputs(instrs, place))
    return sorted(place for place in needed if place not in known)


class _Scope:
    """The values that one block of C has computed."""

    def __init__(
        self,
        kernel: Kernel,
        instrs: Sequence[Instruction],
        slots: Sequence[Slot],
        known: Mapping[int, Scalar],
        kept: Mapping[int, str] | None = None,
        totals: Mapping[int, Scalar] | None = None,
    ) -> None:
        self.kernel, self.instrs, self.slots, self.values = kernel, instrs, slots, dict(known)
        self._kept, self._totals = kept or {}, totals or {}

    def run(self, roots: Iterable[int]) -> None:
        for place in _needed(self.instrs, roots, {*self.values, *self._kept}):
            instr = self.instrs[place]
            operands = [self.value(x) for x in _inputs(self.instrs, place)]
            if instr.op in EFFECTS:
                self._act(instr, operands)
            elif instr.op in COMBINERS:
                self.values[place] = self._accumulate(place, *operands)
            else:
                self.values[place] = self._compute(instr, operands)

    def value(self, place: int) -> Scalar:
        if place not in self.values:
            self.values[place] = self.kernel.let(self.instrs[place].dtype, self._kept[place])
        return self.values[place]

    def _lanes(self, x: Scalar) -> Lanes:
        return Lanes(self.kernel, x, x.dtype)

    def _accumulate(self, place: int, x: Scalar) -> Scalar:
        instr, total = self.instrs[place], self._totals[place]
        assert isinstance(instr.op, Prim)
        result = self.kernel.apply(step := COMBINERS[instr.op], total, x)
        if any(test.op is Op.TEST_HAZARD and test.operands[0] == place for test in self.instrs):
            self.kernel.flag(went_wrong(step, [self._lanes(total), self._lanes(x)], self._lanes(result)))
        self.kernel.line(f"{total.text} = {result.text};")
        return result

    def _compute(self, instr: Instruction, operands: list[Scalar]) -> Scalar:
        kernel, dtype, texts = self.kernel, instr.dtype, [x.text for x in operands]
        is_set = " != 0" * (dtype is DType.BOOL)  # a caller's true may be any byte but 0
        match instr.op:
            case Op.NUMBER:
                return kernel.from_bits(instr.bits, dtype)
            case Op.OFFSET:
                return kernel.let(dtype, self.slots[instr.slot].offset)
            case Op.LOAD:
                return kernel.let(dtype, "{}[{}]".format(*self.slots[instr.slot]) + is_set)
            case Op.POSITION:
                position = kernel.let(dtype, f"{kernel.library.use('position')}({', '.join(texts)})")
                kernel.flag(self._lanes(position) < 0)
                return position
            case Op.FETCH:
                slot, inside = self.slots[instr.slot], " && ".join(f"{x} >= 0" for x in texts[1:])
                return kernel.let(dtype, f"{inside} ? {slot.pointer}[{texts[0]} + {slot.offset}]{is_set} : 0")
            case Op.EXP_NONPOSITIVE:
                return kernel.call("exp_of_nonpositive", exp_of_nonpositive, *operands)
            case Op.CANONICAL:
                return self._canonical(*operands)
            case Prim.CAST:
                return kernel.cast(operands[0], dtype)
        assert isinstance(instr.op, Prim)
        return kernel.apply(instr.op, *operands)

    def _canonical(self, x: Scalar) -> Scalar:
        return self.kernel.let(x.dtype, f"{self.kernel.library.use('canonical', x.dtype)}({x.text})")

    def _act(self, instr: Instruction, operands: list[Scalar]) -> None:
        x, *others = map(self._lanes, operands)
        tested = self.instrs[instr.operands[0]]
        if instr.op is Op.STORE:
            slot, value = self.slots[instr.slot], operands[0]
            # The schedule leaves a NaN that raises the flag as it is, but here a flagged run can succeed.
            if slot.is_output and Instruction(Op.TEST_FINITE, x.dtype, instr.operands) in self.instrs:
                value = self._canonical(value)
            self.kernel.line(f"{slot.pointer}[{slot.offset}] = {value.text};")
            return
        conditions, sources = others[: len(instr.operands) - 1], others[len(instr.operands) - 1 :]
        match instr.op:
            case Op.TEST_FINITE:
                wrong = ~is_finite(x)
            case Op.TEST_TRUE:
                wrong = ~x
            case Op.TEST_RANGE if instr.range:
                wrong = is_outside(x, instr.range)
            case Op.TEST_DIVISOR:
                wrong = x.equals(0)
            case Op.TEST_HAZARD if isinstance(tested.op, Prim) and tested.op in POINTWISE:
                wrong = went_wrong(tested.op, sources, x)
            case _:  # a sum or a product tests its own partial results
                assert instr.op is Op.TEST_HAZARD
                return
        for condition in conditions:
            wrong &= condition
        self.kernel.flag(wrong)
