"""Takes a condition apart into cases, each of them a conjunction of linear inequalities."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import networkx as nx
import numpy as np

from opplanner.analysis.linear.assembly import CONSTANT, Ref
from opplanner.analysis.linear.extraction import Extraction, Labels
from opplanner.analysis.linear.layers import SOURCE, Edge, Rounding, Sum
from opplanner.analysis.linear.network import Network, Problem
from opplanner.ir import Array, DType, Prim, Var, views
from opplanner.ir.primitives import REDUCTIONS, VIEWS, only_widens
from opplanner.numerics.intervals import Interval

_MAX_CASES, _MAX_MARGINS, _MAX_DEPTH = 4096, 256, 48
_PER_TERM = 15_000  # steps
_LARGEST = {Prim.OR, Prim.MAX, Prim.REDUCE_MAX}
_LEAST = {Prim.AND, Prim.MIN, Prim.REDUCE_MIN}


class Term(NamedTuple):
    """One element of a layer times a sign, or a number."""

    layer: int
    place: float  # the number itself, for `CONSTANT`
    sign: int = 1


class Inequality(NamedTuple):
    """a + offset ≤ b. Bounds have margins, so `is_strict` counts only where two of these plainly clash."""

    a: Term
    b: Term
    offset: int
    is_strict: bool


Cases: TypeAlias = list[tuple[Any, ...]]  # any of these, each of which is all of its members
ALWAYS: Cases = [()]


def either(a: Cases, b: Cases) -> Cases:
    return ALWAYS if () in a or () in b else a + b


def both(a: Cases, b: Cases) -> Cases:
    """Too many cases are cut down by leaving one side out, which only takes in more."""
    return [x + y for x in a for y in b] if len(a) * len(b) <= _MAX_CASES else a


class CaseAnalysis:
    """Gives, for each element, cases that take in every input at which it has some truth."""

    def __init__(self, extraction: Extraction) -> None:
        self._extraction, self._ranges = extraction, extraction.ranges
        self._flush = extraction.roundings.flush

    def failures(self, condition: Var, labels: Labels) -> Cases:
        found = self._truth(condition, labels, False, 0, is_assumed=False)
        return ALWAYS if found is None else _any(found.flat)

    def assumed(self, condition: Var, labels: Labels) -> Cases:
        found = self._truth(condition, labels, True, 0, is_assumed=True)
        return ALWAYS if found is None else reduce(both, found.flat)

    def outside(self, var: Var, labels: Labels, lo: float, hi: float) -> Cases:
        """Takes in the inputs at which an element is less than `lo` or more than `hi`."""
        cases: Cases = []
        value, offset = self._ranges.value(var), int(not var.dtype.is_float)
        for end, is_high in [(lo, False)] * (value.lo < lo) + [(hi, True)] * (value.hi > hi):
            if end == 0 and var.prim is Prim.SUB and self._is_plain(var):
                # Rounding does not turn the sign of a difference.
                a, b = var.operands[:: -1 if is_high else 1]
                if (found := self._ordered(a, b, labels, is_strict=True)) is not None:
                    cases = either(cases, _any(found.flat))
                    continue
            if (terms := self._terms(var, labels, is_high, 0)) is None:
                return ALWAYS
            limit = [(Term(CONSTANT, end),)]
            pairs = ((limit, x) if is_high else (x, limit) for x in terms.flat)
            cases = either(cases, _any(_at_most(a, b, offset) for a, b in pairs))
        return cases

    def problem(self, cases: Cases) -> Problem | None:
        """None if the cases are too many. It has no margins if none of them can occur."""
        if len(cases) > _MAX_CASES or () in cases:
            return None
        layers = self._extraction.out.layers()
        whole = layers[SOURCE].limits
        boxes, box_of = {b"": (whole.lo, whole.hi)}, []
        places: dict[Inequality, int] = {}
        rows = []
        for case in dict.fromkeys(cases):
            lo, hi = self._box([x for x in case if _bounds_source(x)], whole)
            if (lo > hi).any() or _is_circular(case):
                continue
            key = b"" if lo is whole.lo else lo.tobytes() + hi.tobytes()
            boxes[key] = lo, hi
            box_of.append(key)
            rest = [x for x in dict.fromkeys(case) if not _bounds_source(x)][:_MAX_MARGINS]
            rows.append([places.setdefault(x, len(places)) for x in rest or case[:1]])
        numbers = {key: number for number, key in enumerate(dict.fromkeys(box_of or [b""]))}
        layers[last := max(layers) + 1] = self._margins(list(places))
        width = max(map(len, rows), default=1)
        margins = np.array([row + row[:1] * (width - len(row)) for row in rows], int).reshape(-1, width)
        ends = Interval(*(np.stack([boxes[key][side] for key in numbers]) for side in (0, 1)))
        return Problem(
            Network(layers, [last]), margins, ends, np.array([numbers[key] for key in box_of], int)
        )

    def _box(self, inequalities: list[Inequality], whole: Interval) -> tuple[Array, Array]:
        lo, hi = whole.lo.copy(), whole.hi.copy()
        for a, b, offset, _ in inequalities:
            x, direction, limit = (a, a.sign, b) if a.layer == SOURCE else (b, -b.sign, a)
            end, place = limit.place * limit.sign * x.sign, int(x.place)
            if self._flush and abs(end) <= 4 * self._flush:
                end = direction * 8 * self._flush
            if direction > 0:
                hi[place] = min(hi[place], end - offset)
            else:
                lo[place] = max(lo[place], end + offset)
        return (whole.lo, whole.hi) if (lo == whole.lo).all() and (hi == whole.hi).all() else (lo, hi)

    def _margins(self, inequalities: list[Inequality]) -> Sum:
        """a + offset − b of each. At most one side is a number, and the offset is 0 unless it is whole."""
        bias = np.array([x.offset for x in inequalities], float)
        terms = []
        for side, sign in ((0, 1.0), (1, -1.0)):
            layers, places, signs = np.array([x[side] for x in inequalities], float).reshape(-1, 3).T
            bias += np.where(layers == CONSTANT, sign * signs * places, 0)
            for layer in np.unique(layers[layers != CONSTANT]):
                index = np.where(layers == layer, places, 0).astype(int)
                terms.append((Edge(int(layer), index), sign * signs * (layers == layer)))
        return Sum(terms, bias, Rounding(0, 4 * self._flush))

    def _truth(self, var: Var, labels: Labels, truth: bool, depth: int, is_assumed: bool) -> Array | None:
        """Of a bool, or an integer that is 0 or 1. None says nothing, for all elements."""
        value = self._ranges.value(var)
        if (shape := self._shape(var, labels, depth)) is None:
            return None
        if value.lo == value.hi and not value.flags and not is_assumed:
            return _filled(shape, ALWAYS if bool(value.lo) == truth else [])

        def inner(operand: Var, labels: Labels, truth: bool = truth) -> Array | None:
            ends = self._ranges.value(operand)
            is_truth = not operand.dtype.is_float and 0 <= ends.lo <= ends.hi <= 1
            return self._truth(operand, labels, truth, depth + 1, is_assumed) if is_truth else None

        if var.prim is Prim.NOT and var.dtype is DType.BOOL:
            return inner(var.operands[0], labels, not truth)
        if var.prim not in (Prim.LT, Prim.LE, Prim.EQ):
            return self._through(var, labels, truth, inner)
        a, b = var.operands
        is_count = var.prim is Prim.LT and self._ranges.value(a).is_only(0)  # as `any` and `all` are made
        if is_count and (counted := inner(b, labels)) is not None:
            return counted
        if var.prim is Prim.EQ:
            strict = not truth
            sides = self._ordered(a, b, labels, strict), self._ordered(b, a, labels, strict)
            return _joined(both if truth else either, sides)
        return self._ordered(*((a, b) if truth else (b, a)), labels, (var.prim is Prim.LT) == truth)

    def _is_plain(self, var: Var) -> bool:
        flagged = any(self._ranges.value(x).flags for x in var.operands)
        return self._extraction.follows_its_rule(var) and not flagged

    def _ordered(self, a: Var, b: Var, labels: Labels, is_strict: bool) -> Array | None:
        low, high = self._terms(a, labels, False, 0), self._terms(b, labels, True, 0)
        if low is None or high is None:
            return None
        offset = int(is_strict and not a.dtype.is_float)
        return _joined(lambda x, y: _at_most(x, y, offset, is_strict and not self._flush), (low, high))

    def _terms(self, var: Var, labels: Labels, is_high: bool, depth: int) -> Array | None:
        """`var` is beyond a limit, upward or downward, only if all the terms of one of these cases are."""
        if self._shape(var, labels, 0) is None or (ref := self._extraction.ref(var, labels)) is None:
            return None
        found = None
        if depth < 4 and self._is_plain(var) and not ref.is_constant:
            deeper = depth + (var.prim not in VIEWS)
            if var.prim is Prim.ABS and var.dtype.is_float:
                if (x := self._extraction.ref(var.operands[0], labels)) is not None:
                    found = _joined(either if is_high else both, (_each(x, 1), _each(x, -1)))
            elif var.prim not in (Prim.AND, Prim.OR) and (var.prim is not Prim.CAST or only_widens(var)):
                found = self._through(var, labels, is_high, lambda x, at: self._terms(x, at, is_high, deeper))
        return _each(ref, 1) if found is None else found

    def _through(
        self, var: Var, labels: Labels, is_high: bool, inner: Callable[[Var, Labels], Array | None]
    ) -> Array | None:
        """Through a step that picks one of its operand's elements."""
        extraction, prim = self._extraction, var.prim
        is_view = prim in VIEWS or (prim is Prim.GATHER and all(x.data is not None for x in var.operands[1:]))
        if not extraction.follows_its_rule(var) or not (
            is_view or prim in _LARGEST or prim in _LEAST or prim is Prim.CAST
        ):
            return None
        parts = []
        for position, operand in enumerate(var.operands[: 1 if is_view else None]):
            passed = extraction.operand_labels(var, labels, position)
            parts.append(None if passed is None else inner(operand, passed))
        join = either if (prim in _LARGEST) == is_high else both
        if len(parts) == 2:
            return _joined(join, parts)
        (x,), start = parts, extraction.fixed(var.start)
        if x is None or prim is Prim.CAST:
            return x
        if prim in REDUCTIONS:
            return np.asarray(np.frompyfunc(join, 2, 1).reduce(x, var.axis, keepdims=True))
        if start is None or any(index.prim is not Prim.CONSTANT for index in var.operands[1:]):
            return None
        places = np.arange(x.size).reshape(x.shape)
        operands = [places, *(index.array for index in var.operands[1:])]
        moved = views.RULES[prim](var, operands, extraction.shape_of(var, labels) or (), start)
        return x.ravel()[moved.ravel()].reshape(moved.shape)

    def _shape(self, var: Var, labels: Labels, depth: int) -> tuple[int, ...] | None:
        shape = self._extraction.shape_of(var, labels)
        if shape is None or depth > _MAX_DEPTH or (size := int(np.prod(shape, dtype=object))) > _MAX_CASES:
            return None
        self._extraction.budget.charge(_PER_TERM * (size + 4))
        return shape if self._extraction.budget.left > 0 else None


