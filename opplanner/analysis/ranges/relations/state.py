"""The abstract state: all that the analysis has learnt so far, and what each thing was learnt from."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from opplanner.analysis.leeway import STRICT, Leeway
from opplanner.analysis.ranges.facts.orderings import ANY_ORDER, EQUAL, mirrored
from opplanner.analysis.ranges.facts.value_set import ANYTHING, ValueSet, constrained, meet
from opplanner.analysis.ranges.relations.value_numbering import Key, ValueNumbering, relabelled
from opplanner.analysis.ranges.rules.transfer import Transfer
from opplanner.ir import Hazard, Range, Var
from opplanner.ir.freedoms import Freedom
from opplanner.shapes import Bounds, Size


@dataclass
class AbstractState:
    """An entry of a table is replaced, never changed in place: `regions` undoes a pass by shallow copies."""

    bounds: Bounds
    input_ranges: Mapping[str, Range]
    terms: ValueNumbering
    freedoms: frozenset[Freedom] = frozenset()  # of the runtime
    # What each subject (mostly a `Var` or a `Check`) has leaned on besides its operands, in order.
    citations: dict[Hashable, dict[Hashable, None]] = field(default_factory=dict)
    subject: Hashable = None  # what is being worked on
    values: dict[Var, ValueSet] = field(default_factory=dict)
    hazards: dict[Var, dict[Hazard, int]] = field(default_factory=dict)  # that can happen, and their taints
    wrapping: set[Var] = field(default_factory=set)  # changed by an excused wrap, or by a departure
    branch_flags: dict[Var, list[int]] = field(default_factory=dict)  # of a SELECT's branches, where taken
    # Of a reduction that may take in nothing: its length, and its value where that is not 0.
    unless_empty: dict[Var, tuple[Size, ValueSet]] = field(default_factory=dict)
    given: dict[Var, Sequence[ValueSet]] = field(default_factory=dict)  # by `regions`, to control primitives
    # By term number. These come from checks, and so describe elements whether they are tainted or not.
    constraints: dict[int, ValueSet] = field(default_factory=dict)
    orders: dict[tuple[Key, ...], int] = field(default_factory=dict)
    # Each row along these axes of the term, if it has any elements, has one in the value. Then its source.
    members: dict[int, Sequence[tuple[frozenset[int], ValueSet, Hashable]]] = field(default_factory=dict)
    sources: dict[Hashable, Sequence[Hashable]] = field(default_factory=dict)  # of `constraints` and `orders`

    def leeway(self, var: Var) -> Leeway:
        return self.terms.leeways.get(var, STRICT)

    def transfer(self, var: Var, order: int = ANY_ORDER) -> Transfer:
        return Transfer(var, self.bounds, order, self.leeway(var))

    def cite(self, *premises: Hashable, subject: Hashable = None) -> None:
        """Record that the subject leans on these: justifications, checks, or values outside its cone."""
        subject = subject or self.subject
        self.citations[subject] = self.citations.get(subject, {}) | dict.fromkeys(premises)

    def value(self, var: Var) -> ValueSet:
        value = self.values[var]
        if self.constraints and (constraint := self.constraints.get(number := self.terms.keys[var][0])):
            if not value.is_within(constraint):
                self.cite(*self.sources.get(number, ()))
            return constrained(value, constraint, var.dtype)
        return value

    def constrain_term(self, var: Var, value: ValueSet) -> None:
        number = self.terms.keys[var][0]
        if not (before := self.constraints.get(number, ANYTHING)).is_within(value):
            source = var if self.values[var].is_within(value) else self.subject
            self.sources[number] = (*self.sources.get(number, ()), source)
        self.constraints[number] = meet(before, value)

    def stated_order(self, a: Key, b: Key) -> int:
        if a == b:
            return EQUAL
        if not self.orders or (pair := relabelled((a, b))[0]) not in self.orders:
            return ANY_ORDER
        self.cite(*self.sources[pair])
        return self.orders[pair]

    def state_order(self, a: Key, b: Key, order: int) -> None:
        for keys, bits in (((a, b), order), ((b, a), mirrored(order))):
            pair = relabelled(keys)[0]
            self.orders[pair] = self.stated_order(*keys) & bits
            self.sources[pair] = (*self.sources.get(pair, ()), self.subject)

    def is_never_empty(self, *sizes: Size) -> bool:
        return all(self.bounds.le(1, size) for size in sizes)
