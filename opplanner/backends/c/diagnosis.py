"""Which error a flagged run has, if any, as a program of its own.

A plan asks the reference interpreter. Exported code has none, so the same rules, in the same order, become
primitives that compute one number.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

from opplanner.backends.c.hazards import is_outside
from opplanner.backends.c.routine import unsupported
from opplanner.backends.c.taint import FIRST, MARK, Handed, Taint
from opplanner.backends.c.tensors import Tensors
from opplanner.ir import Check, DType, Hazard, Prim, PrimKind, Program, Range, Role, Var, faults_of
from opplanner.ir.program import needed_for
from opplanner.numerics.elementary.lanes import Lanes
from opplanner.schedule import Guards

_WHAT_HAPPENED = {
    Hazard.DIVISION_BY_ZERO: "A divisor is zero",
    Hazard.INVALID_DOMAIN: "An operand lies outside the function's domain",
    Hazard.INVALID_OPERATION: "Infinite operands give NaN",
    Hazard.FLOAT_OVERFLOW: "A result is too large for {dtype}",
    Hazard.INTEGER_OVERFLOW: "A result does not fit {dtype}",
    Hazard.CAST_OUT_OF_RANGE: "A value does not fit {dtype}",
    Hazard.INDEX_OUT_OF_RANGE: "An index lies outside its axis",
    Hazard.NAN_CONSTANT: "A constant holds NaN",
}


class Errors:
    """What a run can return. They are numbered from 1."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def add(self, code: str, node: str, message: str) -> int:
        self.texts.append(f"{code}{f' at {node}' if node else ''}: {message}.")
        return len(self.texts)

    def of_check(self, check: Check) -> int:
        return self.add(check.code, check.node, check.message)

    def of_hazard(self, var: Var, hazard: Hazard) -> int:
        text = f"{hazard} at {var.node}: {_WHAT_HAPPENED[hazard].format(dtype=var.dtype)}."
        if self.texts[-1:] != [text]:
            self.texts.append(text)
        return len(self.texts)


def range_text(limits: Range, dtype: DType) -> str:
    lo, hi = (dtype.numpy.type(end) for end in (limits.lo, limits.hi))
    if not dtype.is_float:
        return f"from {int(lo)} to {int(hi)}"
    if (limits.lo, limits.hi) == (dtype.lowest, dtype.highest):
        return "finite" if limits.finite else "any value"
    return f"from {lo!s} to {hi!s}" + ", or not finite" * (not limits.finite)


def is_limited(limits: Range, dtype: DType) -> bool:
    return limits.lo > dtype.lowest or limits.hi < dtype.highest or (dtype.is_float and limits.finite)


def first_error(
    program: Program,
    guards: Guards,
    open_faults: Collection[Var],
    errors: Errors,
    arriving: Mapping[Var, Handed] | None = None,
    leaving: Sequence[Var] = (),
) -> tuple[Var, list[Handed]]:
    """A scalar: the number of the error that `Plan.run` would raise, or 0. Then the taint of `leaving`."""
    tensors = Tensors(max((var.index for var in (*program.vars, *program.inputs.values())), default=0))
    checks = [(check, check.condition) for check in program.checks if isinstance(check.condition, Var)]
    required, assumed, claimed = (
        [
            pair
            for pair in checks
            if pair[0].role is role and (role is not Role.CLAIM or pair[0] in guards.checks)
        ]
        for role in (Role.REQUIREMENT, Role.ASSUMPTION, Role.CLAIM)
    )
    sinks = list(dict.fromkeys(program.sinks()))
    taint = Taint(tensors, sinks, guards.hazards, errors.of_hazard, arriving or {}, leaving)
    within = {check: [x for x in needed_for([var]) if faults_of(x)] for check, var in assumed}
    possible = {
        *(var for var in program.vars if var in open_faults),
        *(var for found in within.values() for var in found),
    }
    faults = {var: _faulted(tensors, var) for var in sorted(possible, key=lambda var: var.index)}
    nothing = tensors.number(0, MARK)

    def unless(happened: Iterable[Lanes], error: Lanes) -> Lanes:
        return error.replaced(reduce(or_, found), 0) if (found := list(happened)) else error

    def before(var: Var) -> list[Lanes]:
        """A fault stops the run, so what comes after it is never seen."""
        return [happened for fault, happened in faults.items() if fault.index <= var.index]

    def broken(check: Check, var: Var, marks: Lanes | None = None) -> Lanes:
        tensors.node = check.node
        fails = ~tensors.lanes(var) & marks.equals(0) if marks else ~tensors.lanes(var)
        return nothing.replaced(tensors.any(fails), numbers[check])

    numbers = {check: errors.of_check(check) for check, _ in (*required, *assumed, *claimed)}
    outside = _first(tensors, _outside(tensors, program.inputs, program.ranges, errors))
    own = _first(tensors, [unless(before(var), broken(check, var)) for check, var in required])
    found = [outside.replaced((outside > 0) & (own > 0), own)]  # an operator's own reason says more
    found += [unless(before(var), broken(check, var, taint.marks(var))) for check, var in required]
    for check, var in assumed:
        error = unless((faults[x] for x in within[check]), broken(check, var))
        # A fault that was proved impossible shows that the assumption around it is broken.
        for fault in (x for x in within[check] if x not in open_faults):
            error = error.replaced(faults[fault], numbers[check])
        found.append(error)
    reached = []
    for var in sinks:
        tensors.node = var.node
        reached += [unless(before(var), tensors.largest(marks)) for marks in [taint.marks(var)] if marks]
    if reached:
        cause = reduce(lambda a, b: a.apply(Prim.MAX, b), reached)
        found.append(nothing.replaced(cause > 0, FIRST - cause))
    found += [nothing.replaced(x, errors.of_hazard(var, faults_of(var)[0])) for var, x in faults.items()]
    found += [broken(check, var) for check, var in claimed]
    return _first(tensors, found).value, list(map(taint.handed, leaving))


def _first(tensors: Tensors, errors: list[Lanes]) -> Lanes:
    tensors.node = ""
    return reduce(lambda a, b: a.replaced(a.equals(0), b), errors) if errors else tensors.number(0, MARK)


def _outside(
    tensors: Tensors, inputs: Mapping[str, Var], ranges: Mapping[str, Range], errors: Errors
) -> list[Lanes]:
    found = []
    for name, limits in ranges.items():
        if is_limited(limits, (var := inputs[name]).dtype):
            tensors.node = name
            number = errors.add("outside-domain", name, f"Its values must be {range_text(limits, var.dtype)}")
            found.append(
                tensors.number(0, MARK).replaced(tensors.any(is_outside(tensors.lanes(var), limits)), number)
            )
    return found


def _faulted(tensors: Tensors, var: Var) -> Lanes:
    tensors.node = var.node
    operands = [tensors.lanes(x) for x in var.operands[1:]]
    if var.prim.kind is PrimKind.POINTWISE:
        return tensors.any(operands[0].equals(0))
    if var.prim is not Prim.GATHER:
        raise unsupported(var)
    sizes = map(tensors.size, var.operands[0].shape)
    return reduce(
        or_, (tensors.any((x < -size) | ~(x < size)) for x, size in zip(operands, sizes, strict=False))
    )
