"""Which axes of an operand become which axes of a result."""

from functools import lru_cache

from opplanner.ir import Prim, Var
from opplanner.ir.primitives import CONTROL, ORDERING, POINTWISE, REDUCTIONS
from opplanner.shapes import Shape, Size

Group = tuple[tuple[int, ...], tuple[int, ...]]


@lru_cache(maxsize=1024)
def reshape_groups(old: Shape, new: Shape) -> tuple[Group, ...]:
    """The shortest runs of old and new axes that hold the same elements. Axes of size 1 are in none."""
    before, after = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    cuts = _suffix_counts(new, after)
    groups, last = [], (len(before), len(after))
    for count, i in _suffix_counts(old, before).items():
        if (j := cuts.get(count)) is not None and j < last[1] and bool(i) == bool(j):
            groups.append((tuple(before[i : last[0]]), tuple(after[j : last[1]])))
            last = i, j
    if last != (0, 0):
        groups.append((tuple(before[: last[0]]), tuple(after[: last[1]])))
    return tuple(groups[::-1])


def _suffix_counts(shape: Shape, axes: list[int]) -> dict[Size, int]:
    counts: dict[Size, int] = {}
    count: Size = 1
    for position in reversed(range(len(axes))):
        count = count * shape[axes[position]]
        counts.setdefault(count, position)
    return counts


def shared_axes(var: Var, position: int = 0) -> dict[int, int]:
    """Result axis to operand axis, where an element is made only from those with its own index along it."""
    operand, rank = var.operands[position], len(var.shape)
    match var.prim:
        case Prim.TRANSPOSE:
            return dict(enumerate(var.perm))
        case Prim.BROADCAST:
            return {axis: axis for axis in range(rank) if operand.shape[axis] != 1}
        case Prim.RESHAPE:
            groups = reshape_groups(operand.shape, var.shape)
            return {
                new[0]: old[0]
                for old, new in groups
                if len(old) == len(new) == 1 and operand.shape[old[0]] == var.shape[new[0]]
            }
        case Prim.MATMUL:
            if position == 0:
                return {axis: axis for axis in range(rank - 1)}
            return {axis: axis for axis in range(len(operand.shape) - 2)} | {rank - 1: len(operand.shape) - 1}
        case Prim.GATHER:
            indexed, count = len(var.operands[1].shape), len(var.operands) - 1
            if position:
                return {axis: axis for axis in range(indexed)}
            return {axis: axis - indexed + count for axis in range(indexed, rank)}
        case prim if prim in CONTROL:
            return {}
        case prim if prim in POINTWISE:
            return {axis: axis for axis in range(rank)}
        case prim if prim in REDUCTIONS | ORDERING or prim in (
            Prim.CUMSUM,
            Prim.SLICE,
            Prim.WINDOW,
            Prim.CONCAT,
        ):
            return {axis: axis for axis in range(len(operand.shape)) if axis != var.axis}
    raise NotImplementedError(f"no rule says which axes {var.prim} keeps")