def _any(alternatives: Iterable[Cases]) -> Cases:
    cases = list(chain.from_iterable(alternatives))
    return ALWAYS if () in cases else cases


def _filled(shape: tuple[int, ...], cases: Cases) -> Array:
    array = np.empty(shape, object)
    array.fill(cases)
    return array


def _each(ref: Ref, sign: int) -> Array:
    array = np.empty(ref.array.size, object)
    for position, place in enumerate(ref.array.ravel().tolist()):
        array[position] = [(Term(ref.layer, place, sign),)]
    return array.reshape(ref.array.shape)


def _joined(join: Callable[[Cases, Cases], Cases], parts: Iterable[Array | None]) -> Array | None:
    a, b = parts
    if a is None or b is None:
        return None if join is not both else b if a is None else a
    return np.asarray(np.frompyfunc(join, 2, 1)(a[..., None], b[..., None]))[..., 0]


def _at_most(low: Cases, high: Cases, offset: int, is_strict: bool = False) -> Cases:
    if len(low) * len(high) > _MAX_CASES:
        return ALWAYS
    cases = []
    for pairs in ([(a, b) for a in xs for b in ys] for xs in low for ys in high):
        numbers = [(a, b) for a, b in pairs if a.layer == b.layer == CONSTANT]
        is_possible = all(a.place * a.sign + offset <= b.place * b.sign for a, b in numbers)
        if is_possible and not (is_strict and any(a == b for a, b in pairs)):
            cases.append(
                tuple(Inequality(a, b, offset, is_strict) for a, b in pairs if (a, b) not in numbers)
            )
    return cases


def _is_circular(case: tuple[Inequality, ...]) -> bool:
    """Whether it has a < b, and also a chain of orders from b to a."""
    orders: nx.DiGraph[Term] = nx.DiGraph([(x.a, x.b) for x in case] if len(case) <= 64 else [])
    return any(x.is_strict and x.a in orders and nx.has_path(orders, x.b, x.a) for x in case)


def _bounds_source(inequality: Inequality) -> bool:
    return {inequality[0].layer, inequality[1].layer} == {SOURCE, CONSTANT}
