"""Positions in tensors of named sizes, as polynomials in variables that each run along an axis."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from opplanner.ir import Array, Prim, Var
from opplanner.shapes import Bounds, Shape, Size, element_count, evaluate, exact_quotient
from opplanner.shapes.size import Atom, atoms_of, from_atom, from_terms, substitute, terms_of

Index: TypeAlias = tuple[Size, ...]
Ends: TypeAlias = tuple[Size, Size]


class Positions:
    """Makes the variables, and their quotients and remainders, and knows how far each can go."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self._atoms: dict[Hashable, Atom] = {}
        self._ends: dict[Atom, Ends | None] = {}  # in named sizes alone
        self._axes: dict[Atom, int] = {}
        self._divisions: dict[Atom, tuple[Size, Size, int]] = {}  # which part of divmod(a, b) it is
        self.ends = cache(self._ends_of)
        self.divided = cache(self._divided)
        self.at = cache(self._at)
        self.reshaped = cache(self._reshape)

    def of(self, shape: Shape) -> Index:
        """Any position in a tensor of this shape. `at` replaces these variables."""
        return tuple(self._along(axis, size) for axis, size in enumerate(shape))

    def fresh(self, size: Size) -> Size:
        """A variable from 0 to `size` − 1, about which nothing else has been said."""
        return from_atom(self._atom(object(), (0, size - 1)))

    def _at(self, formula: Size, index: Index) -> Size:
        """A formula in the variables of `of`, for the element at `index`."""
        return self._replaced(formula, lambda x: index[self._axes[x]] if x in self._axes else None)

    def with_value(self, formula: Size, variable: Size, value: Size) -> Size:
        return self._replaced(formula, lambda x: value if from_atom(x) == variable else None)

    def variables(self, formula: Size) -> set[Size]:
        found: set[Size] = set()
        for atom in filter(self._ends.__contains__, atoms_of(formula)):
            division = self._divisions.get(atom)
            found |= self.variables(division[0]) if division else {from_atom(atom)}
        return found

    def evaluated(self, formula: Size, shape: Sequence[int], sizes: Mapping[str, int]) -> Array:
        """A formula in the variables of `of`, at all positions: an array that broadcasts to `shape`."""
        grid = np.indices(shape, sparse=True)

        def of_atom(atom: Atom) -> Array | int:
            if atom in self._divisions:
                dividend, divisor, part = self._divisions[atom]
                return np.divmod(of_formula(dividend), max(evaluate(divisor, sizes), 1))[part]
            return grid[self._axes[atom]] if atom in self._axes else evaluate(from_atom(atom), sizes)

        def of_formula(x: Size) -> Array:
            return np.asarray(sum(c * math.prod(map(of_atom, atoms)) for atoms, c in terms_of(x)))

        return of_formula(formula)

    def source(self, view: Var, index: Index) -> Index | None:
        """The position in its operand that a view reads. None for a view that is not known here."""
        shape, axis = view.operands[0].shape, view.axis
        match view.prim:
            case Prim.RESHAPE:
                return self.reshaped(index, view.shape, shape)
            case Prim.TRANSPOSE:
                return tuple(index[view.perm.index(a)] for a in range(len(shape)))
            case Prim.BROADCAST:
                return tuple(0 if size == 1 else i for i, size in zip(index, shape, strict=True))
            case Prim.SLICE:
                return moved(index, axis, view.start + index[axis] * view.step)
            case Prim.WINDOW:
                return moved(index[:-1], axis, index[axis] * view.step + index[-1] * view.dilation)
        return None

    def _ends_of(self, formula: Size, variable: Size | None = None) -> Ends | None:
        """The least and the greatest value, as one variable or all of them run. None if it is not linear."""
        lo: Size = 0
        hi: Size = 0
        for atoms, factor in self._grouped(formula).items():
            term = element_count(map(from_atom, atoms))
            if not atoms or (variable is not None and variable not in self.variables(term)):
                lo, hi = lo + factor * term, hi + factor * term
                continue
            if len(atoms) > 1 or (ends := self._ends[atoms[0]]) is None:
                return None
            if not self.bounds.le(0, factor):
                if not self.bounds.le(factor, 0):
                    return None
                ends = ends[1], ends[0]
            lo, hi = lo + factor * ends[0], hi + factor * ends[1]
        return lo, hi

    def _divided(self, formula: Size, divisor: Size) -> tuple[Size, Size]:
        """`divmod`, by the size of an axis."""
        whole: Size = 0
        for atoms, factor in self._grouped(formula).items():
            whole += (exact_quotient(factor, divisor) or 0) * element_count(map(from_atom, atoms))
        rest, bounds = formula - whole * divisor, self.bounds
        if isinstance(rest, int) and isinstance(divisor, int) and divisor:
            return whole + rest // divisor, rest % divisor
        ends = self.ends(rest)
        quotients: Ends | None = None
        if ends and bounds.le(0, ends[0]):
            if bounds.lt(ends[1], divisor):
                return whole, rest
            if bounds.le(1, divisor):
                count = exact_quotient(ends[1] + 1, divisor)
                quotients = 0, ends[1] // divisor if count is None else count - 1
        parts = []
        for part, limits in enumerate([quotients, (0, divisor - 1) if bounds.le(1, divisor) else None]):
            atom = self._atom((rest, divisor, part), limits)
            self._divisions[atom] = rest, divisor, part
            parts.append(from_atom(atom))
        return whole + parts[0], parts[1]

    def _reshape(self, index: Index, shape: Shape, target: Shape) -> Index:
        if shape and shape[-1:] == target[-1:]:  # or a diagonal's position would not divide
            return (*self.reshaped(index[:-1], shape[:-1], target[:-1]), index[-1])
        flat: Size = 0
        for i, size in zip(index, shape, strict=True):
            flat = flat * size + i
        first = next((axis for axis, size in enumerate(target) if size != 1), 0)
        found: list[Size] = [0] * len(target)
        for axis in reversed(range(first, len(target))):
            flat, found[axis] = (0, flat) if axis == first else self.divided(flat, target[axis])
        return tuple(found)

    def _along(self, axis: int, size: Size) -> Size:
        if size == 1:
            return 0
        atom = self._atom((axis, size), (0, size - 1))
        self._axes[atom] = axis
        return from_atom(atom)

    def _atom(self, key: Hashable, ends: Ends | None) -> Atom:
        if key not in self._atoms:
            name = f"#{len(self._atoms)}"  # the key of a named size is in quotes
            self._atoms[key] = Atom(name, "symbol", name, frozenset([name]))
            self._ends[self._atoms[key]] = ends
        return self._atoms[key]

    def _grouped(self, formula: Size) -> dict[tuple[Atom, ...], Size]:
        """The factor, in named sizes, of each product of variables."""
        groups: dict[tuple[Atom, ...], Size] = {}
        for monomial, coefficient in terms_of(formula):
            own = tuple(atom for atom in monomial if atom in self._ends)
            sizes = tuple(atom for atom in monomial if atom not in self._ends)
            groups[own] = groups.get(own, 0) + from_terms([(sizes, coefficient)])
        return groups

    def _replaced(self, formula: Size, value_of: Callable[[Atom], Size | None]) -> Size:
        values = {}
        for atom in atoms_of(formula):
            if atom in self._divisions:
                dividend, divisor, part = self._divisions[atom]
                values[atom] = self.divided(self._replaced(dividend, value_of), divisor)[part]
            elif (value := value_of(atom)) is not None:
                values[atom] = value
        return substitute(formula, values)


def moved(index: Index, axis: int, position: Size) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def parts_of(concat: Var, index: Index) -> Iterable[tuple[Var, Index, tuple[Size, Size]]]:
    """Each operand, the position in it, and two formulas that are not negative just where it is read."""
    position = index[concat.axis]
    for part in concat.operands:
        size = part.shape[concat.axis]
        yield part, moved(index, concat.axis, position), (position, size - 1 - position)
        position = position - size
