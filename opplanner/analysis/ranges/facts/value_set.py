"""The abstract value: a set that holds every untainted element of a tensor, in every run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from opplanner.analysis.ranges.facts.flags import INFINITE, NAN, NEG_INF, POS_INF, SPECIAL, TAINTS
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.rounding import INF, tiny
from opplanner.ir import DType, Var


class Fact:
    """Something more that holds of the finite elements. Each kind is a subclass, in a module of its own.

    A fact is lost at each step that does not know how to keep it, which is always sound.
    """

    __slots__ = ()
    justification: ClassVar[Justification]
    is_positional: ClassVar[bool]  # if not, it holds of each element alone, wherever that is moved to
    of_floats: ClassVar[bool]  # or of integers

    @classmethod
    def of(cls, value: ValueSet) -> Self | None:
        return value.facts.get(cls)

    @classmethod
    def join(cls, a: ValueSet, b: ValueSet) -> Self | None:
        """What holds of the elements of both. At least one of them has a fact of this kind."""
        return None

    def meet(self, other: Self, interval: ValueSet) -> Self:
        """What follows from both, for elements in `interval`. `other` may be this very fact."""
        return self

    def moved(self, result: ValueSet, var: Var, indices: Sequence[ValueSet]) -> ValueSet:
        """`result`, with what this fact about the data of a view or a GATHER says of it."""
        return result if self.is_positional else result.with_fact(self)

    @property
    def size(self) -> int:
        """How much it takes of a program's budget for positional facts."""
        return 0


class ValueSet(NamedTuple):
    """An interval, the special elements beside it, and any further facts."""

    lo: Any  # of the finite elements, of which there are none if lo > hi; Python integers for integers
    hi: Any
    zero: bool = True  # whether an element may be 0
    gap: Any = 0  # no other element is nearer to 0
    whole: bool = False  # the finite elements are integers
    flags: int = 0
    facts: Mapping[type[Fact], Any] = {}

    @property
    def has_finite(self) -> bool:
        return bool(self.lo <= self.hi)

    @property
    def has_number(self) -> bool:
        return bool(self.lo <= self.hi or self.flags & INFINITE)

    @property
    def is_possible(self) -> bool:
        """Whether there can be an untainted element at all."""
        return bool(self.lo <= self.hi or self.flags & SPECIAL)

    @property
    def low(self) -> Any:
        """`lo`, with the infinities counted in."""
        return -INF if self.flags & NEG_INF else self.lo

    @property
    def high(self) -> Any:
        return INF if self.flags & POS_INF else self.hi

    @property
    def largest(self) -> Any:
        """The largest finite magnitude."""
        return max(-self.lo, self.hi, 0)

    @property
    def smallest(self) -> Any:
        return 0 if self.zero else self.gap

    @property
    def hull(self) -> tuple[Any, Any]:
        return self.lo, self.hi

    def is_only(self, number: float) -> bool:
        return bool(self.lo == self.hi == number and not self.flags)

    def is_within(self, other: ValueSet) -> bool:
        """Whether `other` plainly says nothing new."""
        if self.flags & ~other.flags or self.lo > self.hi:
            return not self.flags & ~other.flags
        inside = other.lo <= self.lo and self.hi <= other.hi and self.gap >= other.gap
        same_facts = all(self.facts.get(kind) == fact for kind, fact in other.facts.items())
        return bool(inside and same_facts and self.zero <= other.zero and self.whole >= other.whole)

    def interval(self, flags: int = 0) -> ValueSet:
        """The finite elements without their facts, and these flags."""
        return ValueSet(self.lo, self.hi, self.zero, self.gap, self.whole, flags)

    def with_fact(self, fact: Fact | None) -> ValueSet:
        return self._replace(facts={**self.facts, type(fact): fact}) if fact else self

    def keeping(self, keep: Callable[[type[Fact]], bool]) -> ValueSet:
        if all(map(keep, self.facts)):
            return self
        return self._replace(facts={kind: fact for kind, fact in self.facts.items() if keep(kind)})

    def plain(self) -> ValueSet:
        """Without what depends on an element's position."""
        return self.keeping(lambda kind: not kind.is_positional) if self.facts else self


