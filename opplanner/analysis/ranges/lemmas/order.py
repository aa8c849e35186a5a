"""Shows that one element is at most another from how they were computed, as in x ≤ max(x)."""

import math

from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL, GREATER, LESS
from opplanner.analysis.ranges.facts.rounding import INF, unit
from opplanner.analysis.ranges.facts.value_set import constrained, span
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, matching
from opplanner.analysis.ranges.rules.constants import fields_of
from opplanner.analysis.ranges.rules.step_errors import step_error
from opplanner.analysis.ranges.rules.transfer import Result, Transfer
from opplanner.ir import Prim
from opplanner.numerics.rounding import rounded_down

_STEPS, _CANCELLING_STEPS = 12, 48
_MOVING = frozenset({Prim.SLICE, Prim.GATHER, Prim.RESHAPE, Prim.WINDOW})
_RISING = frozenset({Prim.SQRT, Prim.ISQRT, Prim.FLOOR, Prim.CEIL, Prim.ROUND})
# Only these can stand in a structural order to something else.
_ORDERED = frozenset(
    {
        Prim.MIN,
        Prim.MAX,
        Prim.REDUCE_MIN,
        Prim.REDUCE_MAX,
        Prim.REDUCE_SUM,
        Prim.CAST,
        Prim.ADD,
        Prim.SUB,
        Prim.ABS,
    }
)


def order_operands(state: AbstractState, transfer: Transfer) -> bool:
    transfer.order &= _order_between(state, *state.terms.operands(state.terms.own(transfer.var)))
    return transfer.order != ANY_ORDER


def equate_operands(state: AbstractState, transfer: Transfer) -> bool:
    """A product only asks whether it is a square, which takes no search."""
    transfer.order &= state.stated_order(*(state.terms.keys[operand] for operand in transfer.var.operands))
    return transfer.order == EQUAL


def limit_cancellation(state: AbstractState, transfer: Transfer) -> bool:
    """(p + q) − r with r ≤ p is at least q, but for the rounding of the sum."""
    total, taken = state.terms.operands(state.terms.own(transfer.var))
    total, (a, b) = state.terms.resolved(total), transfer.operands
    if total.var.prim is not Prim.ADD or total.var in state.wrapping or a.flags or b.flags:
        return False
    if (
        total.var.dtype is not transfer.dtype
        or taken.var.is_constant
        or state.leeway(total.var).varies
        or not a.has_finite
    ):
        return False
    terms = state.terms.operands(total)
    for p, q in (terms, terms[::-1]):
        rest = state.values[q.var]
        if rest.lo > 0 and not rest.flags and _Search(state, _CANCELLING_STEPS).at_most(taken, p):
            if not total.var.dtype.is_float:
                return transfer.limit_to(span(math.ceil(rest.lo), INF))
            relative, absolute = step_error(total.var, state.leeway(total.var))
            # Each margin is doubled, for the rounding of the difference and of these steps.
            least = rest.lo * (1 - 4 * unit(transfer.dtype)) - 2 * (relative * a.largest + 2 * absolute)
            is_plain = least > 0 and not state.leeway(transfer.var).varies
            return is_plain and transfer.limit_to(span(float(rounded_down(least, transfer.dtype)), INF))
    return False


def note_own_product(state: AbstractState, transfer: Transfer) -> bool:
    """A row times its own transpose is a sum of squares."""
    var, terms = transfer.var, state.terms
    if var.shape[-2:] != (1, 1) or len({len(x.shape) for x in var.operands}) > 1 or var.excused:
        return False
    row = terms.own(var.operands[0])
    column = Element(var.operands[1], (*row.labels[:-2], row.labels[-1], None))
    if terms.key(row) != terms.key(column):
        return False
    value, hazards = transfer.result
    natural = span(0, INF, flags=value.flags)
    transfer.result = Result(constrained(value, natural, var.dtype), hazards)
    return True


def _order_between(state: AbstractState, a: Element, b: Element) -> int:
    """How the two can compare, where both are untainted and neither is NaN."""
    order = state.stated_order(state.terms.key(a), state.terms.key(b))
    if order == EQUAL or a.var.is_constant or b.var.is_constant:
        return order
    if at_most(state, a, b):
        order &= ~GREATER
    elif at_most(state, b, a):
        order &= ~LESS
    return order


def at_most(state: AbstractState, a: Element, b: Element) -> bool:
    return _Search(state).at_most(a, b)


def row_axes(state: AbstractState, x: Element, reduction: Element) -> list[int | None] | None:
    """Where `reduction` takes in `x`: the labels of `x` that its row runs along."""
    member, sizes = state.terms.row(reduction)
    found = matching(state.terms.key(member), state.terms.key(x), sizes)
    if found is None or not state.is_never_empty(*(sizes[label] for label in sizes if label not in found)):
        return None
    return list(found.values())


