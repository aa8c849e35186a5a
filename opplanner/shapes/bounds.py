"""What is known about the named sizes, and the comparisons that follow from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations

from opplanner.shapes.extremes import extreme, without_minima
from opplanner.shapes.size import (
    Atom,
    Monomial,
    Size,
    Sym,
    atoms_of,
    from_atom,
    from_terms,
    nested_atoms,
    substitute,
    terms_of,
)

MAX_ELEMENTS = 2**48 - 1
_SPLIT_DEPTH = 6
_MAX_SLACKS = 8


class Bounds:
    """Ranges of named sizes, and what every run that starts has been checked for.

    `le`, `lt` and `eq` answer True or False only when that holds for all such runs, else None.
    """

    def __init__(self, ranges: Mapping[str, tuple[int, int]] | None = None) -> None:
        self.ranges = dict(ranges or {})
        self.element_counts: set[Sym] = set()
        self._caps: dict[Monomial, dict[Monomial, int]] = {}  # of products, by their compound factors
        self._intervals: dict[Atom, tuple[int, int]] = {}
        self._equal: dict[Atom, Size] = {}
        self._slacks: list[Size] = []  # assumed to be at least 0
        self._nonnegative: dict[Size, bool] = {}

    def range_of(self, name: str) -> tuple[int, int]:
        """The declared range of a named size."""
        return self.ranges.get(name, (1, MAX_ELEMENTS))

    def narrowed(self, ranges: Mapping[str, tuple[int, int]]) -> Bounds:
        """The same knowledge, with some sizes in ranges that lie inside their own."""
        bounds = Bounds({**self.ranges, **ranges})
        bounds.element_counts = set(self.element_counts)
        bounds._caps = {compound: dict(caps) for compound, caps in self._caps.items()}
        bounds._equal, bounds._slacks = dict(self._equal), list(self._slacks)
        return bounds

    def note_tensor(self, count: Size) -> None:
        """Record a tensor's element count, which a run checks against `MAX_ELEMENTS` before it starts."""
        if not isinstance(count, Sym) or count in self.element_counts:
            return
        self.element_counts.add(count)
        (monomial, coefficient), *others = count.terms
        if not others and coefficient > 0:
            compound = _compound(monomial)
            caps = self._caps.setdefault(compound, {})
            caps[monomial] = min(caps.get(monomial, MAX_ELEMENTS), MAX_ELEMENTS // coefficient)
            if not compound:  # any interval may now be tighter
                self._intervals = {}

    def note_equal(self, a: Size, b: Size, *, defines_a: bool = False) -> None:
        """Record an equality that a run checks before it starts, so that its echoes need no check."""
        difference = self.simplify(a - b)
        first = atoms_of(a) if defines_a else []
        for atom in sorted(
            atoms_of(difference), key=lambda atom: (atom not in first, -len(atom.key), -atom.depth)
        ):
            slope, rest = _split(difference, atom)
            if slope in (1, -1) and atom not in nested_atoms(rest):
                value = {atom: -slope * rest}
                self._equal = {old: substitute(new, value) for old, new in self._equal.items()} | value
                return

    def note_order(self, a: Size, b: Size) -> None:
        """Record a ≤ b, which a run checks before it starts. A limit of one size belongs in `ranges`."""
        if len(atoms_of(b - a)) > 1 or any(len(monomial) > 1 for monomial, _ in terms_of(b - a)):
            self._slacks.append(b - a)

    def simplify(self, size: Size) -> Size:
        return substitute(size, self._equal) if self._equal else size

    def interval(self, size: Size) -> tuple[int, int]:
        """Integers that enclose every value of `size`."""
        lo = hi = 0
        for monomial, coefficient in terms_of(size):
            ends = [coefficient * end for end in self._monomial_interval(monomial)]
            lo, hi = lo + min(ends), hi + max(ends)
        return lo, hi

    def le(self, a: Size, b: Size) -> bool | None:
        difference = b - a
        if isinstance(difference, int):
            return difference >= 0
        if self._proves(difference):
            return True
        return False if self._proves(-difference - 1) else None

    def lt(self, a: Size, b: Size) -> bool | None:
        return self.le(a + 1, b)

    def eq(self, a: Size, b: Size) -> bool | None:
        if a == b:
            return True
        sides = self.le(a, b), self.le(b, a)
        return False if False in sides else True if all(sides) else None

    def minimum(self, a: Size, b: Size) -> Size:
        return a if self.le(a, b) else b if self.le(b, a) else extreme("min", a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        return a if self.le(b, a) else b if self.le(a, b) else extreme("max", a, b)

    def _proves(self, size: Size) -> bool:
        if size not in self._nonnegative:
            self._nonnegative[size] = self._is_nonnegative(size, _SPLIT_DEPTH) or (
                (other := without_minima(size)) != size and self._is_nonnegative(other, _SPLIT_DEPTH)
            )
        if self._nonnegative[size]:
            return True
        simpler = self.simplify(size)
        if simpler != size and self._is_nonnegative(simpler, _SPLIT_DEPTH):
            return True
        # Two in a row, as in n ≤ m ≤ k.
        used = (sum(slacks) for count in (1, 2) for slacks in combinations(self._slacks[:_MAX_SLACKS], count))
        return any(self._is_nonnegative(simpler - self.simplify(slack), _SPLIT_DEPTH) for slack in used)

    def _is_nonnegative(self, size: Size, depth: int) -> bool:
        lo, hi = self.interval(size)
        if lo >= 0 or hi < 0:
            return lo >= 0
        if self._holds_from_corner(size):
            return True
        compound = [atom for atom in atoms_of(size) if atom.args]
        if not compound or not depth:
            return False
        atom = max(compound, key=lambda atom: (len(atom.key), atom.depth))
        # In max(t − 3, 0) ≥ max(t − 4, 0), the case on the right decides which argument to take on the left.
        sign = 1 if atom.kind == "min" else -1
        if atom.kind != "floordiv" and self.interval(sign * _split(size, atom)[0])[1] < 0:
            peers = (peer for peer in compound if peer.kind == atom.kind and peer.depth >= atom.depth)
            atom = next((peer for peer in peers if self.interval(sign * _split(size, peer)[0])[0] > 0), atom)
        slope, rest = _split(size, atom)
        linear = atom not in atoms_of(slope)
        rising, falling = linear and self.interval(slope)[0] >= 0, linear and self.interval(slope)[1] <= 0
        a, b = atom.args
        if atom.kind == "floordiv":
            # b·(a // b) lies in [a − b + 1, a], and an integer above −1 is at least 0.
            if self.interval(b)[0] < 1 or not (rising or falling):
                return False
            scaled = b * rest + slope * (a - b + 1 if rising else a)
            return self._is_nonnegative(scaled + b - 1, depth - 1)
        # The atom equals one of its arguments, and is on a known side of both.
        either_suffices = falling if atom.kind == "min" else rising
        cases = (self._is_nonnegative(substitute(size, {atom: arg}), depth - 1) for arg in (a, b))
        return any(cases) if either_suffices else all(cases)

    def _holds_from_corner(self, size: Size) -> bool:
        """Measure each atom from one end of its range, so that `batch·seq − seq` has no negative term."""
        ends = {atom: self._atom_interval(atom) for atom in atoms_of(size)}
        for flipped in (None, *ends):
            offsets = {
                atom: hi - from_atom(atom) if atom == flipped else lo + from_atom(atom)
                for atom, (lo, hi) in ends.items()
            }
            least = 0
            for monomial, coefficient in terms_of(substitute(size, offsets)):
                if coefficient < 0 or not monomial:
                    least += coefficient * _product((0, ends[a][1] - ends[a][0]) for a in monomial)[1]
            if least >= 0:
                return True
        return False

    def _atom_interval(self, atom: Atom) -> tuple[int, int]:
        if atom.kind == "symbol":
            return self.range_of(atom.name)
        intervals = self._intervals
        if atom not in intervals:
            for inner in nested_atoms(from_atom(atom), intervals):
                if inner.args:
                    intervals[inner] = self._compound_interval(inner)
        return intervals[atom]

    def _compound_interval(self, atom: Atom) -> tuple[int, int]:
        (a, b), (c, d) = map(self.interval, atom.args)
        if atom.kind == "min":
            return min(a, c), min(b, d)
        if atom.kind == "max":
            return max(a, c), max(b, d)
        if c < 1:
            size = max(abs(a), abs(b))
            return 0 if a >= 0 and c == 0 else -size, size
        return min(a // c, a // d), max(b // c, b // d)

    def _monomial_interval(self, monomial: Monomial) -> tuple[int, int]:
        lo, hi = _product(map(self._atom_interval, monomial))
        if hi < 2**16 or lo < 0:
            return lo, hi
        factors = Counter(monomial)
        # Only named sizes may make up the rest: a compound one would lead back here.
        for capped, cap in self._caps.get(_compound(monomial), {}).items():
            rest = list((Counter(capped) - factors).elements())
            if len(rest) + len(monomial) == len(capped):
                least = _product(map(self._atom_interval, rest))[0]
                hi = min(hi, cap // least) if least > 0 else hi
        return lo, max(lo, hi)


def _compound(monomial: Monomial) -> Monomial:
    return tuple(atom for atom in monomial if atom.args)


def _product(intervals: Iterable[tuple[int, int]]) -> tuple[int, int]:
    lo = hi = 1
    for a, b in intervals:
        ends = lo * a, lo * b, hi * a, hi * b
        lo, hi = min(ends), max(ends)
    return lo, hi


def _split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`slope` and `rest` with size = slope·atom + rest."""
    terms = terms_of(size)
    slope = from_terms((m[: m.index(atom)] + m[m.index(atom) + 1 :], c) for m, c in terms if atom in m)
    return slope, from_terms(term for term in terms if atom not in term[0])
