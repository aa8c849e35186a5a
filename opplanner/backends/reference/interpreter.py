"""Runs primitives in order, and follows each hazard's taint element by element."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from opplanner.backends.reference.hazards import fault_in, hazards_in, spread
from opplanner.backends.reference.regions import run_region
from opplanner.backends.reference.values import Matmul, compute, fma_chains
from opplanner.ir import Array, Hazard, Prim, Var, faults_of
from opplanner.ir.primitives import Block
from opplanner.ir.program import needed_for
from opplanner.ir.views import MOVES, move
from opplanner.shapes import evaluate, evaluate_shape

Taint: TypeAlias = tuple[Array | None, Array | None]
"""Marks of the hazards that last, and of those that IS_NAN clears. 0 is clean, and None is all clean.

A mark holds the hazard's number and its element. An earlier hazard has a larger mark, so that the
maximum of several is their root cause.
"""

Adjust: TypeAlias = Callable[[Var, Sequence[Array], Array], Array]
"""Gives a step's value in another arithmetic, from its operands and our own value."""

_CLEAN: Taint = (None, None)
_ELEMENT_BITS = 39
_FIRST = (1 << 24) - 1


@dataclass(frozen=True)
class Event:
    """One element at which a hazard or a fault occurred."""

    var: Var
    hazard: Hazard
    operands: Sequence[Array]
    result: Array  # for a fault, the operand that caused it
    element: int  # a flat index into `result`


@dataclass
class Trace:
    values: dict[Var, Array] = field(default_factory=dict)  # of the roots; after a fault, of those before it
    taints: dict[Var, Taint] = field(default_factory=dict)
    fault: Event | None = None
    # Where a region or a gate ended the run: tainted sinks, false requirements, or sizes that do not fit.
    stops: list[Var] = field(default_factory=list)
    _hazards: list[Event] = field(default_factory=list)

    def tainted(self, var: Var) -> Array:
        """A mask of the tainted elements of a root."""
        return np.broadcast_to(self._marks(var) > 0, self.values[var].shape)

    def hazards_reaching(self, roots: Iterable[Var]) -> list[Event]:
        """The root causes of the taint on `roots`, earliest first."""
        elements: dict[int, int] = {}
        for var in roots:
            marks = self._marks(var)
            marks = marks[marks > 0]
            while marks.size:
                mark = int(marks.max())
                elements.setdefault(_FIRST - (mark >> _ELEMENT_BITS), ~mark & ((1 << _ELEMENT_BITS) - 1))
                marks = marks[marks >> _ELEMENT_BITS != mark >> _ELEMENT_BITS]
        found = ((self._hazards[number], element) for number, element in sorted(elements.items()))
        return [Event(e.var, e.hazard, e.operands, e.result, element) for e, element in found]

    def _marks(self, var: Var) -> Array:
        lasting, clearable = (0 if x is None else x for x in self.taints.get(var, _CLEAN))
        return np.asarray(np.maximum(lasting, clearable))

    def _follow(self, var: Var, operands: Sequence[Array], sizes: Mapping[str, int], watched: bool) -> None:
        incoming = [self.taints.get(operand, _CLEAN) for operand in var.operands]
        taint = [_carried(var, [pair[kind] for pair in incoming], operands, sizes) for kind in (0, 1)]
        if var.prim is Prim.IS_NAN:
            taint[1] = None
        result = self.values[var]
        for hazard, mask, clearable in hazards_in(var, operands, result) if watched else ():
            top = (_FIRST - len(self._hazards) + 1 << _ELEMENT_BITS) - 1
            marks = np.where(mask, top - np.arange(result.size).reshape(result.shape), 0)
            earlier = taint[clearable]
            taint[clearable] = marks if earlier is None else np.maximum(earlier, marks)
            self._hazards.append(Event(var, hazard, operands, result, 0))
        if taint[0] is not None or taint[1] is not None:
            self.taints[var] = taint[0], taint[1]


def unadjusted(var: Var, operands: Sequence[Array], value: Array) -> Array:
    return value


