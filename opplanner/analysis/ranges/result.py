"""What the range analysis gives its users."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from opplanner.analysis.findings import Finding
from opplanner.analysis.ranges.derivation import Derivation, Derivations
from opplanner.analysis.ranges.facts.balls import row_sum_bound
from opplanner.analysis.ranges.facts.channels import box_of
from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, TAINTS
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.interpreter import Learnt, interpret
from opplanner.analysis.ranges.messages import Explainer
from opplanner.analysis.ranges.registry import LEMMAS, Lemma
from opplanner.analysis.ranges.taint import harmful_hazards
from opplanner.ir import Array, Check, Program, Property, Role, Var, faults_of, hazards_of

_SUBDIVISION_STEPS = 8  # cost about as much as one primitive
OUTSIDE_CONTRACT = "outside-contract"
_IMPOSSIBLE = "It cannot happen for any input in the domain."
_CONDITIONAL = "It cannot happen, unless something has gone wrong at {} before."
_WHEREVER = ", and that holds wherever nothing goes wrong at {}."
_HARMLESS = "Where it happens, its result is discarded."


class Ranges:
    """Facts about untainted elements, in every run in the domain that meets the operators' requirements."""

    def __init__(
        self,
        program: Program,
        lemmas: Sequence[Lemma] = LEMMAS,
        learnt: Mapping[Var, Learnt] | None = None,
        subdivides: bool = True,
    ) -> None:
        self._program = program
        with np.errstate(all="ignore"):
            self._interpreter = interpret(program, lemmas, learnt or {}, subdivides)
        self._state = self._interpreter.state
        self._taint_sources: dict[Var, Finding] = {}  # the open hazard behind a value's range

    @cached_property
    def findings(self) -> list[Finding]:
        """One for each hazard and fault of each `Var`, and for each requirement and claim."""
        with np.errstate(all="ignore"):
            return list(self._findings())

    def derivation(self, finding: Finding) -> Derivation:
        return self.derivations.of(finding)

    def conditional_on(self, finding: Finding) -> Finding | None:
        """An earlier open finding, if this one is proved only for where that does not occur."""
        if not finding.proved:
            return None
        return self._upstream_hazard(finding.about) or self.derivations.open_requirement(finding)

    def conditional_message(self, finding: Finding, cause: Finding) -> str:
        """The finding's message, which owns up to `conditional_on`."""
        if finding.message in (_IMPOSSIBLE, conditional := _CONDITIONAL.format(cause.node)):
            return conditional
        if finding.message.endswith(clause := _WHEREVER.format(cause.node)):
            return finding.message
        return finding.message.removesuffix(".") + clause

    @property
    def unused_assumptions(self) -> list[Check]:
        return self.derivations.unused_assumptions()

    @cached_property
    def derivations(self) -> Derivations:
        return Derivations(self._program, self._interpreter, self.findings)

    @property
    def contradicted(self) -> list[Check]:
        """Assumptions that no input in the domain meets. All else is then proved of nothing."""
        return self._interpreter.contradicted

    @property
    def subdivision_cost(self) -> int:
        """So far, in primitives analysed. In a small program it can outweigh all else."""
        return self._interpreter.subdivision.spent // _SUBDIVISION_STEPS

    def value(self, var: Var) -> ValueSet:
        return self._state.values[var]

    def interval(self, var: Var) -> tuple[int | float, int | float] | None:
        """Of the finite elements. None if there are none."""
        value = self.value(var)
        if not value.has_finite:
            return None
        return (value.lo + 0.0, value.hi + 0.0) if var.dtype.is_float else (value.lo, value.hi)

    def channels(self, var: Var) -> tuple[Array, Array]:
        """`interval` by position, as f64 arrays that broadcast against `var`. lo > hi if there is nothing."""
        lo, hi = box_of(self.value(var))
        return np.asarray(lo), np.asarray(hi)

    def row_sum(self, var: Var, axis: int) -> float | None:
        """Bounds Σ|x| over the finite elements of each row along `axis`."""
        total = row_sum_bound(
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

    def may_wrap(self, var: Var) -> bool:
        """Whether an excused hazard may have changed this integer."""
        return var in self._state.wrapping

    def may_fault(self, var: Var) -> bool:
        return any(kind in self._state.hazards.get(var, ()) for kind in faults_of(var))

    def _findings(self) -> Iterator[Finding]:
        program, state = self._program, self._state
        harmful = harmful_hazards(program, state, self._interpreter.subdivision)
        explainer = Explainer(program, state)
        for var in program.vars:
            upstream, first_open = self._upstream_hazard(var), None
            for kind in hazards_of(var) + faults_of(var):
                if (var, kind) in harmful:
                    yield (finding := Finding(kind, var.node, var, False, *explainer.hazard(var, kind)))
                    first_open = first_open or finding
                elif kind in state.hazards.get(var, ()):
                    yield Finding(kind, var.node, var, True, _HARMLESS)
                else:
                    message = _CONDITIONAL.format(upstream.node) if upstream else _IMPOSSIBLE
                    yield Finding(kind, var.node, var, True, message)
            if (source := upstream or first_open) and (self.may_be_tainted(var) or self.is_void(var)):
                self._taint_sources[var] = source
        for var, name in self._interpreter.unspecified.items():
            message = f"The runtime {program.arithmetic.name} says nothing of what {name} gives."
            fix = f"Give {name} a tolerance in a contract file of your own, and pass that to --runtime."
            yield Finding(OUTSIDE_CONTRACT, var.node, var, False, message, fix)
        for check in program.checks:
            if check.role not in (Role.REQUIREMENT, Role.CLAIM):
                continue
            if not (check.settled or check in self._interpreter.proved):
                yield Finding(check.code, check.node, check, False, explainer.check(check), check.fix)
            elif isinstance(check.condition, Var) and (upstream := self._upstream_hazard(check)):
                yield self._conditional(check, check.condition, upstream.node)
            else:
                yield Finding(check.code, check.node, check, True, f"{check.message}.")

    def _upstream_hazard(self, about: Var | Check | Property) -> Finding | None:
        """The open hazard whose tainted elements are left out of the ranges that this is judged by."""
        if not self._taint_sources:
            return None
        judged = (
            about.operands
            if isinstance(about, Var)
            else [about.condition if isinstance(about, Check) else about.var]
        )
        return next(
            (self._taint_sources[x] for x in judged if isinstance(x, Var) and x in self._taint_sources), None
        )

    def _conditional(self, check: Check, condition: Var, node: str) -> Finding:
        """Of a check that holds of the elements which an open hazard leaves untainted."""
        if check.role is Role.CLAIM and self.is_void(condition):
            message = f"{check.message}, but {node} goes wrong for every element that this is about."
            return Finding(check.code, check.node, check, False, message, f"Mend {node} first.")
        message = check.message + _WHEREVER.format(node)
        return Finding(check.code, check.node, check, True, message)


def analyze(program: Program) -> Ranges:
    return Ranges(program)