class _Search:
    def __init__(self, state: AbstractState, steps: int = _STEPS) -> None:
        self.state, self.steps = state, steps

    def at_most(self, a: Element, b: Element) -> bool:
        state, terms = self.state, self.state.terms
        self.steps -= 1
        if self.steps < 0:
            return False
        if not state.stated_order(terms.key(a), terms.key(b)) & GREATER:
            return True
        if state.values[a.var].high <= state.values[b.var].low:
            return True
        a, b = terms.resolved(a), terms.resolved(b)
        if a.var in state.wrapping or b.var in state.wrapping:
            return False
        is_same_step = a.var.prim is b.var.prim and a.var.dtype is b.var.dtype
        if is_same_step and state.leeway(a.var) == state.leeway(b.var) and self._monotone(a, b):
            return True
        if self._picked_from_row(a, b, Prim.REDUCE_MAX) or self._picked_from_row(b, a, Prim.REDUCE_MIN):
            return True
        return (b.var.prim in _ORDERED and self._beyond(a, b, 1)) or (
            a.var.prim in _ORDERED and self._beyond(b, a, -1)
        )

    def _monotone(self, a: Element, b: Element) -> bool:
        """The same rounded operation, on operands that are in order."""
        if self.state.leeway(a.var).varies:
            return False
        xs, ys = self.state.terms.operands(a), self.state.terms.operands(b)
        if a.var.prim is Prim.CAST:
            return a.var.dtype.is_float and self.at_most(xs[0], ys[0])
        if a.var.prim is Prim.ADD:
            return self.at_most(xs[1], ys[1]) and self.at_most(xs[0], ys[0])
        prim = a.var.prim
        if prim in _RISING:
            return self.at_most(xs[0], ys[0])
        if prim is Prim.NEG:
            return self.at_most(ys[0], xs[0])
        if prim in (Prim.MUL, Prim.DIV):
            return self._scaled(prim, xs, ys) or (prim is Prim.MUL and self._scaled(prim, xs[::-1], ys[::-1]))
        if prim in (Prim.MIN, Prim.MAX):
            return self._are_numbers(*xs, *ys) and self._pairwise(xs, ys)
        if prim in _MOVING:
            return self._moved_alike(a, b)
        return prim is Prim.SUB and self.at_most(ys[1], xs[1]) and self.at_most(xs[0], ys[0])

    def _scaled(self, prim: Prim, xs: list[Element], ys: list[Element]) -> bool:
        """Products or quotients, by numbers that are not negative. A zero divisor has a sign of its own."""
        values = self.state.values
        factors = [values[xs[1].var], values[ys[1].var]]
        if any(x.flags or x.lo < 0 or (prim is Prim.DIV and x.zero) for x in factors):
            return False
        if self.state.terms.key(xs[1]) == self.state.terms.key(ys[1]):
            return self.at_most(xs[0], ys[0])
        rising = (xs[1], ys[1]) if prim is Prim.MUL else (ys[1], xs[1])
        return values[ys[0].var].low >= 0 and self.at_most(xs[0], ys[0]) and self.at_most(*rising)

    def _are_numbers(self, *elements: Element) -> bool:
        return not any(self.state.values[x.var].flags for x in elements)

    def _pairwise(self, xs: list[Element], ys: list[Element]) -> bool:
        """Only where the second operands are the same, as in two ReLUs: other cases have their own rules."""
        return self.state.terms.key(xs[1]) == self.state.terms.key(ys[1]) and self.at_most(xs[0], ys[0])

    def _moved_alike(self, a: Element, b: Element) -> bool:
        """The same place in two tensors, whose elements are in order at every place."""
        terms, (x, *indices), (y, *others) = self.state.terms, a.var.operands, b.var.operands
        if a.labels != b.labels or x.shape != y.shape or fields_of(a.var) != fields_of(b.var):
            return False
        same_places = [(terms.keys[i], i.shape) for i in indices] == [
            (terms.keys[i], i.shape) for i in others
        ]
        return a.var.shape == b.var.shape and same_places and self.at_most(terms.own(x), terms.own(y))

    def _picked_from_row(self, x: Element, extreme: Element, prim: Prim) -> bool:
        """Whether `x` is in a slice of the very row that `extreme` is the maximum or minimum of."""
        if extreme.var.prim is not prim or x.var.prim is not Prim.SLICE:
            return False
        labels = list(x.labels)
        labels[x.var.axis] = (
            self.state.terms.fresh_label() if x.var.operands[0].shape[x.var.axis] != 1 else None
        )
        return row_axes(self.state, Element(x.var.operands[0], tuple(labels)), extreme) is not None

    def _beyond(self, x: Element, y: Element, side: int) -> bool:
        """Whether `y` is at least `x` (for side 1), or at most `x` (for -1), by what `y` is."""
        state, prim = self.state, y.var.prim
        outer, inner = (Prim.MAX, Prim.MIN)[::side]
        operands = state.terms.operands(y)

        def holds(operand: Element) -> bool:
            return self.at_most(*(x, operand)[::side])

        def pushes(operand: Element, direction: int) -> bool:
            value = state.value(operand.var)
            return bool(value.low >= 0 if direction > 0 else value.high <= 0)

        if prim is outer or (prim is Prim.ABS and side > 0):
            return any(map(holds, operands))
        if prim is inner:
            return all(map(holds, operands))
        # A sum that is held in f32 may round to below a term that has more digits.
        held = state.leeway(y.var).narrowest(y.var.dtype)
        if held is not y.var.dtype and not held.holds(state.terms.narrowest(x.var)):
            return False
        if prim is Prim.ADD:
            return any(pushes(q, side) and holds(p) for p, q in (operands, operands[::-1]))
        if prim is Prim.SUB:
            return pushes(operands[1], -side) and holds(operands[0])
        if prim is Prim.CAST:
            # Rounding is monotone, and leaves `x` as it is.
            exact = y.var.dtype.is_float and y.var.dtype.holds(state.terms.narrowest(x.var))
            return exact and holds(operands[0])
        if prim is (Prim.REDUCE_MAX if side > 0 else Prim.REDUCE_MIN):
            return row_axes(state, x, y) is not None or (side > 0 and self._spans(x, y))
        if prim is Prim.REDUCE_SUM and pushes(Element(y.var.operands[0], ()), side):
            return row_axes(state, x, y) is not None
        return False

    def _spans(self, least: Element, most: Element) -> bool:
        """Whether these are the minimum and the maximum of one row."""
        if least.var.prim is not Prim.REDUCE_MIN:
            return False
        member, sizes = self.state.terms.row(least)
        return self.state.is_never_empty(*sizes.values()) and row_axes(self.state, member, most) is not None
