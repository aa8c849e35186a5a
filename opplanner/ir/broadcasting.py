"""NumPy's broadcasting rule for symbolic sizes, which may turn out to be 1 only at run time."""

from collections.abc import Sequence
from functools import reduce

from opplanner.ir.builder import Builder
from opplanner.shapes import AnyOf, Bounds, Compare, Shape, Size, evaluate, show_shape, symbols_of

_FIX = "Make the sizes equal, or 1 on one side: reshape an operand, or narrow the sizes with --dim."


def common_shape(builder: Builder, shapes: Sequence[Shape]) -> Shape:
    """The shape that `shapes` broadcast to. What that needs of the sizes becomes a requirement."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(reduce(lambda a, b: _common_size(builder, a, b, shapes), column) for column in columns)


def may_stretch(bounds: Bounds, size: Size, target: Size) -> bool:
    """Whether `size` can be 1 in a run where `target` is not."""
    if bounds.eq(size, 1) is False or bounds.eq(size, target):
        return False
    # No run has a negative size, so a convolution's t − 2 is a crop's max(t − 2, 0).
    if bounds.eq(bounds.maximum(size, 0), bounds.maximum(target, 0)):
        return False
    names = symbols_of(size) | symbols_of(target)
    if len(names) != 1:
        return True
    # Such as min(seq, 512) against seq: try the smallest values, and decide the rest together.
    (name,) = names
    lo, hi = bounds.range_of(name)
    small = ({name: value} for value in range(lo, min(hi, 1) + 1))
    if any(evaluate(size, sizes) == 1 != evaluate(target, sizes) for sizes in small):
        return True
    return hi > 1 and Bounds({name: (max(lo, 2), hi)}).eq(size, 1) is not False


def require_stretch(builder: Builder, size: Size, target: Size, shapes: Sequence[Shape]) -> bool:
    """Require that `size` broadcasts to `target`. False means that they are then equal."""
    if not may_stretch(builder.bounds, size, target):
        builder.require_equal(size, target, _message(shapes), _FIX)
        return False
    condition = AnyOf((Compare(size, "==", target), Compare(size, "==", 1)))
    builder.require(condition, "shape-mismatch", _message(shapes), _FIX)
    return True


def _message(shapes: Sequence[Shape]) -> str:
    return f"Shapes {' and '.join(map(show_shape, shapes))} must broadcast"


def _common_size(builder: Builder, a: Size, b: Size, shapes: Sequence[Shape]) -> Size:
    if a in (b, 1) or b == 1:
        return b if a == 1 else a
    bounds = builder.bounds
    a_stretches, b_stretches = may_stretch(bounds, a, b), may_stretch(bounds, b, a)
    if a_stretches and b_stretches:
        return bounds.maximum(a, b) * bounds.minimum(bounds.minimum(a, b), 1)
    if a_stretches or b_stretches:
        return b if a_stretches else a
    builder.require_equal(a, b, _message(shapes), _FIX)
    return min(a, b, key=lambda size: (not isinstance(size, int), len(str(size))))
