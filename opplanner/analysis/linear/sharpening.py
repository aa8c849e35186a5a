"""Asks the linear method about what intervals leave open, and hands the answers to the range analysis."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from opplanner.analysis.element_bounds import ElementBounds, input_bounds, stated_bounds
from opplanner.analysis.findings import Finding
from opplanner.analysis.linear.branching import Outcome, decide
from opplanner.analysis.linear.budget import PER_PRIMITIVE, SECOND, Budget, Effort, Sharpened
from opplanner.analysis.linear.cases import CaseAnalysis, both
from opplanner.analysis.linear.extraction import Extraction, Labels, labellings
from opplanner.analysis.linear.layer_ranges import layer_ranges
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Network, Problem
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


class _Posed(NamedTuple):
    question: Question
    extraction: Extraction
    problem: Problem
    assumptions: list[Check]  # that its cases take in


def sharpen(program: Program, ranges: Ranges, effort: Effort, claims: Sequence[Finding] = ()) -> Sharpened:
    """`claims` are the findings of other analyses that use the ranges."""
    if (
        effort.steps < _FEWEST_STEPS
        or not program.arithmetic.freedoms <= ACCOUNTED_FOR
        or ranges.contradicted
    ):
        return Sharpened(ranges)
    with np.errstate(all="ignore"):
        return _Sharpening(program, ranges, effort).run(claims)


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
        self._cut_short: set[Question] = set()
        self._settled: set[Question] = set()  # asking again would gain nothing

    def run(self, claims: Sequence[Finding]) -> Sharpened:
        """In rounds, since the values after an open hazard can be modelled only once it is gone."""
        program, result, budget = self._program, self._result, self._budget
        for turn in count():
            open_findings = (finding for finding in (*result.ranges.findings, *claims) if not finding.proved)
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
        result.spent, result.is_cut_short = budget.spent, bool(self._cut_short)
        return result

    @cached_property
    def _inputs(self) -> Mapping[str, ElementBounds]:
        return input_bounds(self._program)

    def _ask(self, question: Question, budget: Budget) -> bool:
        """Tries one element, then one row, then the whole. Returns whether it learnt something of use."""
        self._settled.add(question)
        attempts, gained = labellings(question.var, self._program), False
        for labels in attempts:
            extraction = self._extraction(budget)
            if question.is_open_ended:
                gained |= self._measure(question.var, labels, extraction, budget.share(0.5).at_most(SECOND))
            elif posed := self._posed(question, labels, extraction):
                may_retry = labels != attempts[-1] and (extraction.is_lossy or posed.assumptions)
                outcome = self._decided(posed, budget.share(0.3) if may_retry else budget)
                self._cut_short.discard(question)
                if outcome.is_cut_short:
                    self._cut_short.add(question)
                    self._settled.discard(question)
                if outcome.proved:
                    self._make_room(question, labels, outcome.clearance, budget)
                    return True
                self._note_suspects(extraction, outcome.suspects)
            if not (extraction.is_lossy or self._assumptions) or budget.left < _FEWEST_STEPS:
                break
        return gained

    def _extraction(self, budget: Budget) -> Extraction:
        return Extraction(self._program, self._result.ranges, self._inputs, budget)

    def _measure(self, var: Var, labels: Labels, extraction: Extraction, budget: Budget) -> bool:
        if (ref := extraction.ref(var, labels)) is None or ref.layer <= SOURCE:
            return False
        network = Network(extraction.out.layers(), [ref.layer])
        if not network.is_modest or ref.layer in network.shallow:
            return False
        boxes = layer_ranges(network, budget.share(0.5), [ref.layer])
        if not boxes[ref.layer].size[0, ref.array].max() < 0.7 * self._known(var).largest:
            return False
        self._learn_ranges(extraction, boxes)
        self._learn(var, _value_set(var, boxes[ref.layer], ref.array))
        return True

    def _make_room(self, question: Question, labels: Labels, clearance: float, budget: Budget) -> None:
        """Tries for half of the room that the attack saw, at about the cost of the proof so far."""
        if question.wants_room and question.var.dtype.is_float and 0 < clearance < math.inf:
            ends = Interval(np.array(question.lo + clearance / 2), np.array(question.hi - clearance / 2))
            bolder = Question(question.var, *map(float, _in_dtype(ends, question.var.dtype)))  # type: ignore[arg-type]
            if posed := self._posed(bolder, labels, self._extraction(budget)):
                self._decided(posed, budget.at_most(budget.spent + SECOND // 50))

    def _posed(self, question: Question, labels: Labels, extraction: Extraction) -> _Posed | None:
        var, lo, hi, _ = question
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
        problem = analysis.problem(cases)
        return _Posed(question, extraction, problem, used) if problem and problem.network.is_modest else None

    def _decided(self, posed: _Posed, budget: Budget) -> Outcome:
        question, outcome = posed.question, decide(posed.problem, budget, self._effort.announce)
        if outcome.proved:
            self._learn_ranges(posed.extraction, outcome.boxes)
            value = TRUE if question.is_condition else by_channel(question.lo, question.hi)
            self._learn(question.var, value, posed.assumptions)
        return outcome

    def _note_suspects(self, extraction: Extraction, points: Array) -> None:
        refs = extraction.refs.items()
        places = {x.name: ref.array for (x, _), ref in refs if x.prim is Prim.INPUT and ref.layer == SOURCE}
        if places and len(self._result.suspects) < _MAX_SUSPECTS:
            self._result.suspects += [{name: point[at] for name, at in places.items()} for point in points]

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


def _value_set(var: Var, box: Interval, places: Array) -> ValueSet:
    lo, hi = box.lo[0, places], box.hi[0, places]
    for axis, size in enumerate(var.shape):
        if not isinstance(size, int) or lo.size > MAX_CHANNELS or not var.dtype.is_float:
            lo, hi = lo.min(axis, keepdims=True), hi.max(axis, keepdims=True)
    return by_channel(*_in_dtype(Interval(lo, hi), var.dtype))


def _in_dtype(ends: Interval, dtype: DType) -> Interval:
    """Rounded outward: the range rules take the ends of floats for values of their dtype."""
    return Interval(rounded_down(ends.lo, dtype), -rounded_down(-ends.hi, dtype)) if dtype.is_float else ends
