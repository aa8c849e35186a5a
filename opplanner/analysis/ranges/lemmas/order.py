"""Shows that one element is at most another from how they were computed, as in x ≤ max(x)."""

from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL, GREATER, LESS
from opplanner.analysis.ranges.relations.state import AbstractState
from opplanner.analysis.ranges.relations.value_numbering import Element, matching
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Prim

_STEPS = 12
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
    def __init__(self, state: AbstractState) -> None:
        self.state, self.steps = state, _STEPS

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
        return a.var.prim is Prim.SUB and self.at_most(ys[1], xs[1]) and self.at_most(xs[0], ys[0])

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
