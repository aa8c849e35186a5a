"""Sizes that depend on data. Each is a named size with bounds, which a run computes before it goes on."""

from collections.abc import Iterator, Mapping

from opplanner.ir.builder import NeedsValue
from opplanner.ir.dtypes import DType
from opplanner.ir.emission import builder_of, var_of
from opplanner.ir.known import as_sizes
from opplanner.ir.primitives import CONTROL, Prim, Var, unviewed
from opplanner.ir.program import Check, Program, Role, needed_for
from opplanner.ir.tensor import Tensor
from opplanner.shapes import MAX_ELEMENTS, AllOf, Compare, Size, evaluate, symbols_of

_COMPARED_STEPS = 10


def size_from(x: Tensor, purpose: str, most: Size = MAX_ELEMENTS) -> Size:
    """The integer `x` as a size, or 0 where it is negative. It must be no more than `most`."""
    builder = builder_of(x)
    bounds, count = builder.bounds, x.reshape(()).cast(DType.I64)
    try:
        return bounds.maximum(builder.needed(var_of(count), purpose).item(), 0)
    except NeedsValue:
        if builder.blocks:  # it would change from one iteration to the next
            raise
    var = var_of(count.maximum(0))
    var = next((known for known in builder.data_sizes.values() if _computes_the_same(known, var)), var)
    size = builder.data_size(var, bounds.interval(most)[1])
    return size if isinstance(most, int) else bounds.minimum(size, most)


def _computes_the_same(a: Var, b: Var, depth: int = _COMPARED_STEPS) -> bool:
    """Nodes share no step that can go wrong, but two selections by one mask must have one size."""
    if a is b:
        return True
    fields = ("prim", "dtype", "shape", "axis", "perm", "start", "step", "dilation")
    if not (depth and a.operands) or a.prim in CONTROL or len(a.operands) != len(b.operands):
        return False
    return all(getattr(a, key) == getattr(b, key) for key in fields) and all(
        _computes_the_same(x, y, depth - 1) for x, y in zip(a.operands, b.operands, strict=True)
    )


def sizes_or_count(x: Tensor, purpose: str) -> list[Size]:
    """As `as_sizes`, but `x` may also count a mask, as torch does for `y[mask] = v`."""
    try:
        return as_sizes(x, purpose)
    except NeedsValue:
        total = unviewed(var_of(x))[0]
        if x.count() != 1 or total.prim is not Prim.REDUCE_SUM or total.dtype is not DType.I64:
            raise
        (ones,) = total.operands
        if ones.prim is not Prim.CAST or ones.operands[0].dtype is not DType.BOOL:
            raise
        return [size_from(x, purpose, ones.shape[total.axis])]


def size_up_to(x: Tensor, most: Size, purpose: str, message: str, fix: str) -> Size:
    """The integer `x` as a size, which the node requires to be from 0 to `most`."""
    builder = builder_of(x)
    try:
        (size,) = as_sizes(x.reshape(()), purpose)
    except NeedsValue:
        count = x.reshape(()).cast(DType.I64)
        fits = var_of((count >= 0) & (count <= most))
        builder.checks.append(
            Check(Role.REQUIREMENT, "shape-mismatch", builder.node, fits, message, fix, var_of(count))
        )
        return size_from(count.minimum(most), purpose, most)
    builder.require(
        AllOf((Compare(0, "<=", size), Compare(size, "<=", most))), "shape-mismatch", message, fix
    )
    return size


def testable(program: Program, sizes: Mapping[str, int]) -> Iterator[Check]:
    """The checks on sizes that need no size from data but those in `sizes`."""
    waiting = program.data_sizes.keys() - sizes.keys()
    for check in program.checks:
        if isinstance(check.condition, Var) or check.role is Role.FACT:
            continue
        if not waiting or waiting.isdisjoint(check.condition.symbols()):
            yield check


def entry_assumptions(program: Program) -> list[Check]:
    """Those on tensors that can be tested before any size from data is known."""

    def waits(var: Var) -> bool:
        sizes = (*var.shape, var.start, *(var.array.flat if var.prim is Prim.SIZES else ()))
        return any(symbols_of(size) & program.data_sizes.keys() for size in sizes)

    return [
        check
        for check in program.checks
        if check.role is Role.ASSUMPTION and isinstance(check.condition, Var)
        if not program.data_sizes or not any(map(waits, needed_for([check.condition])))
    ]


def oversized(program: Program, sizes: Mapping[str, int]) -> Size | None:
    """The element count of a tensor that is too large, as far as `sizes` can tell."""
    waiting = program.data_sizes.keys() - sizes.keys()
    counts = (x for x in program.bounds.element_counts if not waiting or waiting.isdisjoint(symbols_of(x)))
    return next((count for count in counts if evaluate(count, sizes) > MAX_ELEMENTS), None)


def admits(program: Program, sizes: Mapping[str, int]) -> bool:
    """Whether compiled code may go on with the sizes from data that are in `sizes`."""
    for name in program.data_sizes.keys() & sizes.keys():
        lo, hi = program.bounds.range_of(name)
        if not lo <= sizes[name] <= hi:
            return False
    conditions = (check.condition for check in testable(program, sizes))
    return all(isinstance(x, Var) or x.holds(sizes) for x in conditions) and not oversized(program, sizes)
