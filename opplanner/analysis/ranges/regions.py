"""Ranges in branches and loops: a block is analysed under its guard, and a loop under an invariant."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import permutations
from typing import Any, Protocol

from opplanner.analysis.ranges import conditions
from opplanner.analysis.ranges.facts.flags import SPECIAL, TAINTS
from opplanner.analysis.ranges.facts.size_ends import between, ends_of
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, full, join, meet, only, span
from opplanner.analysis.ranges.invariants import Widening, compounded, drifted
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.subdivision import Subdivision
from opplanner.analysis.ranges.rules.data_movement import joined
from opplanner.ir import Check, DType, Prim, Program, Var
from opplanner.ir.primitives import Block

_UNROLLED = 32  # iterations that are followed one by one, if a loop can make no more
_JOINS, _NARROWINGS, _MOST_PASSES = 3, 2, 64
# Loops in loops multiply the passes, so the search ends at this depth, where a state may hold anything.
_DEEPEST_SEARCH = 3


class Interpreter(Protocol):
    program: Program
    state: AbstractState
    subdivision: Subdivision
    proved: set[Check]
    fact_sizes: int

    def run(self, variables: Sequence[Var], block: Block | None = None) -> None: ...


def analyse(interpreter: Interpreter, region: Var, variables: Sequence[Var]) -> None:
    """Gives values to the vars in `region`, and notes in `state.given` its own and its results'."""
    state = interpreter.state
    inside = [var for var in variables if region.blocks[0].guard.index < var.index < region.index]
    if region.blocks[0].count:
        results = _Loop(interpreter, region.blocks[0], inside).results()
    else:
        taken = [found for block in region.blocks if (found := _branch(interpreter, block, inside))]
        results = [joined(parts, state.bounds) for parts in zip(*taken, strict=True)]
        results = results or [NOTHING] * len(region.blocks[0].results)
    # A run ends where taint meets a border. It is passed on only to say what later proofs depend on.
    taints = reduce(int.__or__, (state.values[x].flags & TAINTS for x in region.operands))
    state.given[region] = [join(value, only(taints)) for value in (span(0, 0, whole=True), *results)]


def _branch(interpreter: Interpreter, block: Block, inside: Sequence[Var]) -> list[ValueSet] | None:
    with _scope(interpreter, block):
        is_taken = _suppose(interpreter, block.guard)
        interpreter.run(inside, block)
        results = [interpreter.state.value(var) for var in block.results]
    if not is_taken:
        _never_runs(interpreter, block)
    return results if is_taken else None