def trace(
    roots: Iterable[Var],
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    *,
    watch: Collection[Var] | None = None,
    matmul: Matmul | None = None,
    memo: dict[Var, Array] | None = None,
    adjust: Adjust = unadjusted,
    gates: Mapping[Var, Callable[[Array], bool]] | None = None,
) -> Trace:
    """The values and taint of `roots`.

    `watch` limits whose hazards taint, `matmul` is a quicker equal of the primitive, and `memo` keeps clean
    constants from one call to the next. Each of `gates` sees the value of its root, may add to `sizes`, and
    says whether to go on.
    """
    run = Interpreter(set(roots), inputs, sizes, watch, matmul or fma_chains, memo, adjust)
    run.gates = gates or {}
    with np.errstate(all="ignore"):
        run.run(None)
    return run.outcome


class Interpreter:
    """A root inside a region keeps the value that it had last, and has none if its block never ran."""

    def __init__(
        self,
        roots: set[Var],
        inputs: Mapping[str, Array],
        sizes: Mapping[str, int],
        watch: Collection[Var] | None,
        matmul: Matmul,
        memo: dict[Var, Array] | None,
        adjust: Adjust,
    ) -> None:
        self.roots, self.sizes, self.outcome = roots, sizes, Trace()
        self.values, self.taints, self.stops = self.outcome.values, self.outcome.taints, self.outcome.stops
        self._adjust = adjust
        self.gates: Mapping[Var, Callable[[Array], bool]] = {}
        self._inputs, self._watch, self._matmul, self._memo = inputs, watch, matmul, memo
        self._results: dict[Var, list[Array]] = {}  # of each REGION
        steps = needed_for(roots)
        self._steps: dict[Block | None, list[Var]] = {}
        for var in steps:
            self._steps.setdefault(var.within if var.within and var.within.region else None, []).append(var)
        # What a block reads from outside, it may read again.
        last_use = {operand: var for var in steps for operand in var.operands}
        self._last_use = {x: var for x, var in last_use.items() if x.within is var.within and x not in roots}

    def run(self, block: Block | None) -> bool:
        """The vars of `block`, or else those outside all blocks. False once the run has ended."""
        values, taints = self.values, self.taints
        for var in self._steps.get(block, ()):
            if var.prim is Prim.REGION:
                if (results := run_region(self, var)) is None:
                    return False
                self._results[var], values[var] = results, np.array(False)
            elif var.prim is Prim.RESULT:
                values[var] = self._results[var.operands[0]][evaluate(var.start, {})]
            elif var.prim not in (Prim.STATE, Prim.COUNTER) and not self._compute(var):
                return False
            if var in self.gates and (var in taints or not self.gates[var](values[var])):
                self.stops.append(var)
                return False
            for operand in var.operands:
                if self._last_use.get(operand) is var:
                    values.pop(operand, None)
                    taints.pop(operand, None)
        return True

    def _compute(self, var: Var) -> bool:
        outcome, memo = self.outcome, self._memo
        values = outcome.values
        operands = [values[operand] for operand in var.operands]
        if (faults := faults_of(var)) and (fault := fault_in(var, operands)):
            outcome.fault = Event(var, faults[0], operands, operands[fault[0]], int(fault[1].argmax()))
            return False
        if var.prim is Prim.INPUT:
            values[var] = self._adjust(var, operands, np.asarray(self._inputs[var.name]))
        elif memo is not None and var in memo:
            values[var] = memo[var]
        else:
            values[var] = self._adjust(
                var, operands, np.asarray(compute(var, operands, self.sizes, self._matmul))
            )
            watched = self._watch is None or var in self._watch
            if watched or outcome.taints:
                outcome.taints.pop(var, None)
                outcome._follow(var, operands, self.sizes, watched)
            if memo is not None and var.is_constant and var not in outcome.taints:
                memo[var] = values[var]
        return True


def _carried(
    var: Var, marks: Sequence[Array | None], operands: Sequence[Array], sizes: Mapping[str, int]
) -> Array | None:
    if all(x is None for x in marks):
        return None
    filled = [
        np.broadcast_to(np.int64(0), x.shape) if m is None else m
        for m, x in zip(marks, operands, strict=True)
    ]
    if var.prim is Prim.SELECT:
        carried = np.maximum(filled[0], np.where(operands[0], filled[1], filled[2]))
    elif var.prim is Prim.GATHER:
        # A tainted index is a sink, and needs no carrying.
        carried = move(var, [filled[0], *operands[1:]], sizes)
    elif var.prim in MOVES:
        carried = move(var, filled, sizes)
    else:
        carried = spread(var, filled, operands, evaluate_shape(var.shape, sizes))
    return np.asarray(carried) if carried.any() else None
