"""What the range analysis gives its users."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from opplanner.analysis.findings import Finding
from opplanner.analysis.ranges.balls import mass
from opplanner.analysis.ranges.explain import Explainer
from opplanner.analysis.ranges.interpreter import interpret
from opplanner.analysis.ranges.reach import harmful_hazards
from opplanner.analysis.ranges.value import INFINITE, NAN, TAINTS, ValueSet
from opplanner.ir import Array, Check, Program, Role, Var, faults_of, hazards_of

_SUBDIVISION_STEPS = 8  # cost about as much as one primitive
_IMPOSSIBLE = "It cannot happen for any input in the domain."
_ECHO = "It cannot happen, unless something has gone wrong at {} before."
_HARMLESS = "Where it happens, its result is discarded."


class Ranges:
    """Facts about untainted elements, in every run in the domain that meets the operators' requirements."""

    def __init__(self, program: Program) -> None:
        self._program = program
        with np.errstate(all="ignore"):
            self._interpreter = interpret(program)
        self._known = self._interpreter.known

    @cached_property
    def findings(self) -> list[Finding]:
        """One for each hazard and fault of each `Var`, and for each requirement and claim."""
        with np.errstate(all="ignore"):
            return list(self._findings())

    @property
    def contradicted(self) -> list[Check]:
        """Assumptions that no input in the domain meets. All else is then proved of nothing."""
        return self._interpreter.contradicted

    @property
    def subdivision_cost(self) -> int:
        """So far, in primitives analysed. In a small program it can outweigh all else."""
        return self._interpreter.subdivision.spent // _SUBDIVISION_STEPS

    def value(self, var: Var) -> ValueSet:
        return self._known.values[var]

    def interval(self, var: Var) -> tuple[int | float, int | float] | None:
        """Of the finite elements. None if there are none."""
        value = self.value(var)
        if not value.has_finite:
            return None
        return (value.lo + 0.0, value.hi + 0.0) if var.dtype.is_float else (value.lo, value.hi)

    def channels(self, var: Var) -> tuple[Array, Array]:
        """`interval` by position, as f64 arrays that broadcast against `var`. lo > hi if there is nothing."""
        lo, hi = self.value(var).ends
        return np.asarray(lo), np.asarray(hi)

    def row_sum(self, var: Var, axis: int) -> float | None:
        """Bounds Σ|x| over the finite elements of each row along `axis`."""
        total = mass(
            self.value(var), axis % len(var.shape), self._program.bounds.interval(var.shape[axis])[1]
        )
        return total if np.isfinite(total) else None

    def may_be_nan(self, var: Var) -> bool:
        return bool(self.value(var).flags & NAN)

    def may_be_infinite(self, var: Var) -> bool:
        return bool(self.value(var).flags & INFINITE)

    def may_be_tainted(self, var: Var) -> bool:
        return bool(self.value(var).flags & TAINTS)

    def is_void(self, var: Var) -> bool:
        """Whether it has elements, and none of them is ever computed untainted."""
        return not self.value(var).is_possible and 0 not in var.shape

    def may_fault(self, var: Var) -> bool:
        return any(kind in self._known.hazards.get(var, ()) for kind in faults_of(var))

    def _findings(self) -> Iterator[Finding]:
        program, known = self._program, self._known
        harmful = harmful_hazards(program, known, self._interpreter.subdivision)
        explainer = Explainer(program, known)
        spoilers: dict[Var, str] = {}  # the open node for whose sake a value's range leaves elements out
        for var in program.vars:
            spoiler = next((spoilers[x] for x in var.operands if x in spoilers), None) if spoilers else None
            is_open = False
            for kind in hazards_of(var) + faults_of(var):
                if (var, kind) in harmful:
                    is_open = True
                    yield Finding(kind, var.node, var, False, *explainer.hazard(var, kind))
                elif kind in known.hazards.get(var, ()):
                    yield Finding(kind, var.node, var, True, _HARMLESS)
                else:
                    yield Finding(
                        kind, var.node, var, True, _ECHO.format(spoiler) if spoiler else _IMPOSSIBLE
                    )
            if (spoiler or is_open) and (self.may_be_tainted(var) or self.is_void(var)):
                spoilers[var] = spoiler or var.node
        for check in program.checks:
            if check.role not in (Role.REQUIREMENT, Role.CLAIM):
                continue
            if not (check.settled or check in self._interpreter.proved):
                yield Finding(check.code, check.node, check, False, explainer.check(check), check.fix)
            elif isinstance(check.condition, Var) and check.condition in spoilers:
                yield self._behind(check, check.condition, spoilers[check.condition])
            else:
                yield Finding(check.code, check.node, check, True, f"{check.message}.")

    def _behind(self, check: Check, condition: Var, spoiler: str) -> Finding:
        """Of a check that holds of the elements which an open hazard leaves untainted."""
        if check.role is Role.CLAIM and self.is_void(condition):
            message = f"{check.message}, but {spoiler} goes wrong for every element that this is about."
            return Finding(check.code, check.node, check, False, message, f"Mend {spoiler} first.")
        message = f"{check.message}, and that holds wherever nothing goes wrong at {spoiler}."
        return Finding(check.code, check.node, check, True, message)


def analyze(program: Program) -> Ranges:
    return Ranges(program)