class _Loop:
    def __init__(self, interpreter: Interpreter, block: Block, inside: Sequence[Var]) -> None:
        assert block.count is not None
        self.interpreter, self.state, self.block, self.inside = interpreter, interpreter.state, block, inside
        self.count = self.state.value(block.count)
        self.most = self.count.hi if self.count.has_finite else 0

    def results(self) -> list[ValueSet]:
        state, block = self.state, self.block
        assert block.counter is not None
        ceiling = ends_of(self.count)[1] - 1 if self.most > 0 else 0
        counter = meet(between(0, ceiling, state.bounds), span(0, max(self.most - 1, 0), whole=True))
        state.given[block.counter] = [counter]
        before = [_plain(state.value(var.operands[0])) for var in block.states]
        may_skip = state.value(block.guard).zero or not self.count.lo >= 1
        with _scope(self.interpreter, block):
            runs = _suppose(self.interpreter, block.guard) and self.most > 0
            first = [_plain(state.value(var.operands[0])) for var in block.states]
        invariant = self._invariant(first) if runs else before
        with _scope(self.interpreter, block):
            self._run(invariant)
            handed_on = [state.value(var).plain() for var in block.results]
            drifts = self._drifts(first, self.most)
        if not runs:
            _never_runs(self.interpreter, block)
            return before + [NOTHING] * (len(handed_on) - len(before))
        last = [meet(_plain(x), drift) for x, drift in zip(handed_on, drifts, strict=False)]
        return [join(x, y) if may_skip else x for x, y in zip(last, before, strict=True)] + handed_on[
            len(last) :
        ]

    def _invariant(self, first: list[ValueSet]) -> list[ValueSet]:
        """Holds the states at the start of every iteration."""
        dtypes = [var.dtype for var in self.block.states]
        depth = _loop_depth(self.block)
        joins = self.most if self.most <= _UNROLLED // depth**2 else _JOINS
        widenings, invariant, passes = list(map(Widening, dtypes)), first, 1
        # It holds the states of the first `passes` iterations.
        while passes < self.most:
            if depth > _DEEPEST_SEARCH or passes > _MOST_PASSES:
                return [full(dtype)._replace(flags=SPECIAL * dtype.is_float) for dtype in dtypes]
            after = self._after(first, invariant)
            if all(map(ValueSet.is_within, after, invariant)):
                for _ in range(_NARROWINGS if passes > joins else 0):
                    invariant, after = after, self._after(first, after)
                return list(map(meet, after, invariant))
            steps = zip(widenings, invariant, after, strict=True)
            invariant = [join(x, y) if passes <= joins else widen(x, y) for widen, x, y in steps]
            passes += 1
        return invariant

    def _after(self, first: list[ValueSet], states: list[ValueSet]) -> list[ValueSet]:
        """The states at the start of an iteration, if all those before it started in `states`."""
        with _trial(self.interpreter):
            self._run(states)
            drifts = self._drifts(first, self.most - 1)
            if self.block.proceed and not _suppose(self.interpreter, self.block.proceed):
                return first
            handed_on = (_plain(self.state.value(var)) for var in self.block.results)
            return [join(x, meet(y, drift)) for x, y, drift in zip(first, handed_on, drifts, strict=False)]

    def _run(self, states: Sequence[ValueSet]) -> None:
        _suppose(self.interpreter, self.block.guard)
        self.state.given.update((var, [x]) for var, x in zip(self.block.states, states, strict=True))
        self.interpreter.run(self.inside, self.block)

    def _drifts(self, first: Sequence[ValueSet], steps: int) -> list[ValueSet]:
        """Where each state lies after up to `steps` iterations, if they only scale it and add to it."""
        found = []
        for var, result, start in zip(self.block.states, self.block.results, first, strict=False):
            terms = (
                list(result.operands) if result.prim in (Prim.ADD, Prim.SUB) and not result.excused else []
            )
            step = None
            is_ours = not (self.state.freedoms and var.dtype.is_float)
            if is_ours and var in (terms if result.prim is Prim.ADD else terms[:1]):
                terms.remove(var)
                step = self.state.value(terms[0])
            if step is None and (parts := self._factor_and_term(var, result)):
                found.append(compounded(start, *parts, steps, var.dtype))
            else:
                found.append(drifted(start, step, result.prim is Prim.SUB, steps, var.dtype))
        return found

    def _factor_and_term(self, var: Var, result: Var) -> tuple[ValueSet, ValueSet] | None:
        """Where `result` is factor·`var` + term, or else `var` as it was: the memory of an LSTM."""

        def is_plain(step: Var, prim: Prim) -> bool:
            is_ours = step.within is self.block and not step.excused and step not in self.state.wrapping
            return step.prim is prim and step.dtype in (DType.F32, DType.F64) and is_ours

        if is_plain(result, Prim.SELECT) and result.operands[2] is var:
            result = result.operands[1]
        for product, term in permutations(result.operands) if is_plain(result, Prim.ADD) else ():
            for state, factor in permutations(product.operands) if is_plain(product, Prim.MUL) else ():
                if state is var:
                    return self.state.value(factor), self.state.value(term)
        return None


def _plain(value: ValueSet) -> ValueSet:
    return span(value.lo, value.hi, value.zero, value.gap, value.whole, value.flags & SPECIAL)


def _loop_depth(block: Block | None) -> int:
    return (
        0 if block is None or block.region is None else bool(block.count) + _loop_depth(block.region.within)
    )


def _suppose(interpreter: Interpreter, condition: Var) -> bool:
    """False if it is never true. Where it is tainted, the run has ended."""
    state = interpreter.state
    state.subject = condition
    found = conditions.consequences(state, condition, is_assumed=True)
    for var, value in found or ():
        state.constrain_term(var, value)
    return found is not None


def _never_runs(interpreter: Interpreter, block: Block) -> None:
    for var in block.vars:
        interpreter.state.hazards.pop(var, None)
        interpreter.state.cite(block.guard, *filter(None, [block.count]), subject=var)
        for inner in var.blocks:
            _never_runs(interpreter, inner)
    interpreter.proved.update(x for x in interpreter.program.checks if x.condition in block.requirements)


def _tables(interpreter: Interpreter) -> list[Any]:
    """All that the analysis has learnt, but for the numbers of terms, which stay good."""
    holders = interpreter, interpreter.state, interpreter.state.terms
    return [
        table
        for holder in holders
        for name, table in vars(holder).items()
        if isinstance(table, dict | set)
        and name not in ("_numbers", "_lemmas", "input_ranges", "leeways", "learnt")
    ]


@contextmanager
def _trial(interpreter: Interpreter) -> Iterator[None]:
    """A pass under a guess at the invariant, of which nothing may stay."""
    saved = [(table, table.copy()) for table in _tables(interpreter)]
    subdivision, interpreter.subdivision = interpreter.subdivision, Subdivision(interpreter.state, False)
    fact_sizes = interpreter.fact_sizes
    yield
    interpreter.subdivision, interpreter.fact_sizes = subdivision, fact_sizes
    for table, before in saved:
        table.clear()
        table.update(before)


@contextmanager
def _scope(interpreter: Interpreter, block: Block) -> Iterator[None]:
    """What is learnt holds only where `block` runs, so all that stays is about its own vars and checks."""
    citations = interpreter.state.citations
    saved = [(x, x.copy()) for x in _tables(interpreter) if isinstance(x, dict) and x is not citations]
    yield
    for table, before in saved:
        own = {key: x for key, x in table.items() if key not in before and isinstance(key, Var | Check)}
        table.clear()
        table.update(before | own)
