"""Asks the linear method about what intervals leave open, and hands the answers to the range analysis."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count

import numpy as np

from opplanner.analysis.element_bounds import ElementBounds, input_bounds, stated_bounds
from opplanner.analysis.linear.bounds import whole_ranges
from opplanner.analysis.linear.branching import Outcome, decide
from opplanner.analysis.linear.budget import PER_PRIMITIVE, SECOND, Budget, Effort, Sharpened
from opplanner.analysis.linear.cases import CaseAnalysis, both
from opplanner.analysis.linear.extraction import Extraction, Labels
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.questions import Question, questions_for
from opplanner.analysis.linear.roundings import ACCOUNTED_FOR
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.channels import MAX_CHANNELS, by_channel
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.value_set import TRUE, ValueSet, constrained, full
from opplanner.analysis.ranges.interpreter import Learnt
from opplanner.ir import Array, Check, DType, Prim, Program, Role, Var
from opplanner.ir.program import needed_for
from opplanner.ir.views import MOVES
from opplanner.numerics.intervals import Interval
from opplanner.numerics.rounding import rounded_down

LINEAR = Justification("linear relations", "Linear relations")

_FEWEST_STEPS = SECOND // 200
_MAX_SUSPECTS = 16


def sharpen(program: Program, ranges: Ranges, effort: Effort) -> Sharpened:
    if (
        effort.steps < _FEWEST_STEPS
        or not program.arithmetic.freedoms <= ACCOUNTED_FOR
        or ranges.contradicted
    ):
        return Sharpened(ranges)
    with np.errstate(all="ignore"):
        return _Sharpening(program, ranges, effort).run()


class _Sharpening:
    def __init__(self, program: Program, ranges: Ranges, effort: Effort) -> None:
        self._program, self._effort, self._result = program, effort, Sharpened(ranges)
        self._budget = Budget(effort.steps) if effort.deadline is None else Budget(math.inf, effort.deadline)
        self._learnt: dict[Var, Learnt] = {}
        self._assumptions = {
            check: (check.condition, set(needed_for([check.condition])))
            for check in program.checks
            if check.role is Role.ASSUMPTION and isinstance(check.condition, Var)
        }
        self._settled: set[Question] = set()  # asking again would gain nothing

    def run(self) -> Sharpened:
        """In rounds, since the values after an open hazard can be modelled only once it is gone."""
        program, result, budget = self._program, self._result, self._budget
        for turn in count():
            open_findings = (finding for finding in result.ranges.findings if not finding.proved)
            asked = (q for finding in open_findings for q in questions_for(finding, program, result.ranges))
            questions = [q for q in dict.fromkeys(asked) if q not in self._settled]
            gained = False
            for place, question in enumerate(questions):
                if budget.left < _FEWEST_STEPS:
                    break
                before = budget.spent
                if self._ask(question, budget.share(max(1 / (len(questions) - place), 0.25))):
                    gained, result.useful = True, result.useful + budget.spent - before
            if gained:
                result.ranges = Ranges(program, learnt=dict(self._learnt))
                budget.charge(PER_PRIMITIVE * len(program.vars))
            if budget.left < _FEWEST_STEPS or not (gained or (questions and budget.is_timed and not turn)):
                break
        result.spent = budget.spent
        return result

    @cached_property
    def _inputs(self) -> Mapping[str, ElementBounds]:
        return input_bounds(self._program)

    def _ask(self, question: Question, budget: Budget) -> bool:
        """Tries one element, then one row, then the whole. Returns whether it learnt something of use."""
        self._settled.add(question)
        attempts, gained = list(dict.fromkeys(_labellings(question.var, self._program))), False
        for labels in attempts:
            part = budget if labels == attempts[-1] else budget.share(0.4)
            if question.is_open_ended:
                gained |= self._measure(question.var, labels, part.at_most(SECOND))
            elif self._answer(question, labels, part):
                return True
        return gained

    def _measure(self, var: Var, labels: Labels, budget: Budget) -> bool:
        extraction = Extraction(self._program, self._result.ranges, self._inputs, budget)
        if (ref := extraction.ref(var, labels)) is None or ref.layer <= SOURCE:
            return False
        if not (network := Network(extraction.out.layers(), [ref.layer])).is_modest:
            return False
        boxes = whole_ranges(network, budget, wanted=[ref.layer])
        if not boxes[ref.layer].size[0, ref.array].max() < 0.9 * self._known(var).largest:
            return False
        self._learn_ranges(extraction, boxes)
        self._learn(var, _value_set(var, boxes[ref.layer], ref.array))
        return True

    def _answer(self, question: Question, labels: Labels, budget: Budget) -> bool:
        outcome = self._decided(question, labels, budget)
        if outcome is None or not outcome.proved:
            return False
        if question.wants_room and question.var.dtype.is_float and 0 < outcome.clearance < math.inf:
            ends = Interval(
                np.array(question.lo + outcome.clearance / 2), np.array(question.hi - outcome.clearance / 2)
            )
            lo, hi = _in_dtype(ends, question.var.dtype)
            spare = budget.at_most(budget.spent + SECOND // 50)
            self._decided(Question(question.var, float(lo), float(hi)), labels, spare, keeps_suspects=False)
        return True

    def _decided(
        self, question: Question, labels: Labels, budget: Budget, keeps_suspects: bool = True
    ) -> Outcome | None:
        var, lo, hi, _ = question
        extraction = Extraction(self._program, self._result.ranges, self._inputs, budget)
        analysis = CaseAnalysis(extraction)
        cases = (
            analysis.failures(var, labels) if question.is_condition else analysis.outside(var, labels, lo, hi)
        )
        if () in cases or not extraction.out.has_source:
            return None
        used = []
        for check, condition, at in self._assumed_beside(var, labels, extraction):
            if () not in (given := analysis.assumed(condition, at)):
                cases = both(cases, given)
                used.append(check)
        if (problem := analysis.problem(cases)) is None or not problem.network.is_modest:
            return None
        outcome = decide(problem, budget, self._effort.announce)
        if outcome.is_cut_short:
            self._settled.discard(question)
        if outcome.proved:
            self._learn_ranges(extraction, outcome.boxes)
            self._learn(var, TRUE if question.is_condition else by_channel(lo, hi), used)
        elif keeps_suspects and len(self._result.suspects) < _MAX_SUSPECTS:
            sources = [(x.name, ref) for (x, _), ref in extraction.refs.items() if x.prim is Prim.INPUT]
            for point in outcome.suspects if sources else ():
                self._result.suspects.append(
                    {x: point[ref.array] for x, ref in sources if ref.layer == SOURCE}
                )
        return outcome

    def _assumed_beside(
        self, var: Var, labels: Labels, extraction: Extraction
    ) -> Iterator[tuple[Check, Var, Labels]]:
        """The assumptions on what `var` depends on. They hold at every index, and so at the labelled."""
        if any(var in cone for _, cone in self._assumptions.values()):
            return  # the ranges in an assumption may lean on what is in question
        reached = {x for x, _ in extraction.refs if not x.is_constant}
        for check, (condition, cone) in self._assumptions.items():
            free = [(size, label) for size, label in zip(var.shape, labels, strict=True) if label is not None]
            at: list[int | None] = []
            for size in condition.shape:
                match = next((pair for pair in free if pair[0] == size), None)
                free = [pair for pair in free if pair is not match]
                at.append(match and match[1])
            if not reached.isdisjoint(cone) and not _only_bounds_inputs(condition):
                yield check, condition, tuple(at)

    def _known(self, var: Var) -> ValueSet:
        return self._learnt[var].value if var in self._learnt else self._result.ranges.value(var)

    def _learn(self, var: Var, value: ValueSet, assumptions: Iterable[Check] = ()) -> None:
        before = self._learnt.get(var, Learnt(full(var.dtype), (LINEAR,)))
        sharper = constrained(value, before.value, var.dtype)
        if sharper.has_finite:
            self._learnt[var] = Learnt(sharper, (*before.premises, *assumptions))

    def _learn_ranges(self, extraction: Extraction, boxes: Mapping[int, Interval]) -> None:
        for (var, labels), ref in extraction.refs.items():
            if ref.layer > SOURCE and ref.layer in boxes and var.prim not in MOVES:
                lo, hi = (end[0, ref.array] for end in boxes[ref.layer])
                before = extraction.limits(var, labels)
                if (lo <= hi).all() and (hi - lo < 0.99 * (before.hi - before.lo)).any():
                    self._learn(var, _value_set(var, boxes[ref.layer], ref.array))


def _only_bounds_inputs(condition: Var) -> bool:
    """If so, the source's box has it all."""
    parts = [condition]
    for part in parts:
        parts += part.operands if part.prim is Prim.AND and len(parts) < 64 else ()
    return all(part.prim is Prim.AND or next(stated_bounds(part), None) for part in parts)


def _labellings(var: Var, program: Program) -> Iterator[Labels]:
    ends = [program.bounds.interval(size) for size in var.shape]
    for whole_from in (len(ends), len(ends) - 1, 0):
        yield tuple(
            None if lo == hi and (axis >= whole_from or lo == 1) else axis
            for axis, (lo, hi) in enumerate(ends)
        )


def _value_set(var: Var, box: Interval, places: Array) -> ValueSet:
    lo, hi = box.lo[0, places], box.hi[0, places]
    for axis, size in enumerate(var.shape):
        if not isinstance(size, int) or lo.size > MAX_CHANNELS or not var.dtype.is_float:
            lo, hi = lo.min(axis, keepdims=True), hi.max(axis, keepdims=True)
    return by_channel(*_in_dtype(Interval(lo, hi), var.dtype))


def _in_dtype(ends: Interval, dtype: DType) -> Interval:
    """Rounded outward: the range rules take the ends of floats for values of their dtype."""
    return Interval(rounded_down(ends.lo, dtype), -rounded_down(-ends.hi, dtype)) if dtype.is_float else ends