NOTHING = ValueSet(INF, -INF, False, INF, True)
ANYTHING = ValueSet(-INF, INF, flags=SPECIAL | TAINTS)
FALSE, TRUE, EITHER = (
    ValueSet(0, 0, True, 1, True),
    ValueSet(1, 1, False, 1, True),
    ValueSet(0, 1, True, 1, True),
)


def only(flags: int) -> ValueSet:
    """No finite element."""
    return ValueSet(INF, -INF, False, INF, True, flags)


def span(lo: Any, hi: Any, zero: bool = True, gap: Any = 0, whole: bool = False, flags: int = 0) -> ValueSet:
    """A value whose fields have been made to agree."""
    if whole and gap < 1:
        gap = 1
    if lo > 0 or hi < 0:
        zero, gap = False, max(gap, lo, -hi)
    if lo > -gap or lo == 0:
        lo = type(lo)(0) if zero else max(gap, lo)
    if hi < gap or hi == 0:
        hi = type(hi)(0) if zero else min(-gap, hi)
    if lo > hi or (lo == hi == 0 and not zero):
        return only(flags)
    return ValueSet(lo, hi, zero, gap, whole, flags)


def point(number: Any) -> ValueSet:
    if isinstance(number, float) and not math.isfinite(number):
        return only(NAN if number != number else POS_INF if number > 0 else NEG_INF)
    return ValueSet(number, number, number == 0, abs(number) or INF, number % 1 == 0)


@cache
def full(dtype: DType) -> ValueSet:
    """Every finite value of a dtype."""
    return span(dtype.lowest, dtype.highest, whole=not dtype.is_float)


def join(a: ValueSet, b: ValueSet) -> ValueSet:
    """Holds the elements of both."""
    flags = a.flags | b.flags
    if a.lo > a.hi or b.lo > b.hi:
        kept = b if a.lo > a.hi else a
        return kept if kept.flags == flags else kept._replace(flags=flags)
    lo, hi = min(a.lo, b.lo), max(a.hi, b.hi)
    either = ValueSet(lo, hi, a.zero or b.zero, min(a.gap, b.gap), a.whole and b.whole, flags)
    for kind in {**a.facts, **b.facts} if a.facts or b.facts else ():
        either = either.with_fact(kind.join(a, b))
    return either


def meet(a: ValueSet, b: ValueSet) -> ValueSet:
    """Holds the elements that are in both."""
    lo, hi, gap = max(a.lo, b.lo), min(a.hi, b.hi), max(a.gap, b.gap)
    both = span(lo, hi, a.zero and b.zero, gap, a.whole or b.whole, a.flags & b.flags)
    if both.lo > both.hi or not (a.facts or b.facts):
        return both
    facts = {**b.facts, **a.facts}.items()
    return both._replace(facts={kind: fact.meet(b.facts.get(kind, fact), both) for kind, fact in facts})


def constrained(value: ValueSet, constraint: ValueSet, dtype: DType) -> ValueSet:
    """`meet`, for a constraint that may come from a tensor of another dtype with the same elements."""
    both = meet(value, constraint)
    if both.lo > both.hi:
        return both
    if both.facts:
        both = both.keeping(lambda kind: kind.of_floats == dtype.is_float)
    if dtype.is_float:
        return both._replace(lo=float(both.lo), hi=float(both.hi), gap=float(both.gap))
    lo, hi = math.ceil(both.lo), math.floor(both.hi)
    gap = 1 if both.gap == INF else math.ceil(both.gap)
    return both._replace(lo=lo, hi=hi, gap=gap) if lo <= hi else only(both.flags)


def negated(a: ValueSet) -> ValueSet:
    flags = a.flags & ~INFINITE | (a.flags & NEG_INF) << 1 | (a.flags & POS_INF) >> 1
    return ValueSet(-a.hi, -a.lo, a.zero, a.gap, a.whole, flags)


def signed_parts(a: ValueSet, dtype: DType) -> list[tuple[Any, Any]]:
    """The ends of the negative and of the positive finite elements, where there are any."""
    least = max(a.gap, tiny(dtype))
    parts = (a.lo, min(a.hi, -least)), (max(a.lo, least), a.hi)
    return [(lo, hi) for lo, hi in parts if lo <= hi]
