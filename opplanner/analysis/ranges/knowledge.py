"""All that the analysis has learnt so far."""

from dataclasses import dataclass, field

from opplanner.analysis.ranges.value import ANY_ORDER, EQUAL, ValueSet, constrained, mirrored
from opplanner.analysis.ranges.value_numbering import Key, Terms, relabelled
from opplanner.ir import Hazard, Var
from opplanner.shapes import Bounds, Size


@dataclass
class Knowledge:
    bounds: Bounds
    terms: Terms
    values: dict[Var, ValueSet] = field(default_factory=dict)
    hazards: dict[Var, dict[Hazard, int]] = field(default_factory=dict)  # that can happen, and their taints
    wrapping: set[Var] = field(default_factory=set)  # integers that an excused hazard may have changed
    branch_flags: dict[Var, list[int]] = field(default_factory=dict)  # of a SELECT's branches, where taken
    # Of a reduction that may take in nothing: its length, and its value where that is not 0.
    unless_empty: dict[Var, tuple[Size, ValueSet]] = field(default_factory=dict)
    # By term number. These come from checks, and so describe elements whether they are tainted or not.
    constraints: dict[int, ValueSet] = field(default_factory=dict)
    orders: dict[tuple[Key, ...], int] = field(default_factory=dict)
    # Each row along these axes of the term, if it has any elements, has one in the value.
    members: dict[int, list[tuple[frozenset[int], ValueSet]]] = field(default_factory=dict)

    def value(self, var: Var) -> ValueSet:
        if self.constraints and (constraint := self.constraints.get(self.terms.keys[var][0])):
            return constrained(self.values[var], constraint, var.dtype)
        return self.values[var]

    def stated_order(self, a: Key, b: Key) -> int:
        if a == b:
            return EQUAL
        return self.orders.get(relabelled((a, b))[0], ANY_ORDER) if self.orders else ANY_ORDER

    def state_order(self, a: Key, b: Key, order: int) -> None:
        self.orders[relabelled((a, b))[0]] = self.stated_order(a, b) & order
        self.orders[relabelled((b, a))[0]] = self.stated_order(b, a) & mirrored(order)

    def is_never_empty(self, *sizes: Size) -> bool:
        return all(self.bounds.le(1, size) for size in sizes)
