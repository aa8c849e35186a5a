"""Finds the value of every `Var`, in one pass from the inputs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from opplanner.analysis.element_bounds import stated_bounds
from opplanner.analysis.leeway import Leeway, leeways
from opplanner.analysis.ranges import conditions, regions
from opplanner.analysis.ranges.departures import depart
from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.loosening import flushed
from opplanner.analysis.ranges.facts.value_set import ANYTHING, NOTHING, ValueSet, constrained, meet
from opplanner.analysis.ranges.registry import RULES, SUBDIVISION, Lemma, Stage
from opplanner.analysis.ranges.relations.narrowing import Constraints
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import Subdivision
from opplanner.analysis.ranges.relations.value_numbering import ValueNumbering
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Check, Prim, Program, Role, Var, faults_of
from opplanner.ir.freedoms import Freedom
from opplanner.ir.primitives import POINTWISE, Block
from opplanner.ir.program import needed_for

_FACT_BUDGET = 1 << 23  # of `Fact.size` for one program: past it, later values keep no positional facts
_TRUSTED_EVIDENCE = ("axiom", "exhaustive", "derived")


class Learnt(NamedTuple):
    """What another method has shown of a value's untainted elements, and what that leans on."""

    value: ValueSet
    premises: tuple[Hashable, ...]


def interpret(
    program: Program, lemmas: Sequence[Lemma], learnt: Mapping[Var, Learnt], subdivides: bool
) -> "Interpreter":
    """Assumptions come first, and twice: the second time, what they say is known from the inputs on."""
    assumed = needed_for(
        check.condition
        for check in program.checks
        if check.role is Role.ASSUMPTION and isinstance(check.condition, Var)
    )
    lemmas = [lemma for lemma in lemmas if program.arithmetic.freedoms <= lemma.tolerates]
    first_pass = Interpreter(program, lemmas, (Role.ASSUMPTION,))
    first_pass.run(assumed)
    interpreter = Interpreter(program, lemmas, tuple(_ON_CHECK))
    if not subdivides:
        interpreter.subdivision = Subdivision(interpreter.state, is_used=False)
    interpreter.assumed, interpreter.contradicted = first_pass.assumed, first_pass.contradicted
    interpreter.state.citations, interpreter.learnt = first_pass.state.citations, learnt
    interpreter.run(dict.fromkeys((*assumed, *program.vars)))
    for check in program.checks:
        if check.role is Role.CLAIM and isinstance(check.condition, Var):
            interpreter.state.subject = check
            interpreter.judge(check, check.condition)
    # Whether a hazard reaches a requirement must not be decided by assuming that requirement.
    interpreter.state.constraints.clear()
    return interpreter


