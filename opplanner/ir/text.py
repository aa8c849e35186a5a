"""A program as text, for people and tests to read. Nothing parses it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opplanner.ir.hazards import hazards_of
from opplanner.ir.primitives import ORDERING, Prim, PrimKind, Var, of_kind
from opplanner.ir.program import Program
from opplanner.shapes import show_shape

_MOST_ELEMENTS_SHOWN = 8
_ALONG_AN_AXIS = (
    of_kind(PrimKind.REDUCTION, PrimKind.SCAN, PrimKind.CONCAT) | ORDERING | {Prim.SLICE, Prim.WINDOW}
)


def program_text(program: Program) -> str:
    """A line for each var, then the checks, properties and outputs."""
    names = var_names(program.vars)
    lines = [var_text(var, names) for var in program.vars]
    for check in program.checks:
        condition = check.condition
        # A fact or a settled check may be about what no run computes.
        shown = names.get(condition, "unused") if isinstance(condition, Var) else check.message
        lines.append(f"{check.role} {check.code}: {shown} @{check.node}")
    lines += [f"property {claim.text}: {names[claim.var]} @{claim.node}" for claim in program.properties]
    lines += [f"deferred @{node}: {reason}" for node, reason in program.deferred.items()]
    lines += [f"output {name} = {names[var]}" for name, var in program.outputs.items()]
    return "\n".join(lines)


def var_names(variables: Iterable[Var]) -> dict[Var, str]:
    """Numbered without gaps, so that the text does not depend on what was built and then dropped."""
    return {var: f"%{number}" for number, var in enumerate(variables)}


def var_text(var: Var, names: Mapping[Var, str]) -> str:
    """As in `%2: f32[n, 1] = reduce_max(%1, axis=1) @softmax`."""
    arguments = [names[operand] for operand in var.operands]
    if var.prim is Prim.INPUT:
        arguments.append(var.name)
    if var.data is not None:
        is_short = var.data.size <= _MOST_ELEMENTS_SHOWN
        arguments += map(str, var.data.flat) if is_short else ["..."]
    if var.axis or var.prim in _ALONG_AN_AXIS:
        arguments.append(f"axis={var.axis}")
    if var.perm:
        arguments.append(f"perm={list(var.perm)}")
    for field, value, default in (
        ("start", var.start, 0),
        ("step", var.step, 1),
        ("dilation", var.dilation, 1),
    ):
        if value != default:
            arguments.append(f"{field}={value}")
    call = f"{var.prim}({', '.join(arguments)})"
    if excused := [x for x in hazards_of(replace(var, excused=frozenset())) if x in var.excused]:
        call += f" excusing {', '.join(excused)}"
    return f"{names[var]}: {var.dtype}{show_shape(var.shape)} = {call} @{var.node}"
