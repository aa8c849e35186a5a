"""Strided views as matrices, whose rows and columns may each span several axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opplanner.schedule.views import View, count_of, quotient_of
from opplanner.shapes import Size

Runs: TypeAlias = tuple[tuple[Size, Size], ...]
"""(size, stride) of the axes that one index walks, outermost first."""


@dataclass(frozen=True)
class Matrices:
    """A stack of matrices. `view` gives the address of the first element."""

    view: View
    batch: Runs
    rows: Runs
    columns: Runs

    @property
    def is_shared(self) -> bool:
        """Whether the whole stack is one matrix."""
        return all(stride == 0 for _, stride in self.batch)

    @property
    def row_stride(self) -> Size | None:
        return _stride_of(self.rows)

    @property
    def column_stride(self) -> Size | None:
        return _stride_of(self.columns)


def _stride_of(runs: Runs) -> Size | None:
    """None where they are several axes."""
    return None if runs[1:] else runs[0][1] if runs else 1


def matrices_of(view: View, batch: Size, rows: Size, columns: Size) -> Matrices | None:
    """The elements of `view`, in their order, as [batch, rows, columns]."""
    groups = _grouped(view.runs(), (batch, rows, columns))
    return None if groups is None else Matrices(view, *groups)


def operand_of(view: View, source: View | None = None) -> Matrices:
    """`view` as an operand of MATMUL. Its base is a copy of `source`, which is read instead if it can be."""
    axes: list[Runs] = [((size, stride),) for size, stride in zip(view.shape, view.strides, strict=True)]
    order = None if source is None else storage_order(view)
    if source is not None and order is not None:
        groups = _grouped(source.runs(), [view.shape[axis] for axis in order])
        if groups is not None:
            found = dict(zip(order, groups, strict=True))
            view, axes = source, [found.get(axis, runs) for axis, runs in enumerate(axes)]
    batch = tuple(run for runs in axes[:-2] for run in runs)
    return Matrices(view, *(_merged(view, runs) for runs in (batch, *axes[-2:])))


def storage_order(view: View) -> list[int] | None:
    """The axes that move, outermost in memory first, if together they visit each element of the base once."""
    moving = {axis for axis, size in enumerate(view.shape) if size != 1 and view.strides[axis] != 0}
    order: list[int] = []
    covered: Size = 1
    while inner := [axis for axis in moving if view.strides[axis] == covered]:
        order.insert(0, inner[0])
        moving.remove(inner[0])
        covered *= view.shape[inner[0]]
    return order if not moving and view.offset == 0 and covered == count_of(view.base.shape) else None


def _merged(view: View, runs: Runs) -> Runs:
    return View(view.base, tuple(size for size, _ in runs), tuple(stride for _, stride in runs)).runs()


def _grouped(runs: Runs, sizes: Sequence[Size]) -> list[Runs] | None:
    """`runs` cut into consecutive groups of these many elements."""
    left = list(runs)
    groups: list[Runs] = []
    for wanted in reversed(sizes):
        group: Runs = ()
        while wanted != 1:
            if not left:
                return None
            size, stride = left.pop()
            if (rest := quotient_of(wanted, size)) is not None:
                group, wanted = ((size, stride), *group), rest
            elif (outer := quotient_of(size, wanted)) is not None:
                left.append((outer, stride * wanted))
                group, wanted = ((wanted, stride), *group), 1
            else:
                return None
        groups.insert(0, group)
    return None if left else groups
