"""A kind of fact: ends of integers in terms of the named sizes, such as b·seq + s ≤ batch·seq − 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.rounding import INF
from opplanner.analysis.ranges.facts.value_set import Fact, ValueSet, meet, span
from opplanner.ir import Prim
from opplanner.shapes import Bounds, Size, Sym, symbols_of

_MAX_TEXT = 160  # of an end's atoms: longer ones are dropped, which keeps each step quick


@dataclass(frozen=True, slots=True)
class SizeEnds(Fact):
    floor: Size | None = None
    ceiling: Size | None = None

    justification = Justification("ends in named sizes", "Indices")
    is_positional = of_floats = False

    def __bool__(self) -> bool:
        return self.floor is not None or self.ceiling is not None

    def meet(self, other: "SizeEnds", interval: ValueSet) -> "SizeEnds":
        return SizeEnds(_tighter(self.floor, other.floor, 1), _tighter(self.ceiling, other.ceiling, -1))


def _tighter(a: Size | None, b: Size | None, inwards: int) -> Size | None:
    """Either end is sound. `b` is taken unless `a` is plainly the better one."""
    if a is None or b is None or a is b:
        return a if b is None else b
    return a if isinstance(lead := a - b, int) and lead * inwards > 0 else b


def is_symbolic(a: ValueSet) -> bool:
    return SizeEnds in a.facts


def ends_of(a: ValueSet) -> tuple[Size, Size]:
    """Of a value that has finite elements."""
    ends = SizeEnds.of(a) or SizeEnds()
    return a.lo if ends.floor is None else ends.floor, a.hi if ends.ceiling is None else ends.ceiling


def between(floor: Size | None, ceiling: Size | None, bounds: Bounds) -> ValueSet:
    lo = -INF if floor is None else bounds.interval(floor)[0]
    hi = INF if ceiling is None else bounds.interval(ceiling)[1]
    return span(lo, hi, whole=True).with_fact(SizeEnds(_kept(floor), _kept(ceiling)))


def _kept(size: Size | None) -> Size | None:
    if not isinstance(size, Sym) or len(size.terms) > 6:
        return None
    return (
        size if sum(len(atom.key) for monomial, _ in size.terms for atom in monomial) <= _MAX_TEXT else None
    )


def with_hull(joined: ValueSet, parts: Sequence[ValueSet], bounds: Bounds) -> ValueSet:
    """`joined`, with the symbolic ends of a tensor whose elements come from `parts`."""
    parts = [part for part in parts if part.has_finite]
    if not any(map(is_symbolic, parts)):
        return joined
    floors, ceilings = zip(*map(ends_of, parts), strict=True)
    hull = between(reduce(bounds.minimum, floors), reduce(bounds.maximum, ceilings), bounds)
    return meet(joined, hull._replace(flags=joined.flags))


def pointwise_ends(
    prim: Prim, operands: Sequence[ValueSet], bounds: Bounds
) -> tuple[Size | None, Size | None]:
    """Of the exact result."""
    x, y = operands[0], operands[-1]
    (a, b), (c, d) = ends_of(x), ends_of(y)
    match prim:
        case Prim.ADD:
            return a + c, b + d
        case Prim.SUB:
            return a - d, b - c
        case Prim.NEG:
            return -b, -a
        case Prim.ABS:
            return None, bounds.maximum(-a, b)
        case Prim.MIN:
            return bounds.minimum(a, c), bounds.minimum(b, d)
        case Prim.MAX:
            return bounds.maximum(a, c), bounds.maximum(b, d)
        case Prim.MUL if x.lo >= 0 <= y.lo:
            return a * c if bounds.le(0, a) and bounds.le(0, c) else None, b * d
        case Prim.MUL if y.lo == y.hi or x.lo == x.hi:
            factor, lo, hi = (y.lo, a, b) if y.lo == y.hi else (x.lo, c, d)
            return (factor * lo, factor * hi) if factor >= 0 else (factor * hi, factor * lo)
        case Prim.DIV | Prim.FLOOR_DIV if x.lo >= 0 and bounds.le(1, c):
            return None, b // c
        case Prim.REM | Prim.FLOOR_MOD if y.lo >= 0:
            return 0 if prim is Prim.FLOOR_MOD or x.lo >= 0 else 1 - d, d - 1
    return None, None


def size_names(value: ValueSet) -> set[str]:
    return set().union(*map(symbols_of, ends_of(value))) if is_symbolic(value) else set()
