"""Turns the values that lead to a question into a network, as far back as a budget allows.

An axis can be kept whole, or given a label: the network then holds one element along it, at an index that is
arbitrary, but the same wherever the label recurs. So a named size needs no value, and a pointwise formula on
a large tensor is a network of a few numbers.
"""

import heapq
import math
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from opplanner.analysis.element_bounds import ElementBounds
from opplanner.analysis.linear.assembly import CONSTANT, Assembly, Ref
from opplanner.analysis.linear.budget import Budget
from opplanner.analysis.linear.layers import SOURCE, Rounding
from opplanner.analysis.linear.relaxations import Relu
from opplanner.analysis.linear.roundings import Roundings
from opplanner.analysis.linear.rules import RULES, Use
from opplanner.analysis.ranges import Ranges
from opplanner.analysis.ranges.facts.axes import shared_axes
from opplanner.ir import Array, Prim, Program, Var
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.views import MOVES
from opplanner.numerics import arrays
from opplanner.numerics.intervals import Interval
from opplanner.shapes import Size

Labels: TypeAlias = tuple[int | None, ...]
Part: TypeAlias = tuple[Var, Labels]

_LARGEST_FLOAT, _LARGEST_INTEGER = 1e60, 2**52
_PER_PART, _PER_ELEMENT, _PER_WEIGHT = 150_000, 60, 8  # steps
_MOST_STEPS = 10**8
_PASSES = 12  # a network may cost one such share of the budget to make: the rest is for using it


