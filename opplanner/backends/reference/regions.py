"""Runs branches and loops. Taint counts at their borders, and ends the run there."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opplanner.ir import Array, Var, faults_of
from opplanner.ir.primitives import Block
from opplanner.shapes import evaluate_shape

_ELEMENTS_A_STEP = 1000  # take about as long as it does to start a primitive


class Interpreter(Protocol):
    roots: set[Var]
    sizes: Mapping[str, int]
    values: dict[Var, Array]
    taints: dict[Var, Any]
    stops: list[Var]

    def run(self, block: Block | None) -> bool: ...


class TooManySteps(Exception):
    """A loop has used up its `Allowance`."""


@dataclass
class Allowance:
    """Of primitives run in loops, for a caller that chose the inputs and must not wait for ever."""

    most: int
    spent: int = 0


_ALLOWANCE: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def allowing(steps: int) -> Iterator[Allowance]:
    allowance = Allowance(steps)
    token = _ALLOWANCE.set(allowance)
    try:
        yield allowance
    finally:
        _ALLOWANCE.reset(token)


def run_region(run: Interpreter, region: Var) -> list[Array] | None:
    """Its results, or None if the run ends inside."""
    values = run.values
    if _stops(run, (var for block in region.blocks for var in block.entry)):
        return None
    block = next((block for block in region.blocks if values[block.guard]), region.blocks[0])
    if block.count:
        return _loop(run, block, int(values[block.count]) if values[block.guard] else 0)
    return [values[var] for var in block.results] if _once(run, block, _sinks(block)) else None


def _loop(run: Interpreter, block: Block, count: int) -> list[Array] | None:
    assert block.counter is not None
    values, sinks, allowance = run.values, _sinks(block), _ALLOWANCE.get()
    states = [values[state.operands[0]] for state in block.states]
    rows: dict[Var, list[Array]] = {var: [] for var in block.results[len(states) :]}
    work = sum(1 + math.prod(evaluate_shape(x.shape, run.sizes)) // _ELEMENTS_A_STEP for x in block.vars)
    for index in range(count):
        if allowance:
            allowance.spent += work
            if allowance.spent > allowance.most:
                raise TooManySteps
        values[block.counter] = np.array(index, np.int64)
        values.update(zip(block.states, states, strict=True))
        if not _once(run, block, sinks):
            return None
        states = [values[var] for var in block.results[: len(states)]]
        for var, stack in rows.items():
            stack.append(values[var])
        if block.proceed and not values[block.proceed]:
            break
    return states + [
        np.array(rows[var], var.dtype.numpy).reshape(len(rows[var]), *evaluate_shape(var.shape, run.sizes))
        for var in block.results[len(states) :]
    ]


def _sinks(block: Block) -> list[Var]:
    indices = (operand for var in block.vars if faults_of(var) for operand in var.operands[1:])
    return [*block.exit, *block.requirements, *indices]


def _once(run: Interpreter, block: Block, sinks: list[Var]) -> bool:
    if not run.run(block) or _stops(run, sinks):
        return False
    run.stops += [x for x in block.requirements if x in run.roots and not run.values[x].all()]
    return not run.stops


def _stops(run: Interpreter, sinks: Iterable[Var]) -> bool:
    if taints := run.taints:
        run.stops += [var for var in sinks if var in taints]
    return bool(run.stops)
