"""The loops of a kernel. Its vars share one row-major order, and each view cuts that order into axes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from opplanner.schedule.steps import Kind
from opplanner.schedule.views import View, count_of, quotient_of
from opplanner.shapes import Shape, Size

Cuts: TypeAlias = frozenset[Size]
"""The element counts of inner blocks, at whose ends some view's address jumps."""

NO_CUTS: Cuts = frozenset()


@dataclass(frozen=True)
class Space:
    """`outer` × `along` × `inner` elements, where `along` is reduced or scanned."""

    kind: Kind
    outer: Size
    along: Size = 1
    inner: Size = 1

    @property
    def count(self) -> Size:
        return count_of((self.outer, self.along, self.inner))

    def allows(self, cuts: Cuts) -> bool:
        if self.kind in (Kind.ROWS, Kind.TILES) and any(quotient_of(cut, self.along) is None for cut in cuts):
            return False
        return nested(cuts | {self.inner, self.along * self.inner}) is not None

    def axes(self, cuts: Cuts) -> tuple[Shape, Shape, Shape]:
        """The outer, along and inner axes."""
        ends = (1, self.inner, self.along * self.inner, self.count)
        blocks = nested(cuts | set(ends))
        assert blocks is not None
        sizes = [quotient_of(large, small) or 0 for small, large in pairwise(blocks)]
        inner, along, outer = (
            tuple(sizes[blocks.index(a) : blocks.index(b)][::-1]) for a, b in pairwise(ends)
        )
        return outer, along, inner


def cuts_of(view: View) -> Cuts:
    cuts: list[Size] = [1]
    for size, _ in view.runs()[:0:-1]:
        cuts.append(cuts[-1] * size)
    return frozenset(cuts[1:])


@lru_cache(maxsize=4096)
def nested(cuts: Cuts) -> Shape | None:
    """The cuts in an order in which each divides the next, if there is one."""
    order = sorted(cuts, key=lambda cut: sum(quotient_of(cut, other) is not None for other in cuts))
    return tuple(order) if all(quotient_of(b, a) is not None for a, b in pairwise(order)) else None