class Extraction:
    def __init__(
        self, program: Program, ranges: Ranges, inputs: Mapping[str, ElementBounds], budget: Budget
    ) -> None:
        self.program, self.ranges, self.out = program, ranges, Assembly()
        self.roundings = Roundings(program)
        self.refs: dict[Part, Ref] = {}
        self._has_dropped = False  # something that a label stood in the way of
        self._inputs, self.budget = inputs, budget
        self._room = min(budget.left / _PASSES, _MOST_STEPS)

    @property
    def is_lossy(self) -> bool:
        """Whether fewer labels might give a network that knows more."""
        return self._has_dropped or len(self.refs) > len({var for var, _ in self.refs})

    def fixed(self, size: Size) -> int | None:
        lo, hi = (size, size) if isinstance(size, int) else self.program.bounds.interval(size)
        return int(lo) if lo == hi else None

    def shape_of(self, var: Var, labels: Labels) -> tuple[int, ...] | None:
        """None unless each axis that is kept whole has a known length, and there are elements."""
        sizes = [self.fixed(size) if x is None else 1 for size, x in zip(var.shape, labels, strict=True)]
        return tuple(size or 0 for size in sizes) if all(sizes) else None

    def operand_labels(self, var: Var, labels: Labels, position: int) -> Labels | None:
        """None where an element's operands do not keep its labelled indices."""
        shared = shared_axes(var, position)
        may_drop = var.prim in (Prim.BROADCAST, Prim.MATMUL) or (var.prim is Prim.GATHER and position > 0)
        passed: list[int | None] = [None] * len(var.operands[position].shape)
        for axis, label in enumerate(labels):
            if axis in shared:
                passed[shared[axis]] = label
            elif label is not None and not may_drop:
                self._has_dropped = True
                return None
        return tuple(passed)

    def ref(self, var: Var, labels: Labels) -> Ref | None:
        """None if `var` may hold anything but modest, untainted numbers, or is too large."""
        if (var, labels) not in self.refs:
            if not self._is_ordinary(var, labels) or (price := self._price(var, labels)) > self._room:
                return None
            self._spend(price)
            for part, operands in sorted(self._plan(var, labels).items(), key=lambda x: x[0][0].index):
                self.refs[part] = self._built(*part, operands)
        return self.refs[var, labels]

    def limits(self, var: Var, labels: Labels) -> Interval:
        """What the range analysis knows, for each element."""
        value = self.ranges.value(var)
        ends: list[tuple[Any, Any]] = [self.ranges.channels(var), (float(value.lo), float(value.hi))]
        ends += [self._inputs[var.name]] if var.prim is Prim.INPUT and var.name in self._inputs else []
        box: Any = np.full((2, *(self.shape_of(var, labels) or ())), np.inf)
        box[0] = -np.inf
        for lo, hi in ends:
            self._has_dropped |= any(np.any(_over_labels(np.ptp, end, labels)) for end in (lo, hi))
            box[0] = np.maximum(box[0], _over_labels(np.min, lo, labels))
            box[1] = np.minimum(box[1], _over_labels(np.max, hi, labels))
        return Interval(box[0, ...], box[1, ...])

    def follows_its_rule(self, var: Var) -> bool:
        return self.roundings.is_modelled(var) and not (
            self.ranges.may_wrap(var) or self.ranges.may_fault(var)
        )

    def _is_ordinary(self, var: Var, labels: Labels) -> bool:
        value = self.ranges.value(var)
        modest = value.largest <= (_LARGEST_FLOAT if var.dtype.is_float else _LARGEST_INTEGER)
        return bool(
            value.has_finite and modest and not value.flags and self.shape_of(var, labels) is not None
        )

    def _price(self, var: Var, labels: Labels) -> float:
        elements = math.prod(self.shape_of(var, labels) or ())
        return _PER_PART + elements * (_PER_WEIGHT if var.is_constant or var.prim in MOVES else _PER_ELEMENT)

    def _spend(self, steps: float) -> None:
        self._room -= steps
        self.budget.charge(steps)

    def _plan(self, root: Var, labels: Labels) -> dict[Part, list[Part]]:
        """The new parts, nearest first, each with its operands. A leaf has none."""
        plan: dict[Part, list[Part]] = {(root, labels): []}
        order = count()
        pending = [(0, next(order), root, labels)]
        while pending:
            *_, var, labels = heapq.heappop(pending)
            operands = self._operands(var, labels)
            fresh = [part for part in dict.fromkeys(operands) if part not in plan and part not in self.refs]
            if (price := sum(self._price(*part) for part in fresh)) <= self._room:
                self._spend(price)
                plan[var, labels] = operands
                for part in fresh:
                    plan[part] = []
                    # Constants come first, so that the budget never ends half way to some weights.
                    heapq.heappush(
                        pending, (-math.inf if part[0].is_constant else -part[0].index, next(order), *part)
                    )  # type: ignore[misc]
        return plan

    def _operands(self, var: Var, labels: Labels) -> list[Part]:
        if var.prim not in RULES or not self.follows_its_rule(var) or self._is_one_number(var):
            return []
        parts = []
        for position, operand in enumerate(var.operands):
            passed = self.operand_labels(var, labels, position)
            if passed is None or not self._is_ordinary(operand, passed):
                return []
            parts.append((operand, passed))
        return parts if self.fixed(var.start) is not None else []

    def _is_one_number(self, var: Var) -> bool:
        return bool(self.ranges.value(var).lo == self.ranges.value(var).hi)

    def _built(self, var: Var, labels: Labels, operands: list[Part]) -> Ref:
        shape = self.shape_of(var, labels) or ()
        if self._is_one_number(var):
            return Ref(CONSTANT, np.broadcast_to(float(self.ranges.value(var).lo), shape))
        if var.prim is Prim.CONSTANT and self.roundings.leeway(var).narrowest(var.dtype) is var.dtype:
            lo, hi = (_over_labels(end, var.array, labels).astype(float) for end in (np.min, np.max))
            self._has_dropped |= not np.array_equal(lo, hi)
            return Ref(CONSTANT, lo) if np.array_equal(lo, hi) else self.out.leaf(Interval(lo, hi))
        ref, before = None, len(self.out)
        if operands:
            refs = [self.refs[part] for part in operands]
            ref = self._folded(var, refs) or RULES[var.prim](
                Use(
                    var,
                    shape,
                    self.fixed(var.start) or 0,
                    self.out,
                    self.ranges,
                    self.roundings,
                    self._sole_uses(var),
                ),
                *(self._as_read(var, ref, x) for x, ref in zip(var.operands, refs, strict=True)),
            )
        if ref is None:
            return self.out.leaf(self.limits(var, labels))
        # A ReLU is shared, also by values that come before whatever this one's range leans on.
        if ref.layer > before and not isinstance(layer := self.out[ref.layer], Relu):
            layer.limits = Interval(np.full(layer.size, -np.inf), np.full(layer.size, np.inf))
            layer.limits.lo[ref.array], layer.limits.hi[ref.array] = self.limits(var, labels)
        return ref

    def _folded(self, var: Var, refs: list[Ref]) -> Ref | None:
        """Pointwise steps on constants, where the arithmetic leaves them no choice."""
        if (
            var.prim not in POINTWISE
            or self.roundings.leeway(var).freedoms
            or not all(x.is_constant for x in refs)
        ):
            return None
        if self.roundings.flush and var.prim is not Prim.CAST:
            return None
        typed = [ref.array.astype(x.dtype.numpy) for x, ref in zip(var.operands, refs, strict=True)]
        result = arrays.cast(typed[0], var.dtype) if var.prim is Prim.CAST else arrays.apply(var.prim, *typed)
        return Ref(CONSTANT, np.asarray(result).astype(float))

    def _sole_uses(self, var: Var) -> list[bool]:
        return [len(self.program.consumers.get(x, ())) == 1 for x in var.operands]

    def _as_read(self, reader: Var, ref: Ref, operand: Var) -> Ref:
        """Where a runtime may flush inputs and constants. Sums of products allow for that themselves."""
        flush = self.roundings.flush
        if not flush or not operand.dtype.is_float or reader.prim in MOVES or reader.prim is Prim.MATMUL:
            return ref
        if ref.is_constant:
            may_flush = bool(((ref.array != 0) & (np.abs(ref.array) < flush)).any())
        else:
            may_flush = ref.layer == SOURCE or getattr(self.out[ref.layer], "selects", False)
        return self.out.sum([(ref, 1.0)], rounding=Rounding(0, flush)) if may_flush else ref


def labellings(var: Var, program: Program) -> list[Labels]:
    """One element, one row, and as much as has a known size."""
    ends = list(enumerate(map(program.bounds.interval, var.shape)))
    found = (
        tuple(None if lo == hi and (axis >= whole_from or lo == 1) else axis for axis, (lo, hi) in ends)
        for whole_from in (len(ends), len(ends) - 1, 0)
    )
    return list(dict.fromkeys(found))


def _over_labels(extreme: Any, ends: Any, labels: Labels) -> Array:
    ends = np.asarray(ends)
    axes = tuple(axis for axis, label in enumerate(labels) if label is not None and ends.ndim)
    return np.asarray(extreme(ends, axes, keepdims=True)) if axes else ends