class Interpreter:
    def __init__(self, program: Program, lemmas: Sequence[Lemma], roles: Sequence[Role]) -> None:
        self.program = program
        terms, freedoms = ValueNumbering(program.bounds, leeways(program)), program.arithmetic.freedoms
        self.state = AbstractState(program.bounds, program.ranges, terms, freedoms)
        self.subdivision = Subdivision(self.state, is_used=freedoms <= SUBDIVISION.tolerates)
        self.unspecified: dict[Var, str] = {}  # what the runtime, or our rule for it, says nothing of
        self.assumed: dict[Var, ValueSet] = {}
        self.learnt: Mapping[Var, Learnt] = {}
        self.operands: dict[Var, Sequence[ValueSet]] = {}  # where they were sharper than the stored values
        self.proved: set[Check] = set()
        self.contradicted: list[Check] = []  # assumptions that no input can meet
        self._lemmas = _by_primitive(tuple(lemmas))
        self.fact_sizes = 0
        self._checks: dict[Var, list[Check]] = {}
        self._requirements: dict[str, list[Check]] = {}  # by node
        self._judged: set[Check] = set()
        for role, check in product(roles, program.checks):
            if isinstance(check.condition, Var) and check.role is role:
                self._checks.setdefault(check.condition, []).append(check)
                if check.role is Role.REQUIREMENT:
                    self._requirements.setdefault(check.node, []).append(check)

    def run(self, variables: Iterable[Var], block: Block | None = None) -> None:
        """Those of `variables` that are directly in `block`. The others are run with their REGION."""
        variables = list(variables)
        for var in variables:
            if var.within is not block:
                continue
            if var.blocks:
                regions.analyse(self, var, variables)
            self._evaluate(var)
            for check in self._checks.get(var, ()):
                self.state.subject = check
                _ON_CHECK[check.role](self, check, var)

    def _evaluate(self, var: Var) -> None:
        state, is_empty = self.state, 0 in var.shape
        state.subject = var
        before, after, stored = self._lemmas[var.prim]
        operands = [state.value(operand) for operand in var.operands]
        if is_empty:
            operands = [operand.plain() for operand in operands]  # no position is left to have facts
        transfer = state.transfer(var)
        transfer.operands = operands
        self._apply(before, transfer)
        transfer.result = RULES[var.prim].apply(state, transfer)
        is_opaque = False
        if is_empty:
            transfer.result = Result(NOTHING, transfer.result.hazards if faults_of(var) else {})
        else:
            self._apply(after, transfer)
            is_opaque = bool(transfer.leeway.freedoms) and self._depart(transfer)
        value, hazards = transfer.result
        if var in self.assumed:
            value = constrained(value, self.assumed[var], var.dtype)
        if learnt := self.learnt.get(var):
            value = constrained(learnt.value._replace(flags=value.flags), value, var.dtype)
            state.cite(*learnt.premises)
        state.values[var] = value = self._within_budget(value, operands) if value.facts else value
        if is_opaque:
            state.values[state.terms.add_opaque(var)] = value
            state.wrapping.add(var)
        else:
            state.terms.add(var, operands, value)
        state.values[var] = state.value(var)
        if transfer.was_excused and not var.dtype.is_float:
            state.wrapping.add(var)
        self._apply(() if is_opaque else stored, transfer)
        if var in state.citations:
            self.operands[var] = transfer.operands
        if hazards:
            state.hazards[var] = hazards
            if var.prim in POINTWISE:
                self._subdivide(var)

    def _depart(self, transfer: Transfer) -> bool:
        var, leeway = transfer.var, transfer.leeway
        if leeway.unspecified or not leeway.freedoms <= RULES[var.prim].tolerates:
            self.unspecified[var] = leeway.unspecified or var.prim
        return depart(self.state, transfer, var in self.unspecified)

    def _apply(self, lemmas: Sequence[Lemma], transfer: Transfer) -> None:
        for lemma in lemmas:
            if lemma.apply(self.state, transfer):
                self.state.cite(lemma)

    def _within_budget(self, value: ValueSet, operands: Sequence[ValueSet]) -> ValueSet:
        shared = operands[0].facts if operands else {}
        added = sum(fact.size for kind, fact in value.facts.items() if fact is not shared.get(kind))
        self.fact_sizes += added
        return value.plain() if added and self.fact_sizes > _FACT_BUDGET else value

    def _subdivide(self, var: Var) -> None:
        state = self.state
        if found := self.subdivision.run(
            state.terms.own(var), lambda result: set(result.hazards), Constraints()
        ):
            state.cite(SUBDIVISION)
            state.values[var] = meet(state.values[var], found[0])
            state.hazards[var] = {
                kind: taint for kind, taint in state.hazards[var].items() if kind in found[1]
            }

    def judge(self, check: Check, condition: Var) -> None:
        def may_fail(result: Result) -> set[Hashable]:
            return {check} if result.value.zero else set()

        state, element = self.state, self.state.terms.own(condition)
        if not state.value(condition).zero:
            self.proved.add(check)
        elif self.subdivision.run(element, may_fail, Constraints()):
            state.cite(SUBDIVISION)
            self.proved.add(check)

    def _require(self, check: Check, condition: Var) -> None:
        """Proved or guarded, it holds in every run that returns. Only later steps may lean on that."""
        self.judge(check, condition)
        self._judged.add(check)
        if check not in self.proved:
            for var, value in conditions.consequences(self.state, condition) or ():
                self.state.constrain_term(var, value)

    def _assume(self, check: Check, condition: Var) -> None:
        state = self.state
        if state.values[condition].flags & TAINTS:
            return
        found = conditions.consequences(state, condition, is_assumed=True)
        if found is None and check not in self.contradicted:
            self.contradicted.append(check)
        for var, value in found or ():
            value = self._as_read(var, value)
            state.constrain_term(var, value)
            if not state.values[var].is_within(value):
                state.cite(*state.sources.get(state.terms.keys[var][0], ()), subject=var)
            self.assumed[var] = meet(self.assumed.get(var, value), value)
        for source, bounds in stated_bounds(condition):
            known = self.assumed.get(source, ANYTHING)
            if sharper := conditions.within_bounds(source, meet(known, state.values[source]), bounds):
                state.cite(check, subject=source)
                self.assumed[source] = self._as_read(source, sharper)

    def _as_read(self, var: Var, value: ValueSet) -> ValueSet:
        """An assumption that keeps an input from 0 does not keep it from being flushed."""
        if Freedom.FLUSH not in self.state.freedoms or not var.dtype.is_float:
            return value
        return flushed(value, Leeway(frozenset({Freedom.FLUSH})).underflow(var.dtype))

    def _provide(self, check: Check, condition: Var) -> None:
        state, values, node = self.state, self.program.values, self.program.nodes.get(check.node)
        requirements = self._requirements.get(check.node, [])
        if not node or check.evidence not in _TRUSTED_EVIDENCE or not self._judged.issuperset(requirements):
            return
        # The evidence for a fact is about our own floats.
        in_floats = any(
            values[name].dtype.is_float for name in (*node.inputs, *node.outputs) if name in values
        )
        if not state.values[condition].zero or (state.freedoms and in_floats):
            return
        inputs = [values[name] for name in node.inputs if name]
        # A constant that only decides a shape, as a resize's scales do, is no part of the program.
        inputs = [x for x in inputs if x in state.values or x.prim is not Prim.CONSTANT or not _is_finite(x)]
        if any(var.dtype.is_float and state.values.get(var, ANYTHING).flags for var in inputs):
            return
        state.cite(*requirements, *(var for var in inputs if var in state.values))
        # A fact is about the first result, before any rounding to a narrower dtype.
        results = [values[name] for name in node.outputs[:1] if name]
        for var in results:
            results += var.operands if var.prim is Prim.CAST and var.index > condition.index else ()
        is_clean = not state.values[condition].flags
        for var, value in conditions.consequences(state, condition, stops=results) or ():
            if var in results or (is_clean and results and var.index > results[-1].index):
                if not state.values[var].flags & TAINTS:
                    state.constrain_term(var, value)
                untainted = value._replace(flags=value.flags | TAINTS)
                if not state.values[var].is_within(untainted):
                    state.cite(check, subject=var)
                state.values[var] = constrained(state.values[var], untainted, var.dtype)


def _is_finite(constant: Var) -> bool:
    return bool(np.isfinite(constant.array).all())


@cache
def _by_primitive(lemmas: tuple[Lemma, ...]) -> dict[Prim, list[list[Lemma]]]:
    """Then by stage."""
    return {
        prim: [[x for x in lemmas if x.stage is stage and prim in x.prims] for stage in Stage]
        for prim in Prim
    }


# In this order where checks share a condition. Claims wait for the end, as nothing leans on them.
_ON_CHECK = {
    Role.ASSUMPTION: Interpreter._assume,
    Role.REQUIREMENT: Interpreter._require,
    Role.FACT: Interpreter._provide,
}
