"""What stored masks and tables of positions hold, at positions that are only partly known."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import permutations

import numpy as np

from opplanner.analysis.masking.positions import Index
from opplanner.analysis.ranges.facts.value_set import NOTHING, ValueSet, join, point, span
from opplanner.ir import Array, Var
from opplanner.ir.array_cache import remembered
from opplanner.shapes import Size

_MOST_ELEMENTS = 1 << 24


def stored_values(var: Var, index: Index, least: Callable[[Size], float]) -> ValueSet | None:
    """Of the elements that `index` can be, going by lower bounds on its entries and their differences."""
    array = var.array
    if array.size > _MOST_ELEMENTS:
        return None
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    box = tuple((a, least(index[a]), -least(-index[a])) for a in axes)
    gaps = tuple((a, b, least(index[a] - index[b])) for a, b in permutations(axes, 2))

    def compute() -> ValueSet:
        grid, kept = np.indices(array.shape, sparse=True), np.ones(array.shape, bool)
        for a, lo, hi in box:
            kept &= (float(lo) <= grid[a]) & (grid[a] <= float(hi))
        for a, b, gap in gaps:
            kept &= grid[a] >= grid[b] + float(gap)
        return _set_of(array[kept].astype(np.float64) if var.dtype.is_float else array[kept])

    return remembered(array, ("region", box, gaps), compute)


def stored_formula(var: Var, index: Index) -> Size | None:
    """An element of stored integers or sizes: a known one, or any of a table such as 0, 1, 2, ..."""
    array = var.array
    axes = [axis for axis, size in enumerate(array.shape) if size > 1 and not isinstance(index[axis], int)]
    if not array.size or len(axes) > 1:
        return None
    key = [slice(None) if a in axes else index[a] if size > 1 else 0 for a, size in enumerate(array.shape)]
    if any(isinstance(i, int) and not 0 <= i < size for i, size in zip(key, array.shape, strict=True)):
        return None
    row: list[Size] = array[(*key, ...)].ravel().tolist()  # type: ignore[arg-type]
    if not axes:
        return row[0]
    step = row[1] - row[0]
    return row[0] + step * index[axes[0]] if all(x == row[0] + step * i for i, x in enumerate(row)) else None


def _set_of(elements: Array) -> ValueSet:
    if elements.dtype.kind != "f":
        return span(int(elements.min()), int(elements.max()), whole=True) if elements.size else NOTHING
    is_finite = np.isfinite(elements)
    finite, others = elements[is_finite], np.unique(elements[~is_finite]).tolist()
    hull = NOTHING
    if finite.size:
        gap = float(np.abs(finite[finite != 0]).min(initial=math.inf))
        hull = span(float(finite.min()), float(finite.max()), bool((finite == 0).any()), gap)
    return reduce(join, map(point, others), hull)
