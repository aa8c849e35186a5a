"""Turns guards into the fewest tests that miss nothing.

A float hazard leaves a NaN or an infinity, and most arithmetic keeps those. So one test for finiteness,
where the data is small, stands for a whole chain. That test would also fire on an infinity that belongs
there, such as a mask's; such vars get an exact test of their own. A wrong guess costs only a replay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from opplanner.ir import Prim, Range, Var, faults_of, hazards_of
from opplanner.ir.mapped import release_pages
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.program import consumers_in
from opplanner.schedule.guards import Guards
from opplanner.schedule.instructions import Op
from opplanner.shapes import Bounds

Conditions: TypeAlias = tuple[tuple[Var, bool], ...]

_MAX_CONDITIONS = 4
# These sets only save tests and replays: a primitive that is in none of them has its operands tested.
_SUMS = frozenset({Prim.REDUCE_SUM, Prim.REDUCE_PROD, Prim.REDUCE_M2, Prim.MATMUL})
_EXTREMES = frozenset({Prim.REDUCE_MAX, Prim.REDUCE_MIN})
_REORDERING = frozenset({Prim.RESHAPE, Prim.TRANSPOSE})
_KEEPING = _SUMS | _REORDERING | {Prim.ADD, Prim.SUB, Prim.MUL, Prim.NEG, Prim.ABS, Prim.SQRT, Prim.CAST}
_SATURATING = _SUMS | {Prim.EXP, Prim.TANH, Prim.ERF, Prim.SIGMOID}


class GuardTest(NamedTuple):
    op: Op
    range: Range | None = None
    only_where: Conditions = ()  # elsewhere a SELECT drops the element; a kernel may ignore these


class _Special(IntEnum):
    """What a var holds on ordinary data."""

    NOTHING = 0
    INFINITY = 1
    NAN = 2


def place_guards(
    order: Sequence[Var], outputs: Iterable[Var], guards: Guards, ranges: Mapping[Var, Range], bounds: Bounds
) -> dict[Var, list[GuardTest]]:
    """`order` holds all that runs, and `ranges` those of the inputs to test."""
    tests: dict[Var, list[GuardTest]] = defaultdict(list)
    conditions = [check.condition for check in guards.checks if isinstance(check.condition, Var)]
    for condition in dict.fromkeys(conditions):
        tests[condition].append(GuardTest(Op.TEST_TRUE))
    must_be_finite: set[Var] = set()
    for var, limits in ranges.items():
        if needs_only_finiteness(var, limits):
            must_be_finite.add(var)
        elif _is_narrow(var, limits):
            tests[var].append(GuardTest(Op.TEST_RANGE, limits))
    guarded = [var for var in order if var in guards.hazards and hazards_of(var)]
    if not guarded and not must_be_finite:
        return dict(tests)

    consumers = consumers_in(order)
    live_out = set(outputs)
    selected = _selections(order, consumers, {*live_out, *conditions})
    special = _specials(order, ranges)
    for var in guarded:
        exact = var.prim in POINTWISE and (special[var] or var in selected)
        if var.dtype.is_float and not exact:
            must_be_finite.add(var)
        else:
            tests[var].append(GuardTest(Op.TEST_HAZARD, only_where=selected.get(var, ())))

    covered_by: dict[Var, Var] = {}  # a user whose test is nearly free, and stands for the var's own
    free = set(must_be_finite)
    for var in reversed(order):
        for user in consumers[var]:
            if user in free and not special[user] and user not in selected and _keeps(user, var, bounds):
                covered_by[var] = user
        if any(user.prim in _EXTREMES for user in consumers[var]):  # which see every bit anyway
            covered_by.pop(var, None)
            free.update([var] * (var.prim in POINTWISE))
        if var in covered_by or var.prim in _SUMS or (var in live_out and var.prim in POINTWISE):
            free.add(var)
    for var in order:
        if var in must_be_finite and var in covered_by:
            must_be_finite.add(covered_by[var])
        elif var in must_be_finite:
            tests[var].append(GuardTest(Op.TEST_FINITE))
    return dict(tests)


def needs_only_finiteness(source: Var, limits: Range) -> bool:
    """The test of such an input may be left to a later value."""
    return source.dtype.is_float and limits.finite and not _is_narrow(source, limits)


def _is_narrow(source: Var, limits: Range) -> bool:
    return limits.lo > source.dtype.lowest or limits.hi < source.dtype.highest


def _keeps(user: Var, operand: Var, bounds: Bounds) -> bool:
    """Whether `user` has an element that is not finite whenever `operand` has."""
    if user.prim is Prim.MATMUL and not all(bounds.le(1, size) for size in user.shape):
        return False
    return user.dtype.is_float and (
        user.prim in _KEEPING or (user.prim is Prim.DIV and operand is user.operands[0])
    )


def _selections(
    order: Sequence[Var], consumers: Mapping[Var, list[Var]], sinks: set[Var]
) -> dict[Var, Conditions]:
    """For vars that reach the rest of the program only through a branch of a SELECT, its condition."""
    selected: dict[Var, Conditions] = {}

    def through(user: Var, operand: Var) -> Conditions:
        if user.prim not in POINTWISE or (faults_of(user) and operand is user.operands[1]):
            return ()
        conditions = selected.get(user, ())
        if user.prim is Prim.SELECT and user.operands.count(operand) == 1 and operand is not user.operands[0]:
            return ((user.operands[0], operand is user.operands[1]), *conditions)[:_MAX_CONDITIONS]
        return conditions

    for var in reversed(order):
        if var not in sinks and consumers[var]:
            first, *others = (through(user, var) for user in consumers[var])
            if common := tuple(item for item in first if all(item in other for other in others)):
                selected[var] = common
    return selected


def _specials(order: Sequence[Var], ranges: Mapping[Var, Range]) -> dict[Var, _Special]:
    special: dict[Var, _Special] = {}
    for var in order:
        level = max((special[operand] for operand in var.operands), default=_Special.NOTHING)
        if not var.dtype.is_float or (var.prim in _SATURATING and level is _Special.INFINITY):
            level = _Special.NOTHING
        elif var.prim is Prim.CONSTANT and not np.isfinite(var.array).all():
            level = _Special.NAN if np.isnan(var.array).any() else _Special.INFINITY
        elif var.prim is Prim.INPUT and (var not in ranges or not ranges[var].finite):
            level = _Special.NAN
        special[var] = level
        if var.prim is Prim.CONSTANT:
            release_pages(var.array)
    return special
