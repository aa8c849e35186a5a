"""Chooses the sizes to try, and says what a run at them costs."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeAlias

from opplanner.ir import Check, Prim, Program, Role, Var
from opplanner.ir.data_sizes import oversized, testable
from opplanner.ir.primitives import ELEMENTARY, SOURCES, VIEWS
from opplanner.shapes import Size, element_count, evaluate, symbols_of

Sizes: TypeAlias = dict[str, int]

MAX_WITNESS_ELEMENTS = 1 << 26
_MAX_COMBINATIONS = 3000
# A budget counts steps, so that a search is repeatable. One step is about a nanosecond of the interpreter.
SECOND = 10**9
_PER_PRIMITIVE = 25_000


class SizeSpace:
    def __init__(self, program: Program, landmarks: Iterable[float]) -> None:
        self._program = program
        shapes = (var.shape for var in program.inputs.values())
        names = sorted({name for shape in shapes for size in shape for name in symbols_of(size)})
        self.ends = {name: program.bounds.range_of(name) for name in names}
        self._checks = list(testable(program, dict.fromkeys(names, 1)))
        self._from_data = {name: max(program.bounds.range_of(name)[0], 1) for name in program.data_sizes}
        self._landmarks = sorted({int(x) for x in landmarks if 1 < x < MAX_WITNESS_ELEMENTS and x == int(x)})

    def cost(self, sizes: Mapping[str, int]) -> int:
        sizes = {**self._from_data, **sizes}
        return sum(max(evaluate(count, sizes), 0) * weight for count, weight in self._work.items()) // 64

    def fits(self, sizes: Mapping[str, int], until: Check | None = None) -> bool:
        """Whether a run at `sizes` is in the domain and gets past the essential checks, or up to `until`."""
        if not all(lo <= sizes[name] <= hi for name, (lo, hi) in self.ends.items()):
            return False
        reached = True
        for check in self._checks:
            reached = reached and check is not until
            needed = check.role is Role.ASSUMPTION or (check.essential and reached)
            if needed and not isinstance(check.condition, Var) and not check.condition.holds(sizes):
                return False
        inputs = sum(evaluate(element_count(var.shape), sizes) for var in self._program.inputs.values())
        return inputs <= MAX_WITNESS_ELEMENTS and oversized(self._program, sizes) is None

    def breaks(self, check: Check, sizes: Mapping[str, int]) -> bool:
        """Whether a run at `sizes` gets as far as a check on sizes, and fails it."""
        if check not in self._checks:
            return False
        return not (isinstance(check.condition, Var) or check.condition.holds(sizes)) and self.fits(
            sizes, check
        )

    @cached_property
    def smallest(self) -> Sizes | None:
        """The least sizes that fit, with no empty tensor where the domain allows that."""
        return self.first(
            lambda sizes: self.fits(sizes) and all(sizes[n] or not hi for n, (_, hi) in self.ends.items())
        )

    def first(self, wanted: Callable[[Sizes], bool]) -> Sizes | None:
        """Small sizes that are `wanted`."""
        found = next(filter(wanted, itertools.islice(self._combinations(), _MAX_COMBINATIONS)), None)
        return None if found is None else self.shrunk(found, wanted)

    def shrunk(self, sizes: Sizes, wanted: Callable[[Sizes], bool]) -> Sizes:
        """Lower each size in turn, by bisection, for as long as it stays `wanted`."""
        for name, (lo, _) in self.ends.items():
            unwanted, probe = lo - 1, lo
            while sizes[name] - unwanted > 1:
                if wanted(sizes | {name: probe}):
                    sizes = sizes | {name: probe}
                else:
                    unwanted = probe
                probe = (unwanted + sizes[name]) // 2
        return sizes

    def small(self) -> list[Sizes]:
        """The smallest sizes, and a few just above them."""
        if self.smallest is None:
            return []
        grown = (
            {n: min(max(v, least), self.ends[n][1]) for n, v in self.smallest.items()} for least in (2, 3, 8)
        )
        empty = (self.smallest | {name: 0} for name in self.ends)
        return self._distinct([self.smallest, *grown, *empty])

    def large(self, limit: int) -> list[Sizes]:
        """Each size, and then all of them, as large as the domain and a cost `limit` allow."""
        start, choices = self.smallest, []
        for names in [*([name] for name in self.ends), list(self.ends)] if start else []:
            assert start is not None
            top = max(self.ends[name][1] for name in names)
            for size in sorted({top, *(1 << k for k in range(27) if 1 << k < top)}, reverse=True):
                sizes = start | {name: min(max(size, start[name]), self.ends[name][1]) for name in names}
                if self.cost(sizes) <= limit and self.fits(sizes):
                    choices.append(sizes)
                    break
        return self._distinct(choices)

    def notable(self) -> list[Sizes]:
        """One size at a time at each small value, and beside the numbers that the graph mentions."""
        start = self.smallest
        values = sorted({*range(2, 18), *(x + step for x in self._landmarks for step in (0, 1))})
        return (
            self._distinct(start | {name: value} for value in values for name in self.ends) if start else []
        )

    def _distinct(self, choices: Iterable[Sizes]) -> list[Sizes]:
        return [
            sizes
            for sizes in {tuple(sizes.values()): sizes for sizes in choices}.values()
            if self.fits(sizes)
        ]

    def _combinations(self) -> Iterator[Sizes]:
        """All sizes alike, then one or two at a time apart from the rest."""
        values = sorted(
            {*range(34), *(x + d for x in self._landmarks for d in (0, 1)), *(1 << k for k in range(27))}
        )
        values += [hi for _, hi in self.ends.values()]

        def at(chosen: Mapping[str, int], rest: int) -> Sizes:
            return {name: min(max(chosen.get(name, rest), lo), hi) for name, (lo, hi) in self.ends.items()}

        for value in values:
            yield at({}, value)
            yield from (at({name: value}, rest) for name in self.ends for rest in (1, 2))
        for a, b in sorted(itertools.product(values, repeat=2), key=lambda pair: math.prod(pair) + sum(pair)):
            yield from (at({m: a, n: b}, 1) for m, n in itertools.combinations(self.ends, 2))

    @cached_property
    def _work(self) -> Counter[Size]:
        """Sixty-fourths of a step for each element, by element count."""
        work: Counter[Size] = Counter()
        for var in self._program.vars:
            slow = var.prim in ELEMENTARY or (
                var.operands and var.dtype.is_half != var.operands[0].dtype.is_half
            )
            work[1] += 64 * _PER_PRIMITIVE * (12 if var.prim in ELEMENTARY else 3 if slow else 1)
            if var.prim is Prim.INPUT or not (var.prim in SOURCES | VIEWS or var.is_constant):
                largest = var.operands[0] if var.operands and var.prim is not Prim.GATHER else var
                work[element_count(largest.shape)] += 64 * (60 if slow else 3)
            if var.prim is Prim.MATMUL:
                work[element_count(var.shape) * var.operands[0].shape[-1]] += 2 if var.dtype.is_float else 128
                work[element_count(var.operands[1].shape)] += 128
                work[1] += 64 * 20 * _PER_PRIMITIVE
        return work
