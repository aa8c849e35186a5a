"""Says what went wrong in one run, with the values that did it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opplanner.backends.reference.interpreter import Event
from opplanner.ir import Array, Check, Hazard, Prim, Var, faults_of
from opplanner.ir.primitives import POINTWISE
from opplanner.support.errors import GuardError

_SIGNS = {Prim.ADD: "+", Prim.SUB: "-", Prim.MUL: "*", Prim.DIV: "/", Prim.FLOOR_DIV: "//", Prim.POW: "**"}
_FIXES = {
    Hazard.DIVISION_BY_ZERO: "Give the divisor a floor, or select this case away with where.",
    Hazard.INVALID_DOMAIN: "Clip the operand into the function's domain, or select this case away.",
    Hazard.INVALID_OPERATION: "Keep infinities out of this step, as with a finite mask value.",
    Hazard.FLOAT_OVERFLOW: "Scale or clip the operands, or compute this node in a wider dtype.",
    Hazard.INTEGER_OVERFLOW: "Use smaller values, or a smaller scale.",
    Hazard.CAST_OUT_OF_RANGE: "Clip the value before the cast, or cast to a wider dtype.",
    Hazard.INDEX_OUT_OF_RANGE: "Pass indices that lie inside the axis.",
    Hazard.NAN_CONSTANT: "Repair the constant, or select its NaN away with where.",
}


@dataclass(frozen=True)
class Failure:
    kind: str
    node: str
    about: Var | Check
    message: str
    fix: str

    def error(self) -> GuardError:
        return GuardError(str(self.kind), self.message, self.fix, self.node)


def failure_of(event: Event) -> Failure:
    var = event.var
    position = np.unravel_index(event.element, event.result.shape)
    if event.hazard is Hazard.INDEX_OUT_OF_RANGE:
        axis = next(axis for axis, index in enumerate(event.operands[1:]) if index is event.result)
        what = (
            f"The index {event.result[position]} is outside an axis of size {event.operands[0].shape[axis]}"
        )
    elif var.holds_nan:
        what = f"The constant from {var.name} holds NaN"
    else:
        outcome = "has no value" if event.hazard in faults_of(var) else f"gives {event.result[position]!s}"
        what = f"{_operation(event, position)} {outcome} in {var.dtype}"
    return Failure(event.hazard, var.node, var, f"{what}{_at(position)}.", _FIXES[event.hazard])


def failure_of_values(check: Check, holds: Array, subject: Array | None) -> Failure:
    position = np.unravel_index(holds.argmin(), holds.shape)
    found = "it fails" if subject is None else f"found {subject[position]!s}"
    return Failure(check.code, check.node, check, f"{check.message}, but {found}{_at(position)}.", check.fix)


def failure_of_sizes(check: Check, sizes: Mapping[str, int]) -> Failure:
    assert not isinstance(check.condition, Var)
    given = ", ".join(f"{name} = {sizes[name]}" for name in sorted(check.condition.symbols()))
    message = f"{check.message}, which fails with {given}." if given else f"{check.message}."
    return Failure(check.code, check.node, check, message, check.fix)


def _operation(event: Event, position: tuple[np.intp, ...]) -> str:
    prim = event.var.prim
    if prim not in POINTWISE:
        largest = max(np.abs(x).max() for x in event.operands)
        return f"The {prim.removeprefix('reduce_')} of values up to {largest!s}"
    values = [str(x[position]) for x in event.operands]
    return f" {_SIGNS[prim]} ".join(values) if prim in _SIGNS else f"{prim}({', '.join(values)})"


def _at(position: tuple[np.intp, ...]) -> str:
    return f" at position {[int(i) for i in position]}" if position else ""
