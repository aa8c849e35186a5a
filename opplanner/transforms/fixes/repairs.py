"""Unsafe rewrites: floors, clamps and selected limits on the operand of a node that fails."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opplanner import ops
from opplanner.graph.builder import Value
from opplanner.graph.nodes import Node
from opplanner.ir import DType, Hazard
from opplanner.transforms.match import Match
from opplanner.transforms.rewriting import EVERY_NODE, Rewrite


@dataclass(frozen=True)
class Repair:
    rewrite: Rewrite
    differs: str  # where the node's result changes; {0} and {1} stand for its inputs


Ladder: TypeAlias = Sequence[Repair]
"""One repair at several strengths, the smallest change first."""

MENDABLE = frozenset({*Hazard, "shape-mismatch"})  # kinds of obligation; the last for the k of top_k
DIVISORS = {"divide": 1, "remainder": 1, "reciprocal": 0}
_CLOSED_DOMAINS = {
    "sqrt": (0, None),
    "power": (0, None),
    "acos": (-1, 1),
    "asin": (-1, 1),
    "acosh": (1, None),
}
_INDEXED = ("gather", "gather_elements", "scatter_elements")
_EXPONENTIALS = {"exp": False, "expm1": False, "sinh": True, "cosh": True}  # whether both ends overflow


def repairs(
    node: Node, kinds: set[str], dtypes: Sequence[DType | None], result: DType, zero_means_empty: bool
) -> Iterator[Ladder]:
    """For the open hazards `kinds`, the best first.

    With `zero_means_empty`, a divisor of 0 stands for nothing to average or to normalise, and the quotient
    is best taken as 0. Any other quotient grows as its divisor nears 0, and a floor keeps its sign and size.
    """
    name, dtype = node.operator.name, dtypes[0]
    if dtype is None:
        return
    if Hazard.INDEX_OUT_OF_RANGE in kinds and name in _INDEXED:
        yield [Repair(Rewrite("a clamped index", EVERY_NODE, _clamped_index), "{1} is outside the axis")]
    if name == "top_k":
        yield [Repair(_on_operand("padding", 0, _padded), "{0} has fewer than k elements, and gets more")]
    if name in ("cast", "cast_like") and dtype is not DType.BOOL:
        yield [_clamp(0, *_cast_limits(dtype, result))]
    if name in DIVISORS:
        ladders = list(_for_divisor(DIVISORS[name], kinds, dtype))
        yield from ladders if zero_means_empty else reversed(ladders)
    if not dtype.is_float:
        return
    if name in _CLOSED_DOMAINS:
        yield [_clamp(0, *_CLOSED_DOMAINS[name])]
    if name in ("log", "sqrt", "power"):
        yield [_clamp(0, floor, None) for floor in _floors(dtype)]
    if name == "power":
        yield [_away_from_zero(0, floor) for floor in _floors(dtype)]
    if name in ("log1p", "atanh", "acos", "asin"):
        margins = (2.0**-bits for bits in range(dtype.precision, 7, -1))
        yield [_clamp(0, margin - 1, None if name == "log1p" else 1 - margin) for margin in margins]
    if name in ("reduce_log_sum", "reduce_l2"):
        yield [_floored_sum(floor) for floor in _floors(dtype)]
    if name in _EXPONENTIALS:
        yield [_clamp(0, -top if _EXPONENTIALS[name] else None, top) for top in _exponents(dtype)]
    if Hazard.INVALID_OPERATION in kinds:
        limit = _short(dtype.highest / 2)
        for place in (place for place, other in enumerate(dtypes) if other is dtype):
            yield [_clamp(place, -limit, limit)]


def _selected_limit(m: Match) -> Any:
    return m.a * ops.log(ops.where(m.a == 0, 1, m.x))


ZERO_LOG_ZERO = Repair(
    Rewrite("0·log 0 taken as 0", "a * log(x)", _selected_limit), "the factor of the logarithm is 0"
)


def _for_divisor(place: int, kinds: set[str], dtype: DType) -> Iterator[Ladder]:
    def selected(m: Match) -> Any:
        inputs: list[Any] = m.inputs
        is_zero = inputs[place] == 0
        inputs[place] = ops.where(is_zero, 1, inputs[place])
        return ops.where(is_zero, 0, m.applied_to(*inputs))

    if Hazard.DIVISION_BY_ZERO in kinds:
        yield [Repair(Rewrite("0 for a divisor of 0", EVERY_NODE, selected), f"{{{place}}} is 0")]
    if dtype.is_float:
        yield [_away_from_zero(place, floor) for floor in _floors(dtype)]


def _on_operand(name: str, place: int, changed: Callable[[Match, Value], Value]) -> Rewrite:
    def replacement(m: Match) -> Any:
        inputs = m.inputs
        if m.dtype is None or (x := inputs[place]) is None:
            return None
        return m.applied_to(*inputs[:place], changed(m, x), *inputs[place + 1 :])

    return Rewrite(name, EVERY_NODE, replacement)


def _clamp(place: int, lo: float | None, hi: float | None) -> Repair:
    def clamped(m: Match, x: Value) -> Any:
        least, most = m.range(x)
        x = x if lo is None or (least >= lo and hi is not None) else ops.maximum(x, lo)
        return x if hi is None or most <= hi else ops.minimum(x, hi)

    ends = [f"{word} {end:.9g}" for word, end in (("below", lo), ("above", hi)) if end is not None]
    name = "a floor" if hi is None else "a clamp"
    return Repair(_on_operand(name, place, clamped), f"{{{place}}} is {' or '.join(ends)}")


def _away_from_zero(place: int, floor: float) -> Repair:
    def floored(m: Match, x: Value) -> Any:
        if m.range(x)[0] >= 0:
            return ops.maximum(x, floor)
        return ops.where(x < 0, ops.minimum(x, -floor), ops.maximum(x, floor))

    return Repair(_on_operand("a floor", place, floored), f"|{{{place}}}| is below {floor:.9g}")


def _floored_sum(floor: float) -> Repair:
    along = "axes=axes, keepdims=keep"

    def floored(m: Match) -> Any:
        if m.node.operator is ops.reduce_l2:
            return ops.sqrt(ops.maximum(ops.reduce_sum_square(m.x, m.axes, m.keep), floor))
        return ops.log(ops.maximum(ops.reduce_sum(m.x, m.axes, m.keep), floor))

    rewrite = Rewrite("a floor", [f"reduce_l2(x, {along})", f"reduce_log_sum(x, {along})"], floored)
    return Repair(rewrite, f"the sum over {{0}} is below {floor:.9g}")


def _clamped_index(m: Match) -> Any:
    """Negative indices count from the end, and stay as they are."""
    data, index, *rest = m.inputs
    if m.dtype is None or data is None or index is None:
        return None
    axis = m.node.attributes["axis"]
    size: Any = data.shape[axis]
    if isinstance(size, str):
        size = m.cast(ops.shape_of(data)[axis], index.dtype)
    if m.range(index)[0] < 0:
        index = ops.maximum(index, -size)
    return m.applied_to(data, ops.minimum(index, size - 1), *rest)


def _padded(m: Match, x: Value) -> Any:
    """With k elements that rank last: of equal ones, the earlier wins."""
    if (k := m.inputs[1]) is None or (count := m.stored(k)) is None:
        return x
    (lo, hi), dtype, rank = m.range(x), DType(x.dtype), len(x.shape)
    last = max(lo, dtype.lowest) if m.node.attributes["largest"] else min(hi, dtype.highest)
    pads = [0] * (2 * rank)
    pads[rank + m.node.attributes["axis"] % rank] = count.item()
    return ops.pad(x, pads, m.constant(last, dtype))


def _floors(dtype: DType) -> list[float]:
    """From the least normal number. That of f16 is so large that its subnormals are worth a try."""
    least = dtype.smallest_subnormal * (1 if dtype is DType.F16 else 2 ** (dtype.precision - 1))
    powers = range(math.ceil(math.log10(least)), -1 if dtype is DType.F16 else -3)
    return [float(f"{least * 1.05:.1e}"), *(float(f"1e{power}") for power in powers)]


def _exponents(dtype: DType) -> list[float]:
    """Down to where the square of an exponential can still be summed."""
    top = math.log(dtype.highest)
    return [math.floor(top * 10) / 10, *range(math.floor(top), math.floor(top * 0.4), -1)]


def _short(number: float) -> float:
    return float(f"{number:.0e}")


def _cast_limits(source: DType, target: DType) -> tuple[Any, Any]:
    """The ends of `target`, moved inward to numbers that `source` holds."""
    ends = max(target.lowest, source.lowest), min(target.highest, source.highest)
    if not source.is_float:
        return int(ends[0]), int(ends[1])
    steps = (2.0 ** (int(np.frexp(float(end))[1]) - source.precision) for end in ends)
    lo, hi = (_toward_zero(end, step) for end, step in zip(ends, steps, strict=True))
    return lo, hi


def _toward_zero(number: float, step: float) -> float:
    rest = abs(number) % int(step) if step >= 1 else 0
    return math.copysign(abs(number) - rest, number)
